"""`stream-outlier run`."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stream_outlier.cli.arguments import ConfigFile, Inputs, Train, load
from stream_outlier.cli.terminal import ProgressBar
from stream_outlier.errors import ConfigError

if TYPE_CHECKING:
    from stream_outlier.config import Config
    from stream_outlier.runtime.job import Job

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run(
    config_file: ConfigFile,
    inputs: Inputs = None,
    emit: Annotated[
        Literal["incidents", "anomalies", "scores"] | None,
        typer.Option(help="With INPUT: the records to print, as JSONL. By default, incidents."),
    ] = None,
    train: Train = None,
    dead_letters: Annotated[
        bool,
        typer.Option("--dead-letters", help="INPUT is a dead-letter file: score the rows in it."),
    ] = False,
    engine: Annotated[
        Literal["local", "quix"],
        typer.Option(help="quix makes this process one worker of a cluster that reads Kafka."),
    ] = "local",
) -> None:
    """Score a stream, until it ends or is stopped.

    With INPUT, records go to standard output, and the config's sinks and state are left alone.
    """
    should_stop = _catch_stop_signals()
    config = load(config_file, train)
    if not inputs and not config.source:
        raise ConfigError(f"{config_file} has no `source`; add one, or name input files after it")
    if not inputs and (emit or dead_letters):
        option = "--emit" if emit else "--dead-letters"
        raise ConfigError(f"{option} needs INPUT; without it, the config's source and sinks apply")
    if engine == "quix":
        if inputs:
            raise ConfigError("--engine quix reads the config's Kafka topic, so it takes no INPUT")
        _work_in_cluster(config, config_file.parent, should_stop)
        return

    from stream_outlier.runtime.job import Job
    from stream_outlier.runtime.runner import Runner

    job = (
        _trial(config, inputs, emit, dead_letters) if inputs else Job.of(config, config_file.parent)
    )
    bar = ProgressBar("scoring")
    try:
        Runner(job, should_stop, bar.show, bar.step_aside).run()
    except BrokenPipeError:  # As under `| head`. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _work_in_cluster(config: "Config", folder: Path, should_stop: Callable[[], bool]) -> None:
    from stream_outlier.extras import require
    from stream_outlier.runtime.cluster.validation import cluster_source

    source = cluster_source(config)
    with warnings.catch_warnings(record=True):  # Its dependencies warn of one another.
        require("quixstreams", "cluster")
    from stream_outlier.runtime.cluster.worker import run_worker

    run_worker(config, source, folder, should_stop)


def _trial(config: "Config", inputs: list[Path], emit: str | None, dead_letters: bool) -> "Job":
    """The job for INPUT files, which leaves the config's sinks, state and port alone."""
    from stream_outlier.runtime.dead_letters import DeadLetterSource
    from stream_outlier.runtime.inputs import input_format, open_inputs
    from stream_outlier.runtime.job import Job
    from stream_outlier.sinks.base import SinkOptions

    sinks = (SinkOptions.model_validate({"type": "jsonl", "emit": emit}),) if emit else ()
    config = config.model_copy(update={"sinks": sinks, "dead_letter": None, "metrics": None})
    if dead_letters:
        format = config.source.format if config.source else None
        encoding = config.source.text_encoding if config.source else "utf-8"
        return Job(config, lambda _: DeadLetterSource(inputs, encoding), format)
    return Job(config, lambda _: open_inputs(inputs, config), input_format(inputs, config))


def _catch_stop_signals() -> Callable[[], bool]:
    """Catch SIGINT and SIGTERM, and return `should_stop`. A second Ctrl-C kills."""
    caught = []

    def catch(number: int, frame: object) -> None:
        caught.append(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        signal.signal(number, catch)
    return lambda: bool(caught)
