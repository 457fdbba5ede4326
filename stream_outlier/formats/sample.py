"""A look at the start of a file about which nothing is known."""

import gzip
import math
import zlib
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from stream_outlier.batch import Chunk, Table
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats import decimals
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.csv_header import DELIMITERS, MAX_LINES_ABOVE_HEADER, split
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader, type_by_extension
from stream_outlier.formats.values import as_shown, flatten

_HEAD_BYTES = 4 << 20


class Sample(NamedTuple):
    format: FormatOptions
    records: list[dict[str, Any]]
    """Flat, with dotted names. Where the format has only text, what reads as a number is one."""


def sample(
    path: Path, count: int, format: FormatOptions | None = None, encoding: str = "utf-8"
) -> Sample:
    """Up to `count` first records, in the format given or told by the name or else the content."""
    head = _head(path)
    told = "parquet" if head.startswith(b"PAR1") else type_by_extension(path.name)
    if format or told:
        candidates = [format or FormatOptions.model_validate(told)]
    else:
        names = ("jsonl", "access_log", "logfmt", "csv")
        candidates = [FormatOptions.model_validate(name) for name in names]
    lines = head.decode(encoding, errors="replace").lstrip("\ufeff").split("\n")
    lines = lines[: len(lines) - (len(head) == _HEAD_BYTES)][: count + MAX_LINES_ABOVE_HEADER]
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
            return Sample(candidate, records if typed else _with_numbers(records))
    if format or told:
        cause = table.rejected[0].cause if table.rejected else "it has no rows"
        raise StreamOutlierError(f"{path}: no row could be read as {candidate.type}: {cause}")
    raise StreamOutlierError(
        f"{path}: the first lines are not JSONL, CSV, logfmt or an access log; "
        "a config with the `regex` format reads any other log"
    )


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            return (gzip.GzipFile(fileobj=file) if zipped else file).read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise StreamOutlierError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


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
                if all(math.isnan(decimals.read(name, ".")) for name in names[:1]):
                    fitting = sum(len(each) == width for each in rows) - above
                    headers.append((fitting if width > 1 else 0, names))
                break
    names = max(headers, key=lambda header: header[0], default=(0, []))[1]
    return tuple(name for name in names if names.count(name) == 1)


def _is_convincing(records: list[dict[str, Any]], table: Table, fewest_fields: int) -> bool:
    return table.size > len(table.rejected) and mode(map(len, records)) >= fewest_fields


def _with_numbers(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    mark = decimals.mark_shown(cell for each in records for cell in each.values() if cell) or "."

    def typed(cell: str | None) -> Any:
        number = as_shown(decimals.read(cell or "", mark))
        return cell or None if number is None else number

    return [{name: typed(cell) for name, cell in record.items()} for record in records]
