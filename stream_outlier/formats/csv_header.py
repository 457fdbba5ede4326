"""Finds a CSV's header among its first lines, and with it the delimiter."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from stream_outlier.formats.fields import Fields, lacking, quoted

MAX_LINES_ABOVE_HEADER = 100
DELIMITERS = "\t;,|"
"""A header of one name has the first, so that its rows may hold decimal commas."""

_CELLS = {
    delimiter: re.compile(rf' *+"((?:[^"]|"")*+)" *+[{delimiter}]|([^{delimiter}]*+)[{delimiter}]')
    for delimiter in DELIMITERS
}


def split(row: str, delimiter: str) -> list[str]:
    """One row's fields, without their quotes and stray spaces."""
    if '"' not in row:
        return [cell.strip() for cell in row.split(delimiter)]
    cells = _CELLS[delimiter].findall(row + delimiter)
    return [(bare or inner.replace('""', '"')).strip() for inner, bare in cells]


class Header(NamedTuple):
    line: str
    delimiter: str
    names: list[str]
    """With each wanted field spelled as the config spells it."""
    problem: str | None
    """Why this line will not do as the header."""
    fitness: tuple[int, int]
    """How like the header it looks: the wanted fields that it has, then all its names."""

    @classmethod
    def of(cls, line: str, fields: Fields) -> "Header":
        """The line under the delimiter that suits it best."""
        delimiters = [each for each in DELIMITERS if each in line or each == DELIMITERS[0]]
        readings = (cls._under(line, delimiter, fields) for delimiter in delimiters)
        return max(readings, key=lambda header: header.fitness)

    @classmethod
    def _under(cls, line: str, delimiter: str, fields: Fields) -> "Header":
        names = split(line, delimiter)
        folded = [_fold(name) for name in names]
        wanted = fields.names
        missing, problem, found = [], None, 0
        for name in wanted:
            pool, sought = (names, name) if name in names else (folded, _fold(name))
            if sought in pool and (pool is names or names[pool.index(sought)] not in wanted):
                if pool.count(sought) > 1:
                    problem = f"the header has more than one field {quoted(name)}"
                names[pool.index(sought)] = name
                found += 1
            elif name not in fields.optional:
                missing.append(name)
        if missing:
            problem = f"the header {lacking(missing, filter(None, names))}"
        if problem and ("\ufffd" in line or "\0" in line):
            problem = "the header is not UTF-8; set the source's `encoding`, as in cp1252 or utf-16"
        elif "\r" in line:
            problem = "lines end in a lone carriage return; save the file with LF or CRLF"
        return cls(line, delimiter, names, problem, (found, sum(map(bool, names))))

    def places(self, wanted: Iterable[str]) -> dict[str, int]:
        """The column of each of these fields that the header has."""
        return {name: self.names.index(name) for name in wanted if name in self.names}

    @property
    def layout(self) -> tuple[int, int, int]:
        """The delimiter, and the fewest and most fields of a row: last ones may have no name."""
        named = max((place for place, name in enumerate(self.names) if name), default=0) + 1
        return ord(self.delimiter), named, len(self.names)


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
