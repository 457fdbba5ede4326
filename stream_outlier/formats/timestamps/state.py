"""What the time reader has learned from a stream's earlier timestamps."""

from typing import TypedDict

import msgspec


class LocalClock(msgspec.Struct, frozen=True):
    """The last two distinct instants on a day when the clocks change, and the rows at each."""

    last: int
    last_rows: int
    previous: int
    previous_rows: int


class TimeState(TypedDict, total=False):
    """Each entry is absent until a timestamp has needed it."""

    order: str
    """Whether the day or the month comes first, or that the first date did not show it."""
    day_numbers: bool
    """Whether the first number might be a spreadsheet's count of days."""
    anchor: int
    """The time near which timestamps without a year are placed."""
    clock: LocalClock
