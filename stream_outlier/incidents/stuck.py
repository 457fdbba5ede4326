"""Stuck-value detection: a run-length test of each feature against its own earlier runs."""

import math

import numpy as np

from stream_outlier.batch import Floats, Struct, Structs
from stream_outlier.kernels.jit import inlined, lean

REPEATS = np.dtype(
    [
        ("value", "f8"),
        ("lowest", "f8"),
        ("highest", "f8"),
        ("run", "i4"),
        ("longest", "i4"),
        ("changes", "i4"),
        ("repeats", "i4"),
        ("returns_to_lowest", "u1"),
        ("returns_to_highest", "u1"),
        ("frozen", "?"),
    ],
    align=True,
)
"""One feature of one key: its value, how often that has repeated, and the runs before it."""

SHORTEST_JOINT_RUN = 4
_SHORTEST_RUN = 6
_LONG_RUN = 30
_TIMES_LONGEST = 4
_IMPROBABLE = 25.0
"""In nats: one chance in 7e10, if repeats were independent."""
_FEWEST_CHANGES = 50
_HABITUAL_RETURNS = 3
_MEMORY = 8_192
_LONGEST_COUNTED = 1 << 28


@lean
def repeats_all(features: Structs, values: Floats) -> bool:
    """Whether each value is the same as the last, and not because none has ever varied."""
    same = False
    for column, value in enumerate(values):
        if value == value and value != features[column].value:
            return False
        same |= value == value and features[column].changes > 1
    return same


@inlined
def learn_value(feature: Struct, value: float) -> None:
    """Take a feature's next value. A blank changes nothing."""
    if value == feature.value:
        feature.run = min(feature.run + 1, _LONGEST_COUNTED)
    elif value == value:
        if feature.run:
            # A freeze was reported as a fault, so it takes about three to count as usual.
            fault = feature.frozen and feature.value != 0
            usual = feature.longest + max(feature.run // 10, 3) if fault else feature.run
            feature.longest = max(feature.longest, usual)
            feature.repeats += min(feature.run, _LONG_RUN)
            feature.run, feature.frozen = 0, False
        feature.value = value
        if value <= feature.lowest or value >= feature.highest or not feature.changes:
            _reach_end(feature, value)
        feature.changes += 1
        if feature.changes == _MEMORY:
            feature.changes //= 2
            feature.repeats //= 2
            feature.longest -= feature.longest // 4


@inlined
def _reach_end(feature: Struct, value: float) -> None:
    if value < feature.lowest or not feature.changes:
        feature.lowest, feature.returns_to_lowest = value, 0
    elif value == feature.lowest:
        feature.returns_to_lowest = min(feature.returns_to_lowest + 1, _HABITUAL_RETURNS)
    if value > feature.highest or not feature.changes:
        feature.highest, feature.returns_to_highest = value, 0
    elif value == feature.highest:
        feature.returns_to_highest = min(feature.returns_to_highest + 1, _HABITUAL_RETURNS)


@lean
def mark_frozen(features: Structs, first_day: bool) -> bool:
    """Mark the features of a key that are frozen, and say whether any is."""
    surprise, suspects = 0.0, 0
    for column in range(len(features)):
        own = _surprise(features[column])
        surprise, suspects = surprise + own, suspects + (own > 0)
    frozen = False
    for column in range(len(features)):
        feature = features[column]
        if surprise >= _IMPROBABLE and _surprise(feature):
            feature.frozen |= suspects > 1 or feature.run >= _SHORTEST_RUN
        feature.frozen |= _is_long(feature) and not _rests(feature, first_day)
        frozen |= feature.frozen
    return frozen


@inlined
def _is_unprecedented(feature: Struct) -> bool:
    """Runs are not independent, so no run counts unless it is far longer than all before it."""
    enough = feature.run >= max(SHORTEST_JOINT_RUN, _TIMES_LONGEST * feature.longest)
    return bool(enough and feature.changes >= _FEWEST_CHANGES)


@inlined
def _rests(feature: Struct, first_day: bool) -> bool:
    """Whether a feature is saturated, or may be idle for a night that it has yet to show."""
    value = feature.value
    at_floor = value == feature.lowest and feature.returns_to_lowest == _HABITUAL_RETURNS
    at_ceiling = value == feature.highest and feature.returns_to_highest == _HABITUAL_RETURNS
    idle = value == 0 or 0 < value == feature.lowest
    return bool(at_floor or at_ceiling or (idle and first_day))


@inlined
def _is_long(feature: Struct) -> bool:
    varies = feature.changes >= feature.repeats
    return bool(feature.run >= _LONG_RUN and varies and _is_unprecedented(feature))


@inlined
def _surprise(feature: Struct) -> float:
    """The negative log probability of a run, or zero where a feature may rest by nature."""
    if not _is_unprecedented(feature):
        return 0.0
    # Idle, off and saturated are at zero or at an end of the range. A freeze is anywhere.
    if feature.value == 0 or not feature.lowest < feature.value < feature.highest:
        return 0.0
    # One that mostly repeats is judged only if it does so evenly, as a slow exporter does.
    mean_run = feature.repeats / feature.changes
    if mean_run > 1 and feature.longest > 2 * mean_run:
        return 0.0
    return float(feature.run * math.log(1 + feature.changes / (feature.repeats + 1)))
