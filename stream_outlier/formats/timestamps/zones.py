"""Turns the readings of a local clock into instants, across changes of daylight-saving time."""

import functools
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from stream_outlier.batch import DAY, HOUR, SECOND, Ints
from stream_outlier.formats.base import DecoderState
from stream_outlier.model.records import CALENDAR

_DISORDER = 600 * SECOND
"""A clock that steps back by less than this shows rows out of order, not a repeated hour."""
_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_TICK = timedelta(microseconds=1)
_FIRST, _LAST = CALENDAR
_CHANGING = DAY
"""In place of the offset of a day on which it changes."""


def to_instants(readings: Ints, zone: ZoneInfo, memory: DecoderState) -> Ints:
    """The hour that autumn repeats is read in order. One that spring skips is read as unchanged."""
    first, last = readings.item(readings.argmin()) // DAY, readings.item(readings.argmax()) // DAY
    if first == last and (offset := _steady_offset(zone, first)) != _CHANGING:
        return readings - offset
    days, places = np.unique(readings // DAY, return_inverse=True)
    offsets = np.array([_steady_offset(zone, day) for day in days.tolist()], np.int64)[places]
    instants: Ints = readings - offsets
    changing = (offsets == _CHANGING).nonzero()[0]
    instants[changing] = [_follow(each, zone, memory) for each in readings[changing].tolist()]
    return instants


def _offset(zone: ZoneInfo, reading: int, fold: int) -> int:
    clock = _EPOCH + _TICK * min(max(reading, _FIRST), _LAST)
    return (zone.utcoffset(clock.replace(fold=fold)) or timedelta()) // _TICK


@functools.lru_cache(maxsize=4_096)
def _steady_offset(zone: ZoneInfo, day: int) -> int:
    before = _offset(zone, day * DAY - 2 * HOUR, 0)
    return before if before == _offset(zone, (day + 1) * DAY + 2 * HOUR, 1) else _CHANGING


@functools.lru_cache(maxsize=4_096)
def _both_offsets(zone: ZoneInfo, minute: int) -> tuple[int, int]:
    return _offset(zone, minute * 60 * SECOND, 0), _offset(zone, minute * 60 * SECOND, 1)


def _follow(reading: int, zone: ZoneInfo, memory: DecoderState) -> int:
    """The instant of a reading on a day of change, given the rows before it."""
    first, second = _both_offsets(zone, reading // (60 * SECOND))
    instant, later = reading - first, reading - second
    # The last instant and the distinct one before it, each with its number of rows.
    last, repeats, before, usual = memory.get("clock") or (_FIRST, 0, _FIRST, 0)
    if later > instant:
        stepped_back = instant + _DISORDER < last <= later + HOUR
        # Hourly rows never step back: the stamp just comes more often than the one before it did.
        came_again = last == instant and last - before == later - instant and repeats >= usual
        if stepped_back or came_again:
            instant = later
    same = instant == last
    memory["clock"] = [last, repeats + 1, before, usual] if same else [instant, 1, last, repeats]
    return instant
