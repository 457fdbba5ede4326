"""The views of one feature: what each makes of a value, and how far that is beyond its limit."""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Struct
from stream_outlier.kernels.jit import inlined
from stream_outlier.scorers.auto.clock import Moment
from stream_outlier.scorers.auto.constants import Constants
from stream_outlier.scorers.auto.layout import DRIFT, MISSING, RHYTHM, SHIFT
from stream_outlier.scorers.auto.pattern import Season

CLIP = 3.0
"""Levels follow a value by at most so many times the noise."""
NEWS = 8
"""For how many events a slow view goes on scoring the fault that it has found."""

_ERROR_CAP = 2.0
_LEVEL_FLOOR, _LEVEL_CAP = 0.3, 5.0
_LEAST_SLOW_STEPS = 0.5
_LARGEST_RATIO = 1e100


class Channel(NamedTuple):
    """One feature of one key. Without a full model, `full` is false and its parts are unused."""

    model: Struct
    track: Struct
    full_model: Struct
    full_track: Struct
    full: bool
    rule: Struct


class Context(NamedTuple):
    """What all the features of a row share."""

    moment: Moment
    strictness: float
    """The factor on every limit, from `sensitivity` and from the number of features."""
    learn: bool
    spare: Floats


class Reading(NamedTuple):
    """A value, set against the pattern."""

    value: float
    previous: float
    level: float
    """The value less the pattern."""
    season: Season
    quantum: float
    """The smallest difference that means anything, which is never zero."""


@inlined
def clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inlined
def outside(value: float, low: float, high: float) -> float:
    """The signed distance of a value from a range."""
    return value - min(max(value, low), high)


@inlined
def jump_of(track: Struct, level: float) -> float:
    """The departure from the recent level or, in a fault, from the one before it if nearer."""
    jump, back = level - track.recent, level - track.fault.before
    return float(back if track.fault.side and abs(back) < abs(jump) else jump)


@inlined
def without_echo(error: float, jump: float, noise: float) -> float:
    """A forecast error, capped: after a spike it is the forecast that is off, and not the value."""
    return clipped(error, _ERROR_CAP * max(abs(jump), 2 * noise))


@inlined
def surprise_of(
    channel: Channel, reading: Reading, jump: float, error: float, constants: Constants
) -> float:
    """The sudden view: the geometric mean of three departures, signed as the jump is.

    They are from the forecast, the recent level and the long-run level. Each alone is often large
    for an innocent reason, such as a noisy hour, a steep morning or a busy week.
    """
    model, track = channel.model, channel.track
    track.error += (abs(error) - track.error) / constants.error_span
    track.jump += (jump - track.jump) / constants.jump_span
    if abs(track.jump) > _ERROR_CAP * abs(jump):
        track.jump = jump
    size = abs(track.jump)
    if not size:
        return 0.0
    far = max(abs(reading.value - model.location), abs(reading.level - model.location))
    far = min(far, size + _LEVEL_CAP * model.scale) + _LEVEL_FLOOR * model.scale
    product = min(track.error / size, _ERROR_CAP) * min(far / size, _LARGEST_RATIO)
    return float(track.jump * np.cbrt(product))


@inlined
def departure_in(view: int, channel: Channel, reading: Reading) -> float:
    """What a slow view averages."""
    model, season = channel.model, reading.season
    if view == RHYTHM:
        return float(change_size(model, reading) - model.activity)
    if view != MISSING:
        return outside(reading.value - model.location, season.low, season.high)
    if math.isnan(season.due):
        return 0.0
    seen = channel.full_track
    return -outside(usual_in(view, channel, reading), seen.seen_low, seen.seen_high)


@inlined
def usual_in(view: int, channel: Channel, reading: Reading) -> float:
    """What a slow view measures its departure from."""
    if view == MISSING:
        return float(channel.track.recent + reading.season.due)
    model = channel.model
    return float(model.activity if view == RHYTHM else model.location + reading.season.offset)


@inlined
def change_size(model: Struct, reading: Reading) -> float:
    """The size of the change from the last value, clipped for learning."""
    return float(min(abs(reading.value - reading.previous), 4 * max(model.step, reading.quantum)))


@inlined
def span_of(view: int, constants: Constants) -> float:
    return (
        constants.shift_span if view == SHIFT else 1.0 if view == MISSING else constants.drift_span
    )


@inlined
def follow_slowly(view: int, channel: Channel, reading: Reading, constants: Constants) -> float:
    """Move a slow view on, and return it. Clipping keeps a spike out of the levels."""
    departure, slow = departure_in(view, channel, reading), channel.track.slow
    if view == MISSING:
        return departure
    if view != RHYTHM:
        reach = CLIP * max(channel.model.noise, reading.quantum)
        departure = slow[SHIFT] + clipped(departure - slow[SHIFT], reach)
    slow[view] += (departure - slow[view]) / span_of(view, constants)
    return float(slow[view])


@inlined
def slow_floor(view: int, model: Struct, quantum: float, constants: Constants) -> float:
    """The least reach of a slow view: what noise leaves in its average, or half a step."""
    return float(
        max(model.noise / math.sqrt(span_of(view, constants)), _LEAST_SLOW_STEPS * quantum)
    )


@inlined
def slow_limit(view: int, model: Struct, quantum: float, constants: Constants) -> float:
    """Where a slow view's score is 1. It is infinite until the view has shown how far it gets."""
    if model.seen < 3 * span_of(view, constants):
        return np.inf
    bar = (
        constants.shift_bar
        if view == SHIFT
        else constants.drift_bar
        if view == DRIFT
        else constants.rhythm_bar
        if view == RHYTHM
        else constants.missing_bar
    )
    reach = model.slow_reach[view] * (1 + constants.slow_youth / max(model.slow_blocks, 1))
    return float(bar * max(reach, slow_floor(view, model, quantum, constants)))
