"""Turns local times into instants, across changes of daylight-saving time."""

import functools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import astuple

from stream_outlier.batch import DAY, HOUR, SECOND, Ints
from stream_outlier.formats.timestamps.state import LocalClock, TimeState
from stream_outlier.model.records import CALENDAR

_DISORDER = 600 * SECOND
"""A clock that steps back by less than this shows rows out of order, not a repeated hour."""
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_TICK = timedelta(microseconds=1)
_FIRST, _LAST = CALENDAR
_CHANGING = DAY
"""In place of the offset of a day on which it changes."""


def to_instants(times: Ints, zone: ZoneInfo, state: TimeState) -> Ints:
    """Local times as instants.

    The hour that autumn repeats is read in order. One that spring skips is read as unchanged.
    """
    first, last = times.item(times.argmin()) // DAY, times.item(times.argmax()) // DAY
    if first == last and (offset := _steady_offset(zone, first)) != _CHANGING:
        return times - offset
    days, places = np.unique(times // DAY, return_inverse=True)
    offsets = np.array([_steady_offset(zone, day) for day in days.tolist()], np.int64)[places]
    instants: Ints = times - offsets
    changing = (offsets == _CHANGING).nonzero()[0]
    instants[changing] = [_follow(each, zone, state) for each in times[changing].tolist()]
    return instants


def _offset(zone: ZoneInfo, local: int, fold: int) -> int:
    clock = _EPOCH + _TICK * min(max(local, _FIRST), _LAST)
    return (zone.utcoffset(clock.replace(fold=fold)) or timedelta()) // _TICK


@functools.lru_cache(maxsize=4_096)
def _steady_offset(zone: ZoneInfo, day: int) -> int:
    before = _offset(zone, day * DAY - 2 * HOUR, 0)
    return before if before == _offset(zone, (day + 1) * DAY + 2 * HOUR, 1) else _CHANGING


@functools.lru_cache(maxsize=4_096)
def _both_offsets(zone: ZoneInfo, minute: int) -> tuple[int, int]:
    return _offset(zone, minute * 60 * SECOND, 0), _offset(zone, minute * 60 * SECOND, 1)


def _follow(local: int, zone: ZoneInfo, state: TimeState) -> int:
    """The instant of a local time on a day of change, given the rows before it."""
    first, second = _both_offsets(zone, local // (60 * SECOND))
    instant, later = local - first, local - second
    last, repeats, before, usual = astuple(state.get("clock") or LocalClock(_FIRST, 0, _FIRST, 0))
    if later > instant:
        stepped_back = instant + _DISORDER < last <= later + HOUR
        # Hourly rows never step back: the stamp just comes more often than the one before it did.
        came_again = last == instant and last - before == later - instant and repeats >= usual
        if stepped_back or came_again:
            instant = later
    if instant == last:
        state["clock"] = LocalClock(last, repeats + 1, before, usual)
    else:
        state["clock"] = LocalClock(instant, 1, last, repeats)
    return instant
