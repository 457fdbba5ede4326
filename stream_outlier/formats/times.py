"""Reads the time field, for every format."""

import re
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from stream_outlier.batch import SECOND, Bools, Floats, Ints
from stream_outlier.errors import ConfigError
from stream_outlier.formats.base import Memory
from stream_outlier.formats.fields import (
    DATE_ORDERS,
    DAY_FIRST,
    EPOCH_UNITS,
    MONTH_FIRST,
    NO_YEAR,
    SPREADSHEET,
    TimeOptions,
    quoted,
)
from stream_outlier.formats.spellings import EITHER_ORDER, EPOCH, UNREAD, Stamps
from stream_outlier.formats.values import to_number, to_numbers, to_text
from stream_outlier.formats.zones import to_instants
from stream_outlier.jit import kernel

_YEAR_1, _YEAR_10000 = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND
_DAY_NUMBER_OF_1970 = 25_569
_UNTOLD = "untold"
_SYSLOG = re.compile(r"[A-Za-z]{3} +\d\d?[ T]\d\d:\d\d:\d\d(\.\d+)?")


class TimeReader:
    """Each stamp is read by itself, unless it is ambiguous: then the earlier ones decide."""

    def __init__(self, options: TimeOptions) -> None:
        self._field, self._clock = options.field, options.clock
        self._order = options.format if options.format in DATE_ORDERS else None
        self._unit = EPOCH_UNITS.get(options.format or "", 0.0)
        self._pattern = None if self._unit or self._order else options.format
        self._zone = None if options.zone == "UTC" else ZoneInfo(options.zone)

    @staticmethod
    def inherit(memory: Memory) -> Memory:
        """What a new stream, such as a rotated file, takes over from the one read before it."""
        return {name: known for name, known in memory.items() if known != _UNTOLD}

    def read(self, columns: dict[str, list[Any]], memory: Memory) -> tuple[Ints, dict[int, str]]:
        """Each row's time, and the cause for each row that has none."""
        if not (values := columns[self._field]):
            return np.empty(0, np.int64), {}
        if self._clock:
            # The T makes a date without its clock unreadable, rather than midnight.
            joint = " " if self._pattern else "T"
            parts = zip(_as_texts(values), _as_texts(columns[self._clock]), strict=True)
            values = list(map(joint.join, parts))
        causes: dict[int, str] = {}
        if self._pattern == SPREADSHEET:
            times, local = _from_day_numbers(_as_texts(values))
        elif self._pattern:
            times, local = _by_pattern(_as_texts(values), self._pattern)
        else:
            times, local = self._by_type(values, memory, causes)
        if not self._pattern and not self._unit:
            self._refuse_day_numbers(values, memory, causes)
        if self._zone and local.any():
            times[local] = to_instants(times[local], self._zone, memory)
        for row in _out_of_range(times).tolist():
            causes.setdefault(row, self._cause(values[row]))
        return times, causes

    def _by_type(
        self, values: list[Any], memory: Memory, causes: dict[int, str]
    ) -> tuple[Ints, Bools]:
        """Numbers are epochs. The rest go by their spelling, without slowing the numbers down."""
        local = np.zeros(len(values), bool)
        with suppress(TypeError, OverflowError):
            sum(values)  # the quickest test that all are numbers
            if (numbers := to_numbers(values)).min() > 1:  # and so no booleans
                return _from_epochs(numbers, self._unit), local
        if type(values[0]) is str and type(values[-1]) is str:
            return self._by_spelling(_as_texts(values), memory, causes)
        rows = [row for row, value in enumerate(values) if type(value) not in (float, int)]
        epochs, theirs = values.copy(), dict[int, str]()
        for row in rows:
            epochs[row] = 0.0
        times = _from_epochs(to_numbers(epochs), self._unit)
        if rows:
            texts = _as_texts([values[row] for row in rows])
            times[rows], local[rows] = self._by_spelling(texts, memory, theirs)
        causes.update((rows[place], cause) for place, cause in theirs.items())
        return times, local

    def _by_spelling(
        self, texts: list[str], memory: Memory, causes: dict[int, str]
    ) -> tuple[Ints, Bools]:
        stamps = Stamps.of(texts)
        either = stamps.of_kind(EITHER_ORDER)
        if self._order:
            memory["order"] = self._order
        elif len(either) and "order" not in memory:
            memory.update(_order_of_first(stamps, either))
        times, local = stamps.read(day_first=memory.get("order") != MONTH_FIRST)
        if memory.get("order") == _UNTOLD:
            times[either], local[either] = UNREAD, False
            for row in either.tolist():
                causes[row] = (
                    f"{self._field} is {quoted(texts[row].strip())}, and the first such date "
                    "does not show whether the day or the month comes first; set `time.format` "
                    "to day-first or month-first"
                )
        if len(epochs := stamps.of_kind(EPOCH)):
            spelled = [texts[row].strip().replace(",", ".") for row in epochs.tolist()]
            times[epochs] = _from_epochs(to_numbers(spelled), self._unit)
        return times, local

    def _refuse_day_numbers(
        self, values: list[Any], memory: Memory, causes: dict[int, str]
    ) -> None:
        """Input that begins at 46094.5 is a spreadsheet's, or else counts seconds from midnight."""

        def is_day_number(value: Any) -> bool:
            return 30_000 < to_number(_bare(value).replace(",", ".")) < 60_000

        if "day numbers" not in memory:
            memory["day numbers"] = is_day_number(values[0])
        for row, value in enumerate(values if memory["day numbers"] else ()):
            if is_day_number(value):
                causes[row] = (
                    f"{self._field} is {_bare(value)}, which may count days or seconds; "
                    "set `time.format` to excel or to s"
                )

    def _cause(self, value: Any) -> str:
        if not (text := _bare(value)):
            return f"the row has no time in {self._field}"
        if self._pattern:
            return f"{self._field} is {quoted(text)}, which does not fit `time.format`"
        if _SYSLOG.fullmatch(text):
            return f"{self._field} is {quoted(text)}, which {NO_YEAR}"
        return (
            f"{self._field} is {quoted(text)}, which is not clearly a time of the years 1 to 9999; "
            "`time.format` reads other spellings"
        )


