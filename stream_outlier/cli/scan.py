"""`stream-outlier scan`, and what `init` shares with it."""

import contextlib
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_outlier.analysis.inference.choices import Overrides
from stream_outlier.cli.arguments import Report, check_output
from stream_outlier.cli.overrides import with_overrides
from stream_outlier.cli.terminal import counting_rows

if TYPE_CHECKING:
    from stream_outlier.analysis.inference.draft import Draft
    from stream_outlier.analysis.totals import ReplayTotals
    from stream_outlier.core.pipeline import Pipeline
    from stream_outlier.model.records import IncidentRecord

log = logging.getLogger(__name__)

File = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="CSV, JSONL, Parquet or a log, or - for standard input."),
]


@with_overrides
def scan(
    file: File,
    given: Overrides,
    report: Report = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print incident records, one a line, as `run` does.")
    ] = False,
) -> None:
    """Find the incidents in a file, with no config.

    What it works out from the first rows goes to standard error, and the options correct it.
    """
    import msgspec

    from stream_outlier.analysis.backtest import backtest
    from stream_outlier.analysis.replay import ReplayRecorder
    from stream_outlier.analysis.totals import ReplayTotals

    if report:
        check_output(report, [file])
        from stream_outlier.analysis.report.page import write_report
    draft, totals = try_out(
        file, given, partial(ReplayRecorder, bands=True) if report else ReplayTotals
    )
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(totals.records))
    else:
        text = "".join(_line(incident, draft.config.name) for incident in totals.incidents)
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
    log_outcome(totals)
    if report:
        assert isinstance(totals, ReplayRecorder)
        write_report(backtest(totals.replay()), [file], report)
        log.info("wrote %s", report)


def try_out(
    file: Path, given: Overrides, totals_of: "Callable[[Pipeline], ReplayTotals]"
) -> "tuple[Draft, ReplayTotals]":
    """Infer a config, log its choices, and replay the file under it."""
    from stream_outlier.analysis.inference.draft import draft_config
    from stream_outlier.analysis.inference.writing import describe_choices
    from stream_outlier.analysis.replay import feed
    from stream_outlier.core.pipeline import Pipeline

    with _readable_twice(file) as path:
        draft = draft_config(path, given)
        log.info("%s\n", describe_choices(draft.choices))
        totals = totals_of(Pipeline(draft.config))
        with counting_rows() as progress:
            feed([totals], [path], progress)
    return draft, totals


def is_pipe(file: Path) -> bool:
    return str(file) == "-" or file.is_fifo()


@contextlib.contextmanager
def _readable_twice(file: Path) -> Iterator[Path]:
    if not is_pipe(file):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "stdin")
        pipe = contextlib.nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb")
        with pipe as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


def log_outcome(totals: "ReplayTotals") -> None:
    from stream_outlier.batch import DAY, SECOND
    from stream_outlier.render.text import count, duration
    from stream_outlier.runtime.totals import unit_of

    rows = count(totals.events, unit_of(totals.pipeline.config))
    span = f" over {duration(max(round(totals.days * DAY / SECOND), 1))}" if totals.days else ""
    parts = [f"{count(len(totals.incidents), 'incident')} in {rows}{span}"]
    if totals.warm_up:
        parts.append(f"{totals.warm_up:,} went into warm-up")
    if totals.rejected:
        parts.append(f"{count(totals.rejected.total(), 'row')} rejected")
    log.info("%s", "; ".join(parts))
    if not totals.judged:
        log.warning("nothing could be judged: the input ends before the models have warmed up")


def _line(incident: "IncidentRecord", pipeline: str) -> str:
    """One line for the whole incident."""
    from stream_outlier.render.text import announce, to_the_second

    started = incident["started"]
    when = to_the_second(started) if started else f"event {incident['seq']}"
    text = announce(incident, pipeline).partition(" ")[2]
    if not incident["key"]:
        text = text.partition(": ")[2]
    return f"{when}  {text}{' (open at the end)' * (incident['status'] == 'firing')}\n"
