"""`stream-outlier scan`, and what `init` shares with it."""

import contextlib
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_outlier.analysis.inference.choices import Corrections
from stream_outlier.cli.backtest import Report, check_output, counting_rows
from stream_outlier.cli.corrections import correctable

if TYPE_CHECKING:
    from stream_outlier.analysis.backtest import Backtest
    from stream_outlier.analysis.inference.draft import Draft
    from stream_outlier.records import IncidentRecord

log = logging.getLogger(__name__)

File = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="CSV, JSONL, Parquet or a log, or - for standard input."),
]


@correctable
def scan(
    file: File,
    given: Corrections,
    report: Report = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print incident records, one a line, as `run` does.")
    ] = False,
) -> None:
    """Find the incidents in a file, with no config.

    What it works out from the first rows goes to standard error, and the options correct it.
    """
    import msgspec

    if report:
        check_output(report, [file])
        from stream_outlier.analysis.report import write_report
    draft, result = try_out(file, given, bands=bool(report))
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(result.replay.records))
    else:
        text = "".join(_line(incident, draft.config.name) for incident in result.replay.incidents)
        sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
    log_outcome(result)
    if report:
        write_report(result, [file], report)
        log.info("wrote %s", report)


def try_out(file: Path, given: Corrections, *, bands: bool = False) -> "tuple[Draft, Backtest]":
    """Work out a config, say what it is, and replay the file under it."""
    from stream_outlier.analysis.backtest import backtest
    from stream_outlier.analysis.inference.draft import draft_config
    from stream_outlier.analysis.inference.writing import describe_choices
    from stream_outlier.analysis.replay import replay

    with _readable_twice(file) as path:
        draft = draft_config(path, given)
        log.info("%s\n", describe_choices(draft.choices))
        with counting_rows() as progress:
            return draft, backtest(replay(draft.config, [path], bands=bands, progress=progress))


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


def log_outcome(result: "Backtest") -> None:
    from stream_outlier.runtime.summary import count
    from stream_outlier.sinks.wording import duration

    figures = result.figures
    rows = count(
        figures["events"], "window" if result.replay.pipeline.config.aggregate else "event"
    )
    span = f" over {duration(max(round(result.replay.seconds), 1))}" if figures["days"] else ""
    parts = [f"{count(figures['incidents'], 'incident')} in {rows}{span}"]
    if figures["warm_up"]:
        parts.append(f"{figures['warm_up']:,} went into warm-up")
    if figures["rejected"]:
        parts.append(f"{count(figures['rejected'], 'row')} rejected")
    log.info("%s", "; ".join(parts))
    if not result.replay.judged.any():
        log.warning("nothing could be judged: the input ends before the models have warmed up")


def _line(incident: "IncidentRecord", pipeline: str) -> str:
    """One line for the whole incident."""
    from stream_outlier.sinks.wording import announce, to_the_second

    started = incident["started"]
    when = to_the_second(started) if started else f"event {incident['seq']}"
    text = announce(incident, pipeline).partition(" ")[2]
    if not incident["key"]:
        text = text.partition(": ")[2]
    return f"{when}  {text}{' (open at the end)' * (incident['status'] == 'firing')}\n"
