"""`where`: conditions on fields, which select rows."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import chain
from operator import and_, or_
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from stream_outlier.batch import Bools, Floats, Table, Text
from stream_outlier.features.text_search import searcher
from stream_outlier.options import Options, as_list, invalid_at

_LARGEST_EXACT = 2**53


class Condition(Options):
    """What one field must satisfy. A bare value or list is short for `is`."""

    shorthand = "is"

    one_of: tuple[bool | int | float | str | None, ...] = Field((), alias="is")
    """A value, or a list of values of which it must be one. `null` stands for a missing field."""
    min: float | None = None
    """The lowest number that passes."""
    max: float | None = None
    """The highest number that passes."""
    matches: str | None = None
    """A regular expression that must be found in the text."""
    unless: "Condition | None" = Field(None, alias="not")
    """A value, list or condition that must not hold."""

    @field_validator("one_of", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        values = as_list(given)
        if not all(isinstance(value, int | float | str | None) for value in values):
            raise ValueError("should be a value, or a list of values")
        return values

    @field_validator("matches")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        searcher(pattern or "")
        return pattern

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not any(self.kinds()):
            raise ValueError("needs a value, a list of values, min, max, matches or not")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise invalid_at((("min",), "is above max, so nothing would pass"))
        return self

    def kinds(self) -> Iterator[str]:
        """How the field has to be read: among a table's `numbers`, its `texts`, or both."""
        yield from ("numbers" if _is_number(value) else "texts" for value in self.one_of)
        if self.min is not None or self.max is not None:
            yield "numbers"
        if self.matches is not None:
            yield "texts"
        if self.unless:
            yield from self.unless.kinds()

    def test(self, table: Table, field: str) -> Bools:
        return reduce(and_, self._verdicts(table, field))

    def _verdicts(self, table: Table, field: str) -> Iterator[Bools]:
        if self.one_of:
            yield reduce(or_, self._listings(table, field))
        if self.min is not None:
            yield table.numbers[field] >= self.min
        if self.max is not None:
            yield table.numbers[field] <= self.max
        if self.matches is not None:
            yield _test_texts(table.texts[field], searcher(self.matches), False)
        if self.unless:
            yield ~self.unless.test(table, field)

    def _listings(self, table: Table, field: str) -> Iterator[Bools]:
        if self._numbers:
            yield _are_among(table.numbers[field], np.frombuffer(self._numbers))
        if self._texts:
            yield _test_texts(table.texts[field], self._texts.__contains__, "" in self._texts)

    @cached_property
    def _numbers(self) -> bytes:
        """The listed numbers, sorted. They are bytes, as an array would break `==` on options."""
        return np.sort(np.fromiter(filter(_is_number, self.one_of), np.float64)).tobytes()

    @cached_property
    def _texts(self) -> set[str]:
        return {str(value or "") for value in self.one_of if not _is_number(value)}


Where = Mapping[str, Condition]


def select(where: Where, table: Table) -> Bools:
    """The rows that meet every condition, of which there is at least one."""
    return reduce(and_, [condition.test(table, field) for field, condition in where.items()])


def fields_of(where: Where, kind: str) -> list[str]:
    return [field for field, condition in where.items() if kind in condition.kinds()]


def fingerprint_of(where: Where) -> list[Any]:
    """The `state_fingerprint` of each condition, in an order that the config's does not affect."""
    return [[field, where[field].state_fingerprint()] for field in sorted(where)]


def _is_number(value: object) -> bool:
    """Whether to compare a value as a number. Long ids are text, since neighbours share a float."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST_EXACT)


def _are_among(values: Floats, ordered: Floats) -> Bools:
    """`np.isin` by binary search, which has a twentieth of its overhead for each call."""
    found: Bools = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


def _test_texts(column: Text, test: Callable[[str], object], if_missing: bool) -> Bools:
    verdicts = chain(map(bool, map(test, column.values)), [if_missing])
    return np.fromiter(verdicts, np.bool_, len(column.values) + 1)[column.codes]
