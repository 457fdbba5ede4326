"""Mahalanobis distances, with blanks and explanations, for scorers that keep a covariance.

A model is each feature's location and scale, a correlation matrix and its inverse, the precision.
Everything is in sigmas, so no magnitude can overflow.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean, summing
from stream_outlier.model.state import State
from stream_outlier.scorers.base import Scored
from stream_outlier.scorers.parts.feature_stats import (
    EXPECTED_SIGMAS,
    EXTREME_SIGMAS,
    attribute,
    is_ignored,
    is_known,
    sigmas_of,
)

CORRELATION, PRECISION = 0, 1

# Well above the rounding error of an exactly collinear feature, even at an offset of 1e9.
LEAST_RESIDUAL = 1e-8
# A precision reaches 1 / LEAST_RESIDUAL, and the products must stay finite.
_LARGEST_SIGMAS = 1e140


class Residuals(NamedTuple):
    """One event's deviations from a model. The arrays are reused from row to row."""

    sigmas: Floats
    """The deviation of each feature; for one left out, what the others predict."""
    weighted: Floats
    """The precision times the deviations."""
    conditional_variance: Floats
    """The variance of each prediction, and zero for the features that were used."""
    used: Bools
    unused: Ints
    """Room to list the others."""
    matrix: Floats


@kernel
def new_residuals(features: int) -> Residuals:
    return Residuals(
        np.zeros(features),
        np.zeros(features),
        np.zeros(features),
        np.zeros(features, np.bool_),
        np.zeros(features, np.int64),
        np.zeros((features, features)),
    )


@summing
def whiten(correlation: Floats, features: Structs, least: float, whitener: Floats) -> float:
    """Fill in the inverse Cholesky factor, and return the log determinant.

    The diagonal counts as ones. What the other features leave unexplained of each is kept above
    `least` and above half its step, which regularises collinear data and leaves other data exact.
    """
    size = len(features)
    log_determinant = 0.0
    whitener[:] = 0.0
    for row in range(size):
        whitener[row, row] = residual = 1.0
        for earlier in range(row):
            loading = 0.0
            for column in range(earlier + 1):
                loading += whitener[earlier, column] * correlation[row, column]
            for column in range(earlier + 1):
                whitener[row, column] -= loading * whitener[earlier, column]
            residual -= loading * loading
        feature = features[row]
        step = feature["quantum"] / feature["scale"] if feature["scale"] > 0 else 1.0
        residual = max(residual, step * step / 4, least)
        log_determinant += math.log(residual)
        for column in range(row + 1):
            whitener[row, column] /= math.sqrt(residual)
    return log_determinant


@lean
def invert(model: Floats, features: Structs, least: float, whitener: Floats) -> float:
    """Work out a model's precision from its correlation, and return the log determinant."""
    log_determinant = whiten(model[CORRELATION], features, least, whitener)
    model[PRECISION] = 0.0
    for inner in range(len(features)):
        for row in range(inner + 1):
            weight = whitener[inner, row]
            for column in range(inner + 1):
                model[PRECISION, row, column] += weight * whitener[inner, column]
    return log_determinant


def repair_models(state: State, columns: Ints, stored_width: int) -> None:
    """Finish the models of a dump whose columns were mapped. New columns start uncorrelated."""
    models, new = state["models"], np.flatnonzero(columns < 0)
    models[..., new, new] = 1.0
    # Leaving a column out of a correlation is exact, but leaving it out of a precision is not.
    if len(columns) - len(new) < stored_width:
        whitener = np.empty(models.shape[2:])
        for model, features in zip(models, state["features"], strict=True):
            invert(model, features, LEAST_RESIDUAL, whitener)


@summing
def _weigh(precision: Floats, sigmas: Floats, weighted: Floats) -> float:
    squared = 0.0
    for row in range(len(sigmas)):
        total = 0.0
        for column in range(len(sigmas)):
            total += precision[row, column] * sigmas[column]
        weighted[row] = total
        squared += total * sigmas[row]
    return max(squared, 0.0)


