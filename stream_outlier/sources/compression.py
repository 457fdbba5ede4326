"""The compressed formats that a file's extension can name."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_READERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}

DAMAGED = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
"""What a decompressor raises. EOFError means that the file may still be being written."""


def compression_of(path: str | Path) -> str:
    """The extension that says how a file is compressed, or else the empty string."""
    extension = "." + os.fspath(path).rpartition(".")[2].lower()
    return extension if extension in _READERS and "." in os.fspath(path) else ""


def decompressed(file: Any, path: str | Path) -> BufferedIOBase:
    """The content of a binary file that was opened at `path`."""
    extension = compression_of(path)
    content: BufferedIOBase = _READERS[extension](file) if extension else file
    return content
