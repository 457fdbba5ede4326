"""Guesses a CSV's field names when no config says which are wanted."""

import math
from collections import Counter
from statistics import mode

from stream_outlier.formats.csv import decimals
from stream_outlier.formats.csv.header import DELIMITERS, split

_LINES_COMPARED = 200


def guess_names(lines: list[str]) -> tuple[str, ...]:
    """The names in the first line that is as wide as most, under the delimiter that most fit."""
    guesses = (_guess(lines[:_LINES_COMPARED], delimiter) for delimiter in DELIMITERS)
    _, names = max(filter(None, guesses), key=lambda guess: guess[0], default=(0, list[str]()))
    return tuple(name for name, count in Counter(names).items() if count == 1)


def _guess(lines: list[str], delimiter: str) -> tuple[int, list[str]] | None:
    """The number of rows that fit this delimiter, and the field names that it gives."""
    rows = [cells for line in lines if any(cells := split(line, delimiter))]
    width = mode([len(row) for row in rows] or [0])
    for above, (row, below) in enumerate(zip(rows, [*rows[1:], []], strict=False)):
        names = [name for name in row if name]
        # A spreadsheet pads its title rows with empty fields.
        if len(names) < max(min(width, 2), width * 2 // 3) or abs(len(row) - width) > 1:
            continue
        # Headings over groups of columns leave gaps, which the header below them fills.
        if "" in row[1:] and below and all(below) and not any(map(_is_value, below)):
            continue
        if not math.isnan(decimals.read(names[0], ".")):
            return None
        fitting = sum(len(each) == width for each in rows) - above
        return fitting if width > 1 else 0, names
    return None


def _is_value(cell: str) -> bool:
    """Whether a cell begins as a number or a date does, and so is no field name."""
    return cell.lstrip("+-.")[:1].isdigit()
