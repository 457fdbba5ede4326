"""An exponentially weighted mean and deviation, by Welford's update with Huber's clipping."""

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
    has_enough_values,
    max_frozen_for,
    observe,
    scale_for,
    sigmas_of,
)

FEATURE = np.dtype([("deviation", "f8"), *SCALE_FIELDS], align=True)

FIRST_ROWS = 8
"""A key's first rows are buffered, until there are so many that a glitch stands out."""

FIRST_ROWS_REACH = 10.0


class Settings(NamedTuple):
    """The options as the kernels take them."""

    warm_up: int
    half_life: float
    least_weight: float
    clip: float


@inlined
def learns(key: Struct, extreme: bool, settings: Settings) -> bool:
    """Whether the learning gate lets this event through."""
    if math.isinf(settings.clip):
        return True
    max_frozen = max_frozen_for(key.count, min(settings.half_life, LONGEST_MEMORY))
    return not skip_update(key, extreme, max_frozen)


@inlined
def clipped_sigmas(feature: Struct, value: float, warm: bool, clip: float) -> float:
    """A value's deviation in sigmas, clipped for learning. A young estimate clips less."""
    if feature.seen == 0:
        feature.location = value
    sigmas = sigmas_of(feature, value)
    if not (warm and feature.ready):
        clip = 2 * clip if feature.ready and feature.deviation > 0 else np.inf
    return min(max(sigmas, -clip), clip)


@inlined
def absorb(feature: Struct, value: float, sigmas: float, warm: bool, settings: Settings) -> bool:
    """Learn a value as if it lay so many sigmas out. Returns whether the quantum has changed."""
    scale = scale_for(feature, value)
    requantised = observe(feature, value, warm and feature.ready)
    move(feature, scale, sigmas, 0.0, settings)
    feature.ready = has_enough_values(feature)
    return requantised


@inlined
def move(
    feature: Struct, scale: float, sigmas: float, conditional_variance: float, settings: Settings
) -> None:
    """Welford's update, in sigmas. An imputed value comes with its `conditional_variance`."""
    # The conditions only spare two divisions.
    weight = settings.least_weight if feature.seen * settings.least_weight > 1 else 1 / feature.seen
    before = 1.0 if feature.deviation == scale else feature.deviation / scale
    variance = (1 - weight) * (
        before * before + weight * sigmas * sigmas
    ) + weight * conditional_variance
    feature.location += weight * sigmas * scale
    feature.deviation = scale * math.sqrt(variance)
    feature.scale = max(feature.deviation, feature.quantum)


@kernel
def early_rows(first: Floats, key: Struct, event: Floats, ranges: float) -> Floats:
    """The rows to learn in warm-up: none while the first are buffered, then those, then each."""
    if key.count >= len(first):
        return event.reshape((1, len(event)))
    for column, value in enumerate(event):
        first[key.count, column] = value
    key.count += 1
    if key.count < len(first):
        return first[:0]
    _winsorise(first, ranges)
    key.count = 0
    return first


@kernel
def _winsorise(first: Floats, ranges: float) -> None:
    """Clip each column to so many interquartile ranges beyond its quartiles."""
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
    """The log density at the location, for independent features."""
    scales = features["scale"][features["scale"] > 0]
    return float(-np.log(scales * math.sqrt(2 * math.pi)).sum())