@summing
def _predict_unused(precision: Floats, residuals: Residuals) -> None:
    """Regress the unused features on the others, by inverting their block of the precision."""
    unused, block, count = residuals.unused, residuals.matrix, 0
    for column in range(len(precision)):
        unused[count] = column
        count += not residuals.used[column]
    for row in range(count):
        total = 0.0
        for column in range(len(precision)):
            total += precision[unused[row], column] * residuals.sigmas[column]
        residuals.weighted[row] = total
        for column in range(count):
            block[row, column] = precision[unused[row], unused[column]]
    _invert_in_place(block, count)
    for row in range(count):
        residuals.conditional_variance[unused[row]] = block[row, row]
        for column in range(count):
            residuals.sigmas[unused[row]] -= block[row, column] * residuals.weighted[column]


@inlined
def _invert_in_place(matrix: Floats, size: int) -> None:
    """Gauss and Jordan's elimination, which needs no pivoting in a positive definite matrix."""
    for step in range(size):
        pivot, matrix[step, step] = matrix[step, step], 1.0
        for column in range(size):
            matrix[step, column] /= pivot
        for row in range(size):
            if row != step:
                factor, matrix[row, step] = matrix[row, step], 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[step, column]


@inlined
def _measure_used(
    event: Floats, features: Structs, precision: Floats, residuals: Residuals
) -> float:
    complete = True
    for column in range(len(event)):
        sigmas = sigmas_of(features[column], event[column]) if residuals.used[column] else 0.0
        residuals.sigmas[column] = min(max(sigmas, -_LARGEST_SIGMAS), _LARGEST_SIGMAS)
        residuals.conditional_variance[column] = 0.0
        complete &= residuals.used[column]
    if not complete:
        _predict_unused(precision, residuals)
    return _weigh(precision, residuals.sigmas, residuals.weighted)


@lean
def judge(
    event: Floats,
    features: Structs,
    precision: Floats,
    rules: Structs,
    residuals: Residuals,
    scored: Scored,
    row: int,
) -> float:
    """Score and explain a row. Returns its distance with nothing ignored, as `residuals` has it."""
    ignoring = False
    for column in range(len(event)):
        known = is_known(features[column], event[column])
        ignored = known and is_ignored(features[column], rules[column], event[column])
        residuals.used[column] = known and not ignored
        ignoring |= ignored
    distance = math.sqrt(_measure_used(event, features, precision, residuals))
    scored.scores[row] = distance
    if len(scored.attributions):
        _explain(features, precision, residuals, scored.attributions[row])
    if not ignoring:
        return distance
    for column in range(len(event)):
        residuals.used[column] = is_known(features[column], event[column])
    return math.sqrt(_measure_used(event, features, precision, residuals))


@inlined
def _explain(
    features: Structs, precision: Floats, residuals: Residuals, attributions: Structs
) -> None:
    for column in range(len(features)):
        feature, attribution = features[column], attributions[column]
        sigmas, weighted = residuals.sigmas[column], residuals.weighted[column]
        # These products sum to the squared distance.
        attribute(
            attribution, feature, max(sigmas * weighted, 0.0) if residuals.used[column] else 0.0
        )
        variance = 1 / precision[column, column]
        predicted = feature.location + (sigmas - weighted * variance) * feature.scale
        margin = EXPECTED_SIGMAS * math.sqrt(variance) * feature.scale
        attribution.judged_low, attribution.judged_high = predicted - margin, predicted + margin


@inlined
def radius_for(sigmas: float, features: int) -> float:
    """The distance that is about as rare among these features as so many sigmas are in one."""
    return sigmas - 1 + math.sqrt(features)


@inlined
def is_extreme(distance: float, features: int) -> bool:
    return distance > radius_for(EXTREME_SIGMAS, features)
