"""`stream-outlier backtest`, and what the other commands that replay files share with it."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_outlier.cli.arguments import ConfigFile, Inputs, Train, load
from stream_outlier.errors import ConfigError

if TYPE_CHECKING:
    from stream_outlier.analysis.backtest import Figures
    from stream_outlier.analysis.facts import Fact

log = logging.getLogger(__name__)

AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON object.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML page of charts.")
]


def backtest(
    config_file: ConfigFile,
    inputs: Inputs = None,
    train: Train = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Show how a config would have done on past data.

    It says how often the config alerts and, with labels, how rightly. Its sinks and state are left
    alone.
    """
    config = load(config_file, train)

    from stream_outlier.analysis.backtest import backtest
    from stream_outlier.analysis.facts import backtest_facts
    from stream_outlier.analysis.replay import input_paths, replay

    paths = input_paths(config, inputs)
    if report:
        check_output(report, [config_file, *paths, config.train])
        from stream_outlier.analysis.report import write_report
    with counting_rows() as progress:
        result = backtest(replay(config, paths, bands=bool(report), progress=progress))
        if report:
            write_report(result, paths, report)
    print_figures(result.figures, None if as_json else backtest_facts(result.figures))
    if report:
        log.info("wrote %s", report)


def check_output(output: Path, inputs: Sequence[Path | None]) -> None:
    """Refuse, before the work is done, a file that cannot be written or must not be."""
    from stream_outlier.sources.patterns import Pattern

    if output.is_dir():
        raise ConfigError(f"{output} is a folder; name a file")
    if not output.parent.is_dir():
        raise ConfigError(f"{output.parent}: no such folder")
    read = (file for pattern in inputs if pattern for file in Pattern(pattern).files())
    if output.exists() and any(map(output.samefile, read)):
        raise ConfigError(f"{output} is read by this command; write somewhere else")


@contextlib.contextmanager
def counting_rows() -> Iterator[Callable[[int], None] | None]:
    """Show progress on a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console

    with Console(stderr=True).status("starting") as status:
        yield lambda rows: status.update(f"{rows:,} rows read")


def print_figures(figures: "Figures", facts: "Sequence[Fact] | None") -> None:
    """The facts as aligned lines or, without any, the figures as JSON."""
    if facts is None:
        import json

        print(json.dumps(figures))
        return
    names, values = (max(len(fact[column]) for fact in facts) for column in (0, 1))
    for name, value, detail in facts:
        print(f"{name:<{names}}  {value:>{values}}  {detail}".rstrip())
    if figures["notes"]:
        print("", *figures["notes"], sep="\n")
