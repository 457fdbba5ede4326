"""`stream-outlier check`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stream_outlier.cli.arguments import load
from stream_outlier.errors import ConfigError


def check(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="CONFIG", help="The pipeline's YAML file.")
    ] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of configs, for editors.")
    ] = False,
) -> None:
    """Check a config without running it."""
    if schema:
        from stream_outlier.config import json_schema

        print(json.dumps(json_schema(), indent=2))
    elif config_file:
        load(config_file)
        print(f"{config_file}: ok")
    else:
        raise ConfigError("name a config, as in: stream-outlier check config.yaml")
