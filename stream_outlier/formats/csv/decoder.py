"""CSV as programs and spreadsheets save it, with commas, semicolons, tabs or bars."""

import functools
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from stream_outlier.batch import Bools, Chunk, Rejection
from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import Decoder, DecoderState, FormatOptions, Rows
from stream_outlier.formats.csv import decimals
from stream_outlier.formats.csv.columns import FewColumns, ManyColumns, are_few
from stream_outlier.formats.csv.decimal_mark import Mark
from stream_outlier.formats.csv.header import MAX_LINES_ABOVE_HEADER, Header, split
from stream_outlier.formats.csv.rows import REORDERED, UNTIDY, anagrams, find_rows, refusals
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.lines import BLANK, GOOD, NOT_UTF8, Lines
from stream_outlier.formats.values import as_shown


class CsvOptions(FormatOptions):
    """Rows under a header, which also shows the delimiter: a comma, semicolon, tab or bar."""

    type: Literal["csv"] = "csv"
    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles whether 1,234 is about one or about a thousand. By default
    the file's first clear number shows it."""

    def build(self, fields: Fields) -> Decoder:
        return CsvDecoder(fields, self.decimal)


class CsvDecoder(Decoder):
    """Remembers a stream's `header`, its decimal mark, and the lines that are still `held` back."""

    def __init__(self, fields: Fields, mark: str | None) -> None:
        self._fields = fields
        self._mark = mark
        self._header = functools.lru_cache(maxsize=64)(lambda line: Header.of(line, fields))

    def preamble(self, memory: DecoderState) -> bytes:
        return f"{memory['header']}\n".encode() if "header" in memory else b""

    def complaint(self, memory: DecoderState) -> str | None:
        if "likeliest" in memory:
            return self._header(memory["likeliest"]).problem
        return memory.get("doubt")

    def decode(self, chunk: Chunk, memory: DecoderState) -> Rows:
        if held := memory.pop("held", None):
            chunk = replace(chunk, data=held[0] + chunk.data, first_line=held[1])
            memory.pop("doubt", None)
        lines = Lines.of(chunk, lambda row: self._event(row, memory))
        if "header" in memory and not self._header(memory["header"]).fits:
            # The config has changed since this stream's state was saved.
            memory.update(likeliest=memory.pop("header"), above=MAX_LINES_ABOVE_HEADER)
        if "header" not in memory:
            lines = self._find_header(lines, memory)
        if "header" not in memory:
            return self._no_rows(lines, self._give_up(lines, memory))
        header = self._header(memory["header"])
        spans = lines.data, lines.starts, lines.ends, lines.kinds
        settled = find_rows(*spans, header.layout, chunk.last)
        if settled < len(lines):
            lines = _hold(lines, settled, memory)
        _mark_later_headers(lines, header, memory)
        untidy = lines.kinds == UNTIDY
        lines.kinds[untidy] = GOOD
        return self._read(lines, untidy, header, memory)

    def _read(self, lines: Lines, untidy: Bools, header: Header, memory: DecoderState) -> Rows:
        good, rejected = lines.sift(refusals(header.layout[1]))
        if not len(good):
            return self._no_rows(good, rejected)
        told = {"mark": self._mark} if self._mark else memory
        mark = Mark(good, header, self._fields, told, lines.numbers.item(-1) + 1)
        mark.settle([0])  # The first row mostly shows it, which spares polars a second reading.
        columns: FewColumns | ManyColumns
        if are_few(good, header):
            columns = FewColumns(good, header, self._fields)
        else:
            columns = ManyColumns(
                good, header, self._fields, untidy[lines.kinds == GOOD], mark.known
            )
        faults = mark.doubtful_rows(columns)
        if mark.waiting is not None:
            memory["reordered"] = False  # as it was at that row
            first = int(lines.numbers.searchsorted(good.numbers[mark.waiting]))
            return self._read(_hold(lines, first, memory), untidy[:first], header, memory)
        numbers = columns.numbers(mark.known or ".")
        absent = {name: [None] * len(good) for name in self._fields.optional}
        return Rows(len(good), good, absent | columns.values, rejected, numbers, faults)

    def _no_rows(self, lines: Lines, rejected: list[Rejection]) -> Rows:
        return Rows(0, lines, {name: [] for name in self._fields.names}, rejected)

    def _find_header(self, lines: Lines, memory: DecoderState) -> Lines:
        """The lines below the header, or those left once there are too many above it."""
        for row in range(len(lines)):
            if memory.get("above", 0) >= MAX_LINES_ABOVE_HEADER:
                return lines.only(slice(row, None))
            if lines.kinds[row] not in (GOOD, NOT_UTF8):
                continue
            header = self._header(lines.text(row).decode(errors="replace"))
            if header.fits:
                memory.pop("likeliest", None)
                memory.pop("passed", None)
                memory["header"] = header.line
                return lines.only(slice(row + 1, None))
            memory["above"] = memory.get("above", 0) + 1
            likeliest = self._header(memory.setdefault("likeliest", header.line))
            if header.fitness > likeliest.fitness:
                memory["likeliest"] = header.line
            if lines.chunk.arrived is not None:
                memory.setdefault("passed", []).append([lines.text(row), int(lines.numbers[row])])
        return lines.only(slice(0))

    def _give_up(self, lines: Lines, memory: DecoderState) -> list[Rejection]:
        """With no header, a finite run stops. A live one rejects this stream's rows and goes on."""
        chunk = lines.chunk
        hopeless = chunk.last or memory.get("above", 0) >= MAX_LINES_ABOVE_HEADER
        if not hopeless or not (problem := self.complaint(memory)):
            return []
        if chunk.arrived is None:
            raise ConfigError(f"{chunk.name}: {problem}")
        passed = memory.pop("passed", [])
        rest = lines.only(lines.kinds != BLANK)
        return [
            *(Rejection("malformed", chunk.name, problem, raw, n) for raw, n in passed),
            *rest.reject_all([("malformed", problem)] * len(rest)),
        ]

    def _event(self, row: bytes, memory: DecoderState) -> dict[str, Any]:
        header = self._header(memory["header"])
        cells = zip(header.names, split(row.decode(), header.delimiter), strict=False)
        event: dict[str, Any] = {name: cell for name, cell in cells if name}
        for name in event.keys() & self._fields.numbers:
            number = as_shown(decimals.read(event[name], self._mark or memory.get("mark", ".")))
            event[name] = event[name] or None if number is None else number
        return event


