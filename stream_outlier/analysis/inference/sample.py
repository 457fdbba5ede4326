"""Samples the start of a file, and detects its format."""

import functools
import gzip
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from stream_outlier.analysis.inference.csv_names import guess_names
from stream_outlier.batch import Chunk, Table
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats import logfmt
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.csv import decimals
from stream_outlier.formats.csv.decoder import CsvOptions
from stream_outlier.formats.csv.header import MAX_LINES_ABOVE_HEADER
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader, type_by_extension
from stream_outlier.formats.values import as_shown, flatten, to_number
from stream_outlier.model.limits import MAX_SCANNED_FIELDS

log = logging.getLogger(__name__)

_HEAD_BYTES = 4 << 20
_SYSLOG = {
    "type": "regex",
    "pattern": r"^(?P<time>[A-Z][a-z]{2} +\d+ [\d:.]{8,}|\d{4}-[\d-]+T[\d:.Z+-]+) "
    r"(?P<host>[\w.-]+) (?P<program>[^\s:=\[]+)(\[\d+\])?: ?(?P<message>.*)",
}
_GUESSES = ("jsonl", "access_log", _SYSLOG, "logfmt", "csv")
_RECORDS_TO_GUESS = 1_000
_TYPED = ("jsonl", "parquet")
"""The formats that tell numbers from text."""


class Sample(NamedTuple):
    """The first records of a file, and the format in which they were read."""

    format: FormatOptions
    records: list[dict[str, Any]]
    """Flat, with dotted names. Where the format has only text, what reads as a number is one."""
    lines: list[str]
    """The text that they came from."""
    share: float
    """About how much of the file they are."""


def sample(
    path: Path, count: int, format: FormatOptions | None = None, encoding: str = "utf-8"
) -> Sample:
    """Up to `count` first records, in the format given or told by the name or else the content."""
    head, share = _head(path)
    told = "parquet" if head.startswith(b"PAR1") else type_by_extension(path.name)
    if told != "parquet" and head[:100].decode(encoding, "ignore").count("\0") > 10:
        raise StreamOutlierError(f"{path}: not {encoding} text; add --encoding, as in utf-16")
    text = head.decode(encoding, errors="replace").lstrip("\ufeff")
    if "\r" in text.partition("\n")[0].rstrip("\r"):  # A lone CR ends the first line, so all.
        text = text.replace("\r", "\n")
    whole = text.split("\n")
    lines = whole[: len(whole) - (len(head) == _HEAD_BYTES)][: count + MAX_LINES_ABOVE_HEADER]
    if format or told:
        format = format or FormatOptions.model_validate(told)
        table = _read_as_told(path, lines, format)
    else:
        format, table = _guess_format(path, lines)
    records = _records(path, table, count)
    if format.type == "parquet":
        share = len(records) / _parquet_rows(path)
    else:
        share *= len(lines) / len(whole) * len(records) / table.size
    if format.type == "csv" and any("\ufffd" in name for name in records[0]):
        log.warning("%s: the header is not %s; add --encoding, as in cp1252", path, encoding)
    if format.type not in _TYPED:
        format, records = _with_numbers(format, records)
    return Sample(format, records, lines, share)


def _read_as_told(path: Path, lines: list[str], format: FormatOptions) -> Table:
    if format.type == "csv" and not _csv_names(path, lines):
        raise StreamOutlierError(f"{path}: found no header, a first row that names the fields")
    if not (table := _read(path, lines, format)).size:
        cause = table.rejected[0].cause if table.rejected else "it has no rows"
        raise StreamOutlierError(f"{path}: no row could be read as {format.type}: {cause}")
    return table


def _guess_format(path: Path, lines: list[str]) -> tuple[FormatOptions, Table]:
    """The first format that reads most lines. A CSV of one field does not count."""
    for format in map(FormatOptions.model_validate, _GUESSES):
        table = _read(path, lines, format)
        if table.size > len(table.rejected):
            fields = mode(map(len, _records(path, table, _RECORDS_TO_GUESS)))
            if fields >= (1 if format.type in _TYPED else 2):
                return format, table
    raise StreamOutlierError(
        f"{path}: the first lines are not JSONL, CSV, logfmt, syslog or an access log; "
        "for any other log, give --format a `regex` with named groups, such as (?P<time>...)"
    )


def _read(path: Path, lines: list[str], format: FormatOptions) -> Table:
    names = _csv_names(path, lines) if format.type == "csv" else ()
    pieces = format.pieces(path)
    data = "\n".join(lines).encode() if pieces is None else next(pieces, b"")
    return ChunkReader(Fields((), names, None), format).decode(Chunk(data, str(path), last=True))


def _csv_names(path: Path, lines: list[str]) -> tuple[str, ...]:
    names = guess_names(lines)
    _check_width(path, len(names))
    return names


def _records(path: Path, table: Table, count: int) -> list[dict[str, Any]]:
    records = []
    for row in range(min(count, table.size)):
        records.append(dict(flatten(table.origin.event(row))))
        _check_width(path, len(records[-1]))
    return records


def _check_width(path: Path, fields: int) -> None:
    if fields > MAX_SCANNED_FIELDS:
        raise StreamOutlierError(
            f"{path}: {fields:,} fields are too many to choose from; the limit is "
            f"{MAX_SCANNED_FIELDS:,}. If each is a sensor, write a row for each reading, with the "
            "sensor's name in a field. Otherwise, write a config that names the `features`"
        )


def _head(path: Path) -> tuple[bytes, float]:
    """The first bytes, and their share of the file."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            head = (gzip.GzipFile(fileobj=file) if zipped else file).read(_HEAD_BYTES)
            return head, file.tell() / max(path.stat().st_size, 1)
    except (OSError, EOFError, zlib.error) as error:
        raise StreamOutlierError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _parquet_rows(path: Path) -> int:
    import polars as pl

    with path.open("rb") as file:
        return int(pl.scan_parquet(file).select(pl.len()).collect().item())


def _with_numbers(
    format: FormatOptions, records: list[dict[str, Any]]
) -> tuple[FormatOptions, list[dict[str, Any]]]:
    """The records with numeric text as numbers, and the format with any decimal mark needed."""
    cells = dict.fromkeys(cell for record in records for cell in record.values() if cell)
    if not isinstance(format, CsvOptions):
        read: Callable[[str], float] = logfmt.read_number if format.type == "logfmt" else to_number
    else:
        mark = format.decimal or decimals.mark_shown(cells)
        if mark and not format.decimal and _doubt_comes_first(records):
            mark = decimals.mark_shown_below(record.values() for record in records)
            format = CsvOptions.model_validate({"decimal": mark} if mark else {})
        read = functools.partial(decimals.read, mark=mark or ".")
    typed = {cell: cell if (number := as_shown(read(cell))) is None else number for cell in cells}
    return format, [{name: typed.get(cell) for name, cell in each.items()} for each in records]


def _doubt_comes_first(records: list[dict[str, Any]]) -> bool:
    for record in records:
        if decimals.mark_shown(record.values()):
            break
        if any(map(decimals.is_ambiguous, record.values())):
            return True
    return False
