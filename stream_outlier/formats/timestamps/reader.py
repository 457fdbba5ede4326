"""Reads the time field, for every format."""

import functools
import math
import re
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from stream_outlier.batch import Bools, Chunk, Floats, Ints
from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import DecoderState
from stream_outlier.formats.fields import (
    DATE_ORDERS,
    DAY_FIRST,
    EPOCH_UNITS,
    MONTH_FIRST,
    SPREADSHEET,
    TimeOptions,
    lacks_year,
    quoted,
)
from stream_outlier.formats.timestamps.layouts import (
    EITHER_ORDER,
    EPOCH,
    LEAP_YEAR,
    UNREAD,
    YEARLESS,
    Stamps,
)
from stream_outlier.formats.timestamps.years import with_years
from stream_outlier.formats.timestamps.zones import to_instants
from stream_outlier.formats.values import odd_rows, to_number, to_numbers, to_text
from stream_outlier.kernels.jit import kernel, lean
from stream_outlier.model.records import CALENDAR

_YEAR_1, _YEAR_10000 = CALENDAR[0], CALENDAR[1] + 1
_DAY_NUMBER_OF_1970 = 25_569
_UNTOLD = "untold"


@dataclass(slots=True)
class _Reading:
    times: Ints
    """UNREAD for a row that has none."""
    local: Bools
    """Which of them are on a local clock, for want of an offset."""
    causes: dict[int, str] = field(default_factory=dict)
    """For the rows that are unread for a reason of their own."""


class TimeReader:
    """Each stamp is read by itself, unless it is ambiguous: then the earlier ones decide."""

    def __init__(self, options: TimeOptions) -> None:
        self._field, self._clock = options.field, options.clock
        self._order = options.format if options.format in DATE_ORDERS else None
        self._unit = EPOCH_UNITS.get(options.format or "", 0.0)
        self._pattern = None if self._unit or self._order else options.format
        self._zone = None if options.zone == "UTC" else ZoneInfo(options.zone)

    @staticmethod
    def inherit(memory: DecoderState) -> DecoderState:
        """What a new stream, such as a rotated file, takes over from the one read before it."""
        return {name: known for name, known in memory.items() if known != _UNTOLD}

    def read(
        self, columns: dict[str, list[Any]], memory: DecoderState, chunk: Chunk
    ) -> tuple[Ints, dict[int, str]]:
        """Each row's time, and the cause for each row that has none."""
        if not (values := columns[self._field]):
            return np.empty(0, np.int64), {}
        if self._clock:
            # The T makes a date without its clock unreadable, rather than midnight.
            joint = " " if self._pattern else "T"
            parts = zip(_as_texts(values), _as_texts(columns[self._clock]), strict=True)
            values = list(map(joint.join, parts))
        if self._pattern == SPREADSHEET:
            reading = _from_day_numbers(_as_texts(values))
        elif self._pattern:
            reading = _by_pattern(_as_texts(values), self._pattern, memory, chunk)
        else:
            reading = self._by_type(values, memory, chunk)
            if not self._unit and memory.get("day numbers", True):
                reading.causes |= self._day_numbers(values, memory)
        times, local, causes = reading.times, reading.local, reading.causes
        if self._zone and np.count_nonzero(local):
            times[local] = to_instants(times[local], self._zone, memory)
        if _any_out_of_range(times):
            cause = functools.cache(self._cause)
            rows = np.flatnonzero((times < _YEAR_1) | (times >= _YEAR_10000)).tolist()
            causes = {row: cause(to_text(values[row])) for row in rows} | causes
        return times, causes

    def _by_type(self, values: list[Any], memory: DecoderState, chunk: Chunk) -> _Reading:
        """Numbers are epochs. The rest go by their spelling, without slowing the numbers down."""
        if type(values[0]) is str and type(values[-1]) is str:
            return self._by_spelling(_as_texts(values), memory, chunk)
        epochs, others = values, [row for row in odd_rows(values) if type(values[row]) is not int]
        if others:
            epochs = values.copy()
            for row in others:
                epochs[row] = math.inf
        numbers = to_numbers(epochs)
        if numbers[numbers.argmin()] <= 1:  # A boolean passes for 0 or 1.
            others = sorted({*others, *np.flatnonzero((numbers == 0) | (numbers == 1)).tolist()})
        reading = _Reading(_from_epochs(numbers, self._unit), np.zeros(len(values), bool))
        if others:
            spelled = self._by_spelling(_as_texts([values[row] for row in others]), memory, chunk)
            rows = np.array(others)
            reading.times[rows], reading.local[rows] = spelled.times, spelled.local
            reading.causes = {others[place]: cause for place, cause in spelled.causes.items()}
        return reading

    def _by_spelling(self, texts: list[str], memory: DecoderState, chunk: Chunk) -> _Reading:
        stamps = Stamps.of(texts)
        if self._order:
            memory["order"] = self._order
        elif EITHER_ORDER in stamps.kinds and "order" not in memory:
            memory.update(_order_of_first(stamps))
        reading = _Reading(*stamps.read(day_first=memory.get("order") != MONTH_FIRST))
        if memory.get("order") == _UNTOLD:
            rows = stamps.of_kind(EITHER_ORDER)
            reading.times[rows], reading.local[rows] = UNREAD, False
            for row in rows.tolist():
                reading.causes[row] = (
                    f"{self._field} is {quoted(texts[row].strip())}, and the first such date "
                    "does not show whether the day or the month comes first; set `time.format` "
                    "to day-first or month-first"
                )
        if YEARLESS in stamps.kinds:
            rows = stamps.of_kind(YEARLESS)
            reading.times[rows] = with_years(reading.times[rows], memory, chunk)
            reading.local &= reading.times != UNREAD
        if EPOCH in stamps.kinds:
            rows = stamps.of_kind(EPOCH)
            spelled = [texts[row].strip().replace(",", ".") for row in rows.tolist()]
            reading.times[rows] = _from_epochs(to_numbers(spelled), self._unit)
        return reading

    def _day_numbers(self, values: list[Any], memory: DecoderState) -> dict[int, str]:
        """Input that begins at 46094.5 is a spreadsheet's, or else counts seconds from midnight."""

        def is_day_number(value: Any) -> bool:
            return 30_000 < to_number(_bare(value).replace(",", ".")) < 60_000

        if not memory.setdefault("day numbers", is_day_number(values[0])):
            return {}
        return {
            row: f"{self._field} is {_bare(value)}, which may count days or seconds; "
            "set `time.format` to excel or to s"
            for row, value in enumerate(values)
            if is_day_number(value)
        }

    def _cause(self, value: str | None) -> str:
        if not (text := _bare(value)):
            return f"the row has no time in {self._field}"
        if self._pattern:
            return f"{self._field} is {quoted(text)}, which does not fit `time.format`"
        return (
            f"{self._field} is {quoted(text)}, which is not clearly a time of the years 1 to 9999; "
            "`time.format` reads other spellings"
        )


