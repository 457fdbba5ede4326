"""Peaks over threshold: a high quantile from a stream's largest scores, anomalies among them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_outlier.kernels.jit import inlined, lean

Top = NDArray[np.float32]
"""The largest scores, in falling order."""

# A gap splits anomalies from the tail if it is this many times what the scores below it suggest...
_TELLING_GAP = 6.0
# ...and this ratio at least, since any gap is telling among ties.
_LEAST_RATIO = 1.3
_LEAST_LOG_SCALE = 0.08
_LEAST_BELOW_GAP = 12

_USUAL_SHAPE = 0.12
_WORTH_OF_USUAL_SHAPE = 40.0
_HEAVIEST_EARLY_SHAPE = 0.25
# Among fewer scores, a very heavy tail is more often an early fault than the nature of the data.
_ENOUGH_TO_BE_HEAVY = 500
_HEAVY_SHAPE = 0.5


@inlined
def insert(top: Top, size: int, score: Any) -> int:
    """Put a score in its place if it is among the largest. Returns the new size."""
    place = size
    while place and top[place - 1] < score:
        if place < len(top):
            top[place] = top[place - 1]
        place -= 1
    if place < len(top):
        top[place] = score
    return min(size + 1, len(top))


@lean
def count_outliers(top: Top, size: int, in_tail: int, resolution: float) -> int:
    """How many of the largest scores stand apart from the tail that the others form.

    In a power-law tail, the heaviest that normal data has, the gap below the score of rank r is
    exponential once it is taken in logs and multiplied by r. A cluster of anomalies leaves a gap
    that is the more telling the more of them there are.
    """
    for rank in range(min(size - _LEAST_BELOW_GAP, in_tail), 0, -1):
        above, below = float(top[rank - 1]), top[rank] + 2 * resolution
        if below <= 0 or above < _LEAST_RATIO * below:
            continue
        last = min(rank + in_tail, size) - 1
        lowest, spacings = max(top[last] + 2 * resolution, 1e-9 * below), 0.0
        for index in range(rank, last):
            spacings += math.log(max(top[index] + 2 * resolution, lowest) / lowest)
        scale = max(spacings / (last - rank), _LEAST_LOG_SCALE)
        if rank * math.log(above / below) > (_TELLING_GAP + rank) * scale:
            return rank
    return 0


@lean
def extrapolate(top: Top, expected: float, count: int) -> tuple[float, float]:
    """The level that `expected` of `count` scores exceed, when that is fewer than one.

    It fits a generalised Pareto tail above the last of `top`, by probability-weighted moments.
    Also returns how far out that level is, in units of an exponential tail.
    """
    size = len(top) - 1
    mean = weighted = 0.0
    for rank in range(size):
        # The largest counts as the second, in case it is an anomaly that has no company yet.
        excess = float(top[max(rank, 1)]) - top[size]
        mean += excess / size
        weighted += excess * (rank + 0.35) / size**2
    # Allows for the scale's own error, which matters when there are few scores.
    reach: float = size * (((size + 1) / expected) ** (1 / size) - 1)
    if mean <= 2 * weighted:
        return top[size] + mean * reach, reach
    shape = 2 - mean / (mean - 2 * weighted)
    if shape > _HEAVY_SHAPE and count >= _ENOUGH_TO_BE_HEAVY and top[size] > 0:
        # Moments understate such a tail, and Hill's estimate of its power does not.
        power = 0.0
        for rank in range(size):
            power += math.log(top[max(rank, 1)] / top[size]) / size
        return top[size] * math.exp(min(power, 1.0) * reach), reach
    shape = (size * shape + _WORTH_OF_USUAL_SHAPE * _USUAL_SHAPE) / (size + _WORTH_OF_USUAL_SHAPE)
    shape = min(
        max(shape, 1e-3), _HEAVY_SHAPE if count >= _ENOUGH_TO_BE_HEAVY else _HEAVIEST_EARLY_SHAPE
    )
    return top[size] + mean * (1 - shape) * math.expm1(shape * reach) / shape, reach


@inlined
def interpolate(top: Top, expected: float) -> float:
    """The level that `expected` of a stream's scores exceed, when that is one or more."""
    rank = min(int(expected), len(top) - 1)
    part = min(expected - rank, 1.0)
    return float(top[rank - 1]) + part * (float(top[rank]) - float(top[rank - 1]))
