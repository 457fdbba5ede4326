"""Settles a CSV's decimal mark, and finds the rows that could be misread under it."""

import logging
from collections.abc import Iterable

from stream_outlier.formats import decimals
from stream_outlier.formats.base import Memory
from stream_outlier.formats.csv_columns import Numbers
from stream_outlier.formats.csv_header import Header, split
from stream_outlier.formats.fields import Fields, quoted
from stream_outlier.formats.lines import Lines

log = logging.getLogger(__name__)

_SET_DECIMAL = 'set `decimal` to "." or "," in the source\'s `format`'


class Mark:
    """For one chunk's rows. Remembers the `mark` and, if no number showed it, where `assumed`."""

    def __init__(self, lines: Lines, header: Header, fields: Fields, memory: Memory) -> None:
        self._lines = lines
        self._header = header
        self._places = header.places(fields.numbers).values()
        self._memory = memory
        self._faults: dict[int, str] = {}

    @property
    def known(self) -> str | None:
        return self._memory.get("mark")

    def settle(self, rows: Iterable[int]) -> None:
        """Take the mark from the first of these rows that shows it, or that suits the delimiter."""
        usual = "," if self._header.delimiter == ";" else "."
        for row in rows:
            if self.known:
                break
            wanted, cells = self._cells(row)
            unclear = [cell for cell in wanted if decimals.is_ambiguous(cell)]
            if shown := decimals.mark_shown(wanted + cells if unclear else wanted):
                self._memory["mark"] = shown
            elif unusual := [cell for cell in unclear if usual not in cell]:
                self._faults[row] = f"{_either(unusual[0])}; {_SET_DECIMAL}"
            elif unclear:
                self._assume(usual, unclear[0], int(self._lines.numbers[row]))

    def doubtful_rows(self, columns: Numbers) -> dict[int, str]:
        """Each with its cause. Under a mark that is only assumed, the other one is never read."""
        if not self.known:
            self.settle(columns.rows_with("[.,]"))
        if "assumed" in self._memory:
            mark, (first, line) = self._memory["mark"], self._memory["assumed"]
            for row in columns.rows_with(decimals.SUSPECTS[mark]):
                others = [cell for cell in self._cells(row)[0] if decimals.contradicts(cell, mark)]
                if others and self._lines.numbers[row] > line:
                    self._faults[row] = (
                        f"{quoted(others[0])} casts doubt on {quoted(first)} in line {line}, "
                        f"which was read as decimals; {_SET_DECIMAL}"
                    )
        return self._faults

    def _assume(self, mark: str, cell: str, line: int) -> None:
        self._memory.update(mark=mark, assumed=[cell, line])
        if self._header.delimiter != "," and len(self._header.names) > 1:
            place, doubt = f"{self._lines.chunk.name}:{line}", _either(cell)
            log.warning("%s: %s; reading decimals. To settle it, %s", place, doubt, _SET_DECIMAL)

    def _cells(self, row: int) -> tuple[list[str], list[str]]:
        """Those of the wanted numbers, and all."""
        cells = split(self._lines.text(row).decode(), self._header.delimiter)
        return [cells[place] for place in self._places], cells


def _either(cell: str) -> str:
    return f"{quoted(cell)} may have decimals or thousands"