def _bare(value: Any) -> str:
    return (to_text(value) or "").strip()


def _as_texts(values: list[Any]) -> list[str]:
    with suppress(TypeError):
        "".join(values)  # the quickest test that all are text
        return values
    return [value if type(value) is str else to_text(value) or "" for value in values]


def _order_of_first(stamps: Stamps, either: Ints) -> Memory:
    """The first date settles the order, so that a stream is never read partly in the wrong one."""
    day_first = stamps.read(day_first=True)[0][either] != UNREAD
    month_first = stamps.read(day_first=False)[0][either] != UNREAD
    for row in (day_first | month_first).nonzero()[0][:1]:
        if day_first[row] and month_first[row]:
            return {"order": _UNTOLD}
        return {"order": DAY_FIRST if day_first[row] else MONTH_FIRST}
    return {}


def _from_day_numbers(texts: list[str]) -> tuple[Ints, Bools]:
    days = to_numbers([text.replace(",", ".") for text in texts]) - _DAY_NUMBER_OF_1970
    # A spreadsheet keeps milliseconds, so anything finer is rounding error.
    times = _from_epochs(np.rint(np.clip(days, -1e9, 1e9) * 86_400_000), EPOCH_UNITS["ms"])
    return times, times != UNREAD


def _by_pattern(texts: list[str], pattern: str) -> tuple[Ints, Bools]:
    import polars as pl

    # polars spells a fraction of a second `%.f`, and takes a bare `%f` for nanoseconds.
    translated = pattern.replace(".%f", "%.f").replace(",%f", "%.f").replace("%z", "%#z")
    column = pl.Series(texts, dtype=pl.String).str.strip_chars()
    if ",%f" in pattern:
        column = column.str.replace(r"(:\d\d),(\d)", "${1}.${2}")
    if re.search("%-?[HIkl]", pattern) and not re.search("%-?[MS]", pattern):
        translated, column = translated + " %M", column + " 00"  # polars takes no hour by itself
    try:
        parsed = column.str.to_datetime(translated, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"`time.format` {pattern!r} cannot be used: {reason}") from None
    times = parsed.to_physical().fill_null(UNREAD).to_numpy(writable=True)
    has_offset = parsed.dtype != pl.Datetime("us") or "%s" in pattern
    return times, (times != UNREAD) & (not has_offset)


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


@kernel
def _out_of_range(times: Ints) -> Ints:
    return np.flatnonzero((times < _YEAR_1) | (times >= _YEAR_10000))
