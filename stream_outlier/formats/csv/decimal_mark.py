"""Settles a CSV's decimal mark, and finds the rows that could be misread under it."""

import re
from collections.abc import Iterable

from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import DecoderState
from stream_outlier.formats.csv import decimals
from stream_outlier.formats.csv.columns import Numbers
from stream_outlier.formats.csv.header import Header, split
from stream_outlier.formats.fields import Fields, quoted
from stream_outlier.formats.lines import Lines

LINES_AWAITED = 100

_SET_DECIMAL = 'set `decimal` to "." or "," in the source\'s `format` (--decimal for scan and init)'
_HUNDREDS = re.compile(r"-?[1-9]\d\d")


class Mark:
    """For one chunk's rows.

    Remembers the `mark` and, if only the delimiter told it, the number at which it was `assumed`.
    Until then it may remember the `doubt` for which rows wait, or that they have `waited` in vain.
    """

    def __init__(
        self, lines: Lines, header: Header, fields: Fields, memory: DecoderState, next_line: int
    ) -> None:
        self._lines = lines
        self._header = header
        self._places = list(header.places(fields.numbers).values())
        self._memory = memory
        self._next_line = next_line
        self._faults: dict[int, str] = {}
        self.waiting: int | None = None
        """The row from which all must wait for a later chunk to show the mark."""

    @property
    def known(self) -> str | None:
        return self._memory.get("mark")

    def settle(self, rows: Iterable[int]) -> None:
        """Take the mark from the first of these rows that shows it, or that needs it."""
        for row in rows:
            if self.known or self.waiting is not None:
                break
            wanted, cells = self._cells(row)
            unclear = [cell for cell in wanted if decimals.is_ambiguous(cell)]
            shown = decimals.mark_shown(wanted + cells if unclear else wanted)
            if shown and self._defies_custom(shown, unclear, cells):
                self._look_below(row, unclear, claimed=shown)
            elif shown:
                self._memory["mark"] = shown
            elif unclear and self._header.is_plain and all("." in cell for cell in unclear):
                self._assume(".", unclear[0], row)
            elif unclear:
                self._look_below(row, unclear)

    def doubtful_rows(self, columns: Numbers) -> dict[int, str]:
        """Each with its cause. Under a mark that is only assumed, the other one is never read."""
        if not self.known:
            self.settle(columns.rows_with("[.,]"))
        if "assumed" not in self._memory:
            return self._faults
        mark, (first, line) = self._memory["mark"], self._memory["assumed"]
        for row in columns.rows_with(decimals.SUSPECTS[mark]):
            others = [cell for cell in self._cells(row)[0] if decimals.contradicts(cell, mark)]
            if others and self._lines.numbers[row] > line:
                self._faults[row] = (
                    f"{quoted(others[0])} casts doubt on {quoted(first)} in line {line}, "
                    f"which was read as decimals; {_SET_DECIMAL}"
                )
        return self._faults

    def _defies_custom(self, shown: str, unclear: list[str], cells: list[str]) -> bool:
        """In 5,468;1.2 the second may be a version, and in 5.468,"1,2" a list."""
        custom = "." if self._header.is_plain else "," if self._header.delimiter == ";" else shown
        return (
            shown != custom
            and {custom in cell for cell in unclear} == {True}
            and decimals.mark_shown(cell for cell in cells if custom in cell) != shown
        )

    def _look_below(self, row: int, unclear: list[str], claimed: str | None = None) -> None:
        """With no sign there, a finite run stops. A live one rejects such rows until one comes.

        A mark that is `claimed` against custom must be borne out by the unclear numbers' columns.
        """
        chunk, line = self._lines.chunk, self._lines.numbers.item(row)
        doubt = f"{quoted(unclear[0])} may have decimals or thousands; {_SET_DECIMAL}"
        if "waited" in self._memory:
            self._faults[row] = doubt
            return
        end = self._lines.numbers.searchsorted(line + LINES_AWAITED, "right")
        below = [self._cells(each) for each in range(row, end)]
        own = [place for place, cell in enumerate(below[0][0]) if cell in unclear]
        signs = [
            [wanted[at] for at in own] if claimed else wanted + cells for wanted, cells in below
        ]
        if shown := decimals.mark_shown_below(signs):
            self._memory["mark"] = shown
        elif not chunk.last and self._next_line <= line + LINES_AWAITED:
            self.waiting, self._memory["doubt"] = row, f"rows wait from line {line}, where {doubt}"
        elif claimed and any(_HUNDREDS.fullmatch(cell) for cells in signs for cell in cells):
            self._memory["mark"] = claimed
        elif not claimed and self._header.delimiter == ";" and _have_fixed_decimals(below):
            self._assume(",", unclear[0], row)
        elif chunk.arrived is None:
            raise ConfigError(f"{chunk.name}:{line}: {doubt}")
        else:
            self._faults[row], self._memory["waited"] = doubt, True

    def _assume(self, mark: str, cell: str, row: int) -> None:
        self._memory.update(mark=mark, assumed=[cell, self._lines.numbers.item(row)])

    def _cells(self, row: int) -> tuple[list[str], list[str]]:
        """Those of the wanted numbers, and all."""
        cells = split(self._lines.text(row).decode(), self._header.delimiter)
        return [cells[place] for place in self._places], cells


def _have_fixed_decimals(rows: list[tuple[list[str], list[str]]]) -> bool:
    """Semicolons are there to leave the comma to decimals. But 987 beside 1,234 is thousands."""
    for column in zip(*(wanted for wanted, _ in rows), strict=True):
        unclear = [cell for cell in column if decimals.is_ambiguous(cell)]
        if unclear and ("." in "".join(unclear) or any(map(_HUNDREDS.fullmatch, column))):
            return False
    return True
