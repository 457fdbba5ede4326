"""The minimum covariance determinant: the mean and covariance of a window's tightest majority.

Rousseeuw and Van Driessen, "A fast algorithm for the minimum covariance determinant estimator",
Technometrics 1999. Where they take hundreds of random starts, this takes two: the previous fit,
and the points nearest the median.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Structs
from stream_outlier.kernels.jit import kernel, lean, summing
from stream_outlier.kernels.quickselect import kth_smallest
from stream_outlier.scorers.parts.blocks import aligned_zeros
from stream_outlier.scorers.parts.covariance import (
    CORRELATION,
    LEAST_RESIDUAL,
    invert,
    whiten,
)
from stream_outlier.scorers.parts.feature_stats import sigmas_of
from stream_outlier.scorers.parts.matmul import BLOCK, TILE, squared_lengths, sum_products
from stream_outlier.scorers.parts.ring_buffer import winsorised

_MOST_STEPS = 20
_TRIAL_STEPS = 2
_REWEIGHTINGS = 2
_SAMPLE_FOR_MEDIAN = 63
_LARGEST_SIGMAS = 1e100
_KEPT_WHEN_REWEIGHTING = 0.975


class Trimming(NamedTuple):
    """The share of points that a fit keeps, with its consistency corrections."""

    support: float
    support_correction: float
    """Restores the covariance of Gaussian data that was cut to its tightest `support`."""
    reweighting_limit: float
    """The squared distance within which points are taken back."""
    reweighting_correction: float


def trimming_for(support: float, features: int) -> Trimming:
    from scipy.special import chdtr, chdtri

    def limit(share: float) -> float:
        return float(chdtri(features, 1 - share))

    def correction(share: float) -> float:
        return share / float(chdtr(features + 2, limit(share)))

    kept = _KEPT_WHEN_REWEIGHTING
    return Trimming(support, correction(support), limit(kept), correction(kept))


class _Window(NamedTuple):
    """The points in rough sigmas from their median, and room to work on them."""

    points: Floats
    """With rows of zeros to make whole blocks."""
    held: int
    rough: Structs
    """Each feature with the location and scale that `points` is measured in."""
    distances: Floats
    projected: Floats
    moved: Ints
    spare: Floats
    whitener: Floats
    vector: Floats


class _Subset(NamedTuple):
    """Some of the points, their sums, and the fit that follows from those."""

    members: Bools
    size: Ints
    """The number of members, in an array so that it can change."""
    sums: Floats
    products: Floats
    """Of each two features, summed."""
    features: Structs
    """Each feature with its location, scale and quantum in rough sigmas."""
    correlation: Floats


@kernel
def refit(points: Floats, held: int, features: Structs, model: Floats, trimming: Trimming) -> None:
    """Replace the locations and scales in `features`, and the matrices of `model`."""
    width = len(features)
    window = _standardise(points, held, features)
    size = min(math.ceil(trimming.support * held), held)
    best, volume = _concentrate_from_median(window, size), np.inf
    if model[CORRELATION, 0, 0] > 0:
        volume = _concentrate(window, best, size, _TRIAL_STEPS)
        previous = _subset_like(window, features, model)
        if _concentrate(window, previous, size, _TRIAL_STEPS + 1) <= volume:
            best = previous
    _concentrate(window, best, size, _MOST_STEPS)
    correction = trimming.support_correction
    for _ in range(_REWEIGHTINGS):
        _measure(window, best)
        limit = trimming.reweighting_limit * correction * _small_sample_factor(best)
        _select(window, best, max(limit, kth_smallest(window.distances, held, 1, window.spare)))
        correction = trimming.reweighting_correction
    widening = math.sqrt(correction * _small_sample_factor(best))
    for column, feature in enumerate(features):
        fitted, rough = best.features[column], window.rough[column]
        feature.location = rough.location + fitted.location * rough.scale
        feature.scale = fitted.scale * rough.scale * widening
        if fitted.scale <= fitted.quantum or not feature.ready:
            # Constant in the majority alone, it would make all its other values extreme.
            scale = winsorised(points[column], held)[1] if feature.ready else 0.0
            feature.scale = max(scale, feature.quantum)
        for other in range(width):
            model[CORRELATION, column, other] = best.correlation[column, other]
    invert(model, features, _least_residual(best), window.whitener)


@kernel
def _standardise(points: Floats, held: int, features: Structs) -> _Window:
    width, room = points.shape
    padded = -(-width // BLOCK) * BLOCK
    window = _Window(
        aligned_zeros(padded * room).reshape((padded, room)),
        held,
        features.copy(),
        aligned_zeros(room),
        aligned_zeros(BLOCK * TILE),
        np.empty(held + 1, np.int64),
        np.empty((2, held + 1)),
        np.empty((padded, padded)),
        np.zeros(padded),
    )
    sample, size = window.distances, min(held, _SAMPLE_FOR_MEDIAN)
    for column, rough in enumerate(window.rough):
        if not rough.ready:
            continue
        for index in range(size):
            sample[index] = points[column, index * held // size]
        rough.location = kth_smallest(sample, size, size // 2, window.spare)
        for index in range(size):
            sample[index] = abs(sample[index] - rough.location)
        scale = kth_smallest(sample, size, size * 3 // 5, window.spare)
        rough.scale = max(scale or winsorised(points[column], held)[1], rough.quantum)
        location, per_scale = rough.location, 1 / rough.scale if rough.scale > 0 else 0.0
        for position in range(held):
            sigmas = (points[column, position] - location) * per_scale
            window.points[column, position] = min(max(sigmas, -_LARGEST_SIGMAS), _LARGEST_SIGMAS)
    return window


@kernel
def _concentrate_from_median(window: _Window, size: int) -> _Subset:
    subset = _empty_subset(window)
    _concentrate(window, subset, size, 1)
    return subset


@kernel
def _empty_subset(window: _Window) -> _Subset:
    """No members yet, and the fit of independent features round the median."""
    width = len(window.rough)
    features = window.rough.copy()
    for feature in features:
        feature.quantum = feature.quantum / feature.scale if feature.scale > 0 else 1.0
        feature.location, feature.scale = 0.0, 1.0
    members, products = np.zeros(window.held, np.bool_), np.zeros(window.whitener.shape)
    size, sums = np.zeros(1, np.int64), np.zeros(width)
    return _Subset(members, size, sums, products, features, np.zeros((width, width)))


@kernel
def _subset_like(window: _Window, features: Structs, model: Floats) -> _Subset:
    subset = _empty_subset(window)
    for column, fitted in enumerate(subset.features):
        feature, rough = features[column], window.rough[column]
        if feature.scale > 0 and rough.scale > 0:
            fitted.location = min(max(sigmas_of(rough, feature.location), -1e9), 1e9)
            fitted.scale = max(min(feature.scale / rough.scale, 1e9), fitted.quantum, 1e-9)
        for other in range(len(features)):
            subset.correlation[column, other] = model[CORRELATION, column, other]
    return subset


@lean
def _concentrate(window: _Window, subset: _Subset, size: int, steps: int) -> float:
    """Keep the points closest to the fit and fit again. Returns the log determinant."""
    for _ in range(steps):
        _measure(window, subset)
        limit = kth_smallest(window.distances, window.held, size - 1, window.spare)
        # The last few swaps move the fit by less than its own error.
        if _select(window, subset, limit) <= window.held // 200:
            break
    volume = whiten(subset.correlation, subset.features, _least_residual(subset), window.whitener)
    for feature in subset.features:
        volume += 2 * math.log(feature.scale)
    return volume


@lean
def _measure(window: _Window, subset: _Subset) -> None:
    """Every point's squared distance under a subset's fit."""
    whitener, offsets = window.whitener, window.vector
    whiten(subset.correlation, subset.features, _least_residual(subset), whitener)
    for row in range(len(subset.features)):
        offset = 0.0
        for column in range(row + 1):
            whitener[row, column] /= subset.features[column].scale
            offset += whitener[row, column] * subset.features[column].location
        offsets[row] = offset
    squared_lengths(
        whitener, offsets, window.points, window.held, window.projected, window.distances
    )


@lean
def _select(window: _Window, subset: _Subset, limit: float) -> int:
    """Make the subset the points within a squared distance, and fit it. Returns how many moved."""
    moves = np.uint64(0)
    for position in range(window.held):
        member = window.distances[position] <= limit
        window.moved[moves] = position
        moves += np.uint64(member != subset.members[position])
        subset.members[position] = member
    moved = int(np.int64(moves))
    if moved > window.held // 12 or not _adjust_sums(window, subset, moved):
        _sum_afresh(window, subset)
    _fit(subset)
    return moved


@lean
def _adjust_sums(window: _Window, subset: _Subset, moved: int) -> bool:
    """Add and take away the points that moved, unless one is so far out as to swamp the rest."""
    point = window.vector
    for position in window.moved[:moved]:
        sign = 1 if subset.members[position] else -1
        subset.size[0] += sign
        for row in range(len(subset.sums)):
            point[row] = window.points[row, position]
            value = sign * point[row]
            if abs(value) > 100:
                return False
            subset.sums[row] += value
            for column in range(row + 1):
                subset.products[row, column] += value * point[column]
    return True


@summing
def _sum_afresh(window: _Window, subset: _Subset) -> None:
    subset.size[0] = subset.members.sum()
    for row in range(len(subset.sums)):
        total = 0.0
        for position in range(window.held):
            total += window.points[row, position] * subset.members[position]
        subset.sums[row] = total
    sum_products(window.points, subset.members, subset.products)


@lean
def _fit(subset: _Subset) -> None:
    count, products = subset.size[0], subset.products
    for row, feature in enumerate(subset.features):
        feature.location = subset.sums[row] / count
        variance = products[row, row] / count - feature.location**2
        feature.scale = max(math.sqrt(max(variance, 0.0)), feature.quantum, 1e-50)
        subset.correlation[row, row] = 1.0
        for column in range(row):
            other = subset.features[column]
            covariance = products[row, column] / count - feature.location * other.location
            correlation = min(max(covariance / (feature.scale * other.scale), -1.0), 1.0)
            subset.correlation[row, column] = subset.correlation[column, row] = correlation


@lean
def _least_residual(subset: _Subset) -> float:
    """With few points for each feature, features would seem to predict one another by chance."""
    return max(float(1 - subset.size[0] / (3 * len(subset.features))) / 2, LEAST_RESIDUAL)


@lean
def _small_sample_factor(subset: _Subset) -> float:
    """New points lie farther from a fit, on average, than the points that made it."""
    width, count = len(subset.features), subset.size[0]
    return float((count + 1) / max(count - width - 2, count / 4))
