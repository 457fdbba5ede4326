"""A running mean and deviation for each feature, which forget and resist glitches."""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.learning_gate import skip_update
from stream_outlier.kernels.quickselect import kth_smallest
from stream_outlier.scorers.parts.feature_stats import (
    LONGEST_MEMORY,
    SCALE_FIELDS,
    VALUES_TO_BE_READY,
    observe,
    patience_of,
    sigmas_of,
    spread_for,
)

FEATURE = np.dtype([("deviation", "f8"), *SCALE_FIELDS], align=True)

FIRST_ROWS = 8
"""Kept aside until there are enough to tell a glitch among them."""

FIRST_ROWS_REACH = 10.0


class Settings(NamedTuple):
    warm_up: int
    half_life: float
    least_weight: float
    clip: float


@inlined
def learns(head: Struct, strange: bool, settings: Settings) -> bool:
    if math.isinf(settings.clip):
        return True
    patience = patience_of(head.count, min(settings.half_life, LONGEST_MEMORY))
    return not skip_update(head, strange, patience)


@inlined
def clipped_sigmas(feature: Struct, value: float, warm: bool, clip: float) -> float:
    """How far a value may pull its feature. A young estimate is given more room."""
    if feature.seen == 0:
        feature.centre = value
    sigmas = sigmas_of(feature, value)
    if not (warm and feature.ready):
        clip = 2 * clip if feature.ready and feature.deviation > 0 else np.inf
    return min(max(sigmas, -clip), clip)


@inlined
def absorb(feature: Struct, value: float, sigmas: float, warm: bool, settings: Settings) -> bool:
    """Learn a value as if it lay so many sigmas out. Returns whether the grain has changed."""
    spread = spread_for(feature, value)
    regrained = observe(feature, value, warm and feature.ready)
    move(feature, spread, sigmas, 0.0, settings)
    feature.ready = feature.seen >= VALUES_TO_BE_READY
    return regrained


@inlined
def move(feature: Struct, spread: float, sigmas: float, doubt: float, settings: Settings) -> None:
    """Welford's update, in spreads. `doubt` is the variance of a value that was only predicted."""
    # The conditions only spare two divisions.
    weight = settings.least_weight if feature.seen * settings.least_weight > 1 else 1 / feature.seen
    before = 1.0 if feature.deviation == spread else feature.deviation / spread
    variance = (1 - weight) * (before * before + weight * sigmas * sigmas) + weight * doubt
    feature.centre += weight * sigmas * spread
    feature.deviation = spread * math.sqrt(variance)
    feature.spread = max(feature.deviation, feature.grain)


@kernel
def early_rows(first: Floats, head: Struct, event: Floats, ranges: float) -> Floats:
    """What to learn in warm-up: nothing while the first rows gather, then those, then the event."""
    if head.count >= len(first):
        return event.reshape((1, len(event)))
    for column, value in enumerate(event):
        first[head.count, column] = value
    head.count += 1
    if head.count < len(first):
        return first[:0]
    _tame(first, ranges)
    head.count = 0
    return first


@kernel
def _tame(first: Floats, ranges: float) -> None:
    """Pull values in to so many times their column's middle range."""
    values, spare = np.empty(len(first)), np.empty((2, len(first)))
    for column in range(first.shape[1]):
        count, step = 0, np.inf
        for row in range(len(first)):
            if not math.isnan(first[row, column]):
                values[count] = first[row, column]
                if count and values[count] != values[count - 1]:
                    step = min(step, abs(values[count] - values[count - 1]))
                count += 1
        if count < 4:
            continue
        low = kth_smallest(values, count, count // 4, spare)
        high = kth_smallest(values, count, count - 1 - count // 4, spare)
        reach = ranges * max(high - low, step)
        for row in range(len(first)):
            if not math.isnan(first[row, column]):
                first[row, column] = min(max(first[row, column], low - reach), high + reach)


def log_normaliser(features: Structs) -> float:
    """The log density at the centre, for independent features."""
    spreads = features["spread"][features["spread"] > 0]
    return float(-np.log(spreads * math.sqrt(2 * math.pi)).sum())
