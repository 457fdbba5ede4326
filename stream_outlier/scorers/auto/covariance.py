"""An exponentially weighted covariance of residuals, clipped and ridged, and distances under it.

Features are related in groups of
neighbours in the config, so that time and memory grow only linearly with their number.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Ints, Structs
from stream_outlier.kernels.jit import inlined, summing

GROUP = 64

FIT = np.dtype([("rows", "i8"), ("usual_distance", "f8")])

_RIDGE = 0.01
_CLIP = 8.0
_DISTANCE_MEMORY = 200
_ROWS_TO_FIT = 16
_LARGEST_RESIDUAL = 1e100


class Covariance(NamedTuple):
    """One key's covariance. A row holds a feature's entries with the earlier ones of its group."""

    fit: Structs
    """One FIT."""
    units: Floats
    """What each feature's residuals are divided by, which keeps the diagonal near 1."""
    matrix: Floats
    factor: Floats
    """Cholesky's, with the reciprocals of its diagonal."""


@inlined
def is_fitted(covariance: Covariance) -> bool:
    return bool(covariance.fit[0].rows >= _ROWS_TO_FIT)


@summing
def distance_of(
    covariance: Covariance, residuals: Floats, steps: Floats, whitened: Floats
) -> float:
    """The distance of a row. `residuals` are converted, in place, to the covariance's units."""
    _, units, _, factor = covariance
    total = 0.0
    for column in range(len(residuals)):
        units[column] = units[column] or steps[column]
        residual = residuals[column] / units[column] if units[column] else 0.0
        residual = residuals[column] = min(max(residual, -_LARGEST_RESIDUAL), _LARGEST_RESIDUAL)
        place = column % GROUP
        row, earlier = factor[column], whitened[column - place :]
        for other in range(place):
            residual -= row[other] * earlier[other]
        whitened[column] = residual * row[place]
        total += whitened[column] ** 2
    return math.sqrt(total)


@summing
def weigh(covariance: Covariance, whitened: Floats) -> None:
    """Turn the whitened residuals into the precision matrix times the residuals, in place."""
    for column in range(len(whitened) - 1, -1, -1):
        place = column % GROUP
        row, earlier = covariance.factor[column], whitened[column - place :]
        whitened[column] *= row[place]
        for other in range(place):
            earlier[other] -= row[other] * whitened[column]


@summing
def precision_of(covariance: Covariance, column: int, spare: Floats) -> float:
    """A diagonal entry of the precision matrix: one over the variance given the other features."""
    place, total = column % GROUP, 0.0
    for later in range(place, min(GROUP, len(covariance.units) - column + place)):
        row, entry = covariance.factor[column - place + later], 1.0 * (later == place)
        for other in range(place, later):
            entry -= row[other] * spare[other]
        spare[later] = entry * row[later]
        total += spare[later] ** 2
    return total


@summing
def learn_residuals(
    covariance: Covariance,
    residuals: Floats,
    distance: float,
    quanta: Floats,
    memory: float,
) -> None:
    """Learn the residuals that `distance_of` has converted, and refit now and then."""
    fit, shrink = covariance.fit[0], 1.0
    if is_fitted(covariance):
        reach = _CLIP * max(fit.usual_distance, math.sqrt(len(residuals)) / 4)
        shrink = min(reach / distance, 1.0) if distance else 1.0
        fitted = min(fit.rows - _ROWS_TO_FIT + 1, _DISTANCE_MEMORY)
        fit.usual_distance += (shrink * distance - fit.usual_distance) / fitted
    fit.rows += 1
    weight = 1 / min(fit.rows, memory)
    for column in range(len(residuals)):
        place, residual = column % GROUP, residuals[column] * shrink
        if not is_fitted(covariance):
            residual = residuals[column] = min(max(residual, -_CLIP), _CLIP)
        row, earlier = covariance.matrix[column], residuals[column - place :]
        for other in range(place + 1):
            row[other] += (residual * shrink * earlier[other] - row[other]) * weight
    if fit.rows % (8 if fit.rows < 256 else 64) == 0:
        _refit(covariance, quanta, min(len(residuals), GROUP) / fit.rows / 2)


@summing
def _refit(covariance: Covariance, quanta: Floats, youth: float) -> None:
    _, units, matrix, factor = covariance
    for column in range(len(units)):
        place = column % GROUP
        first, row = column - place, matrix[column]
        # A unit of one deviation, but at least half the smallest step, makes this a correlation.
        unit = min(max(units[column] * math.sqrt(row[place]), quanta[column] / 2), 1e300)
        rescale = units[column] / unit if unit else 0.0
        units[column] = unit
        for other in range(place + 1):
            row[other] *= rescale
        for later in range(column, min(first + GROUP, len(units))):
            matrix[later, place] *= rescale
        rounding = (quanta[column] / 2 / unit) ** 2 if unit else 1.0
        own = factor[column]
        for other in range(place + 1):
            entry, theirs = row[other], factor[first + other]
            for earlier in range(other):
                entry -= own[earlier] * theirs[earlier]
            if other < place:
                own[other] = entry * theirs[other]
            else:
                own[place] = 1 / np.sqrt(max(entry, 0.0) + _RIDGE + youth + rounding)


def reordered(matrices: Floats, factors: Floats, order: Ints) -> tuple[Floats, Floats]:
    """Stacks of one group's covariances and their factors, for its features in another order."""
    diagonal = np.eye(len(order), dtype=bool)
    fitted = factors[..., :1, :1] > 0
    lower = np.where(fitted, factors, diagonal)
    lower[..., diagonal] = 1 / lower[..., diagonal]
    whole = matrices + np.tril(matrices, -1).mT
    lower = np.linalg.cholesky((lower @ lower.mT).take(order, -1).take(order, -2))
    lower[..., diagonal] = 1 / lower[..., diagonal]
    return np.tril(whole.take(order, -1).take(order, -2)), lower * fitted
