"""The arguments that several commands share."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_outlier.errors import ConfigError

if TYPE_CHECKING:
    from stream_outlier.config import Config

_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".log", ".gz")

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The pipeline's YAML file.")]
Inputs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="INPUT", help="Files, or - for standard input, in place of the source."),
]
Train = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Learn from this file first, and then learn no more."),
]


def load(config_file: Path, train: Path | None = None) -> "Config":
    from stream_outlier.config import load_config

    if config_file.suffix.lower() in _DATA_SUFFIXES:
        raise ConfigError(
            f"{config_file} is data, and the config comes first. To write one: "
            f"stream-outlier init {shlex.quote(str(config_file))} -o config.yaml"
        )
    config = load_config(config_file)
    return config.model_copy(update={"train": train, "learn": False}) if train else config
