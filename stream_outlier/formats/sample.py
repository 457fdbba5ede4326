"""A look at the start of a file about which nothing is known."""

import functools
import gzip
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from stream_outlier.batch import Chunk, Table
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats import decimals, logfmt
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.csv import CsvOptions
from stream_outlier.formats.csv_header import DELIMITERS, MAX_LINES_ABOVE_HEADER, split
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader, type_by_extension
from stream_outlier.formats.values import as_shown, flatten, to_number

_HEAD_BYTES = 4 << 20
_SYSLOG = {
    "type": "regex",
    "pattern": r"^(?P<time>[A-Z][a-z]{2} +\d+ [\d:.]{8,}|\d{4}-[\d-]+T[\d:.Z+-]+) "
    r"(?P<host>[\w.-]+) (?P<program>[^\s:=\[]+)(\[\d+\])?: ?(?P<message>.*)",
}


class Sample(NamedTuple):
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
    if format or told:
        candidates = [format or FormatOptions.model_validate(told)]
    else:
        guesses = ("jsonl", "access_log", _SYSLOG, "logfmt", "csv")
        candidates = [FormatOptions.model_validate(guess) for guess in guesses]
    text = head.decode(encoding, errors="replace").lstrip("\ufeff")
    if "\r" in text.partition("\n")[0].rstrip("\r"):  # A lone CR ends the first line, so all.
        text = text.replace("\r", "\n")
    whole = text.split("\n")
    lines = whole[: len(whole) - (len(head) == _HEAD_BYTES)][: count + MAX_LINES_ABOVE_HEADER]
    if told != "parquet" and head[:100].decode(encoding, "ignore").count("\0") > 10:
        raise StreamOutlierError(f"{path}: not {encoding} text; add --encoding, as in utf-16")
    for candidate in candidates:
        names_in_header = _csv_names(lines) if candidate.type == "csv" else ()
        if candidate.type == "csv" and not names_in_header and (format or told):
            raise StreamOutlierError(f"{path}: found no header, a first row that names the fields")
        pieces = candidate.pieces(path)
        data = "\n".join(lines).encode() if pieces is None else next(pieces, b"")
        reader = ChunkReader(Fields((), names_in_header, None), candidate)
        table = reader.decode(Chunk(data, str(path), last=True))
        records = [dict(flatten(table.origin.event(row))) for row in range(min(count, table.size))]
        typed = candidate.type in ("jsonl", "parquet")
        if records and (format or told or _is_convincing(records, table, 1 if typed else 2)):
            if pieces is None:
                share *= len(lines) / len(whole) * len(records) / table.size
            else:
                share = len(records) / _parquet_rows(path)
            if not typed:
                candidate, records = _with_numbers(candidate, records)
            return Sample(candidate, records, lines, share)
    if format or told:
        cause = table.rejected[0].cause if table.rejected else "it has no rows"
        raise StreamOutlierError(f"{path}: no row could be read as {candidate.type}: {cause}")
    raise StreamOutlierError(
        f"{path}: the first lines are not JSONL, CSV, logfmt, syslog or an access log; "
        "for any other log, give --format a `regex` with named groups, such as (?P<time>...)"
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


def _csv_names(lines: list[str]) -> tuple[str, ...]:
    """The names in the first line that is as wide as most, under the delimiter that most fit."""
    headers: list[tuple[float, list[str]]] = []
    for delimiter in DELIMITERS:
        rows = [cells for line in lines[:200] if any(cells := split(line, delimiter))]
        width = mode([len(row) for row in rows] or [0])
        # A spreadsheet pads its title rows with empty fields.
        for above, row in enumerate(rows):
            names = [name for name in row if name]
            if (
                len(names) >= max(min(width, 2), width * 2 // 3)
                and width - 1 <= len(row) <= width + 1
            ):
                # Headings over groups of columns leave gaps, which the header below them fills.
                below = rows[above + 1] if above + 1 < len(rows) else []
                if "" in row[1:] and all(below) and below and not any(map(_is_value, below)):
                    continue
                if all(math.isnan(decimals.read(name, ".")) for name in names[:1]):
                    fitting = sum(len(each) == width for each in rows) - above
                    headers.append((fitting if width > 1 else 0, names))
                break
    names = max(headers, key=lambda header: header[0], default=(0, []))[1]
    return tuple(name for name in names if names.count(name) == 1)


def _is_value(cell: str) -> bool:
    """Whether it begins as a number or a date does."""
    return cell.lstrip("+-.")[:1].isdigit()


def _is_convincing(records: list[dict[str, Any]], table: Table, fewest_fields: int) -> bool:
    return table.size > len(table.rejected) and mode(map(len, records)) >= fewest_fields


def _with_numbers(
    format: FormatOptions, records: list[dict[str, Any]]
) -> tuple[FormatOptions, list[dict[str, Any]]]:
    """Where a CSV shows its decimal mark only after a doubtful number, the format is told it."""
    cells = dict.fromkeys(cell for record in records for cell in record.values() if cell)
    if not isinstance(format, CsvOptions):
        read: Callable[[str], float] = logfmt.read_number if format.type == "logfmt" else to_number
    else:
        mark = format.decimal or decimals.mark_shown(cells)
        if mark and not format.decimal and _doubt_comes_first(records):
            format = CsvOptions.model_validate({"decimal": mark})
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
