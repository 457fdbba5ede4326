"""Libraries that only some configs need."""

import importlib
from types import ModuleType

from stream_outlier.errors import ConfigError


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ConfigError(how_to_install(extra)) from None


def how_to_install(extra: str) -> str:
    return f"{extra} needs a library that is missing: pip install 'stream-outlier[{extra}]'"