def _hold(lines: Lines, first: int, memory: DecoderState) -> Lines:
    """Keep the chunk from this line on for the next one, and return the lines before it."""
    rest = lines.chunk.data[lines.starts[first] :].removesuffix(b"\n") + b"\n"
    memory["held"] = [rest, lines.numbers.item(first)]
    return lines.only(slice(first))


def _mark_later_headers(lines: Lines, header: Header, memory: DecoderState) -> None:
    """Joined files repeat the header. Rows under one in another order must not be misread."""
    own = header.line.encode()
    likely = anagrams(lines.data, lines.starts, lines.ends, np.frombuffer(own, np.uint8))
    if not len(likely) and not memory.get("reordered"):
        return
    whole = (lines.kinds == GOOD) | (lines.kinds == UNTIDY)
    names = split(header.line, header.delimiter)
    turns, reordered = [0], [memory.get("reordered", False)]
    for row in likely[whole[likely]].tolist():
        cells = split(lines.text(row).decode(), header.delimiter)
        if sorted(cells) == sorted(names):
            turns.append(row)
            reordered.append(cells != names)
    lines.kinds[whole & np.repeat(reordered, np.diff([*turns, len(lines)]))] = REORDERED
    lines.kinds[turns[1:]] = BLANK
    memory["reordered"] = reordered[-1]