def _bare(value: Any) -> str:
    return (to_text(value) or "").strip()


def _as_texts(values: list[Any]) -> list[str]:
    try:
        "".join(values)  # the quickest test that all are text
    except TypeError:
        return [value if type(value) is str else to_text(value) or "" for value in values]
    return values


def _order_of_first(stamps: Stamps) -> DecoderState:
    """The first date settles the order, so that a stream is never read partly in the wrong one."""
    either = stamps.of_kind(EITHER_ORDER)
    day_first = stamps.read(day_first=True)[0][either] != UNREAD
    month_first = stamps.read(day_first=False)[0][either] != UNREAD
    for row in (day_first | month_first).nonzero()[0][:1]:
        if day_first[row] and month_first[row]:
            return {"order": _UNTOLD}
        return {"order": DAY_FIRST if day_first[row] else MONTH_FIRST}
    return {}


def _from_day_numbers(texts: list[str]) -> _Reading:
    days = to_numbers([text.replace(",", ".") for text in texts]) - _DAY_NUMBER_OF_1970
    # A spreadsheet keeps milliseconds, so anything finer is rounding error.
    times = _from_epochs(np.rint(np.clip(days, -1e9, 1e9) * 86_400_000), EPOCH_UNITS["ms"])
    return _Reading(times, times != UNREAD)


def _by_pattern(texts: list[str], pattern: str, memory: DecoderState, chunk: Chunk) -> _Reading:
    import polars as pl

    # polars spells a fraction of a second `%.f`, and takes a bare `%f` for nanoseconds.
    translated = pattern.replace(".%f", "%.f").replace(",%f", "%.f").replace("%z", "%#z")
    column = pl.Series(texts, dtype=pl.String).str.strip_chars()
    if ",%f" in pattern:
        column = column.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    if re.search("%-?[HIkl]", pattern) and not re.search("%-?[MS]", pattern):
        translated, column = translated + " %M", column + " 00"  # polars takes no hour by itself
    if yearless := lacks_year(pattern):
        translated, column = f"%Y {translated}", f"{LEAP_YEAR} " + column
    try:
        parsed = column.str.to_datetime(translated, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"`time.format` {pattern!r} cannot be used: {reason}") from None
    times = parsed.to_physical().fill_null(UNREAD).to_numpy(writable=True)
    if yearless:
        times = with_years(times, memory, chunk)
    has_offset = parsed.dtype != pl.Datetime("us") or "%s" in pattern
    return _Reading(times, (times != UNREAD) & (not has_offset))


@kernel
def _from_epochs(numbers: Floats, unit: float) -> Ints:
    """With no unit given, size tells it: each covers the years 1973 to 5138."""
    times = np.full(len(numbers), UNREAD)
    for row, number in enumerate(numbers):
        size = abs(number)
        if not unit and (_is_compact_date(number) or _is_compact_date(np.floor(number / 1e6))):
            continue
        told = 1e6 if size < 1e11 else 1e3 if size < 1e14 else 1.0 if size < 1e17 else 1e-3
        scale = unit or told
        time = np.rint(number * scale if scale >= 1 else number / 1e3)
        if abs(time) < 1e18:
            times[row] = time
    return times


@kernel
def _is_compact_date(number: float) -> bool:
    """20260403 is more likely a date than a second of August 1970."""
    if not 19_700_101 <= number <= 20_991_231 or number % 1:
        return False
    return 1 <= number // 100 % 100 <= 12 and 1 <= number % 100 <= 31


@lean
def _any_out_of_range(times: Ints) -> bool:
    found = False
    for row in range(len(times)):
        found |= (times[row] < _YEAR_1) | (times[row] >= _YEAR_10000)
    return found
