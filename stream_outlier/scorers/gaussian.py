"""The distance from a running mean, in sigmas.

It is the fastest scorer and the smallest, and the right first choice for readings that gather
round one level. With a full covariance it also sees features that stop moving together. It does
not suit data with several separate modes: the gap between them looks normal.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import bound, inlined, kernel, lean
from stream_outlier.model.state import State
from stream_outlier.options import Tuning
from stream_outlier.scorers.base import WARM_UP, Scored, ScorerOptions
from stream_outlier.scorers.parts.covariance import (
    CORRELATION,
    LEAST_RESIDUAL,
    PRECISION,
    Residuals,
    invert,
    is_extreme,
    judge,
    new_residuals,
    radius_for,
    repair_models,
    whiten,
)
from stream_outlier.scorers.parts.feature_stats import (
    EXTREME_SIGMAS,
    FeatureScorer,
    attribute,
    is_ignored,
    is_known,
    read_row,
    score_resolution,
    sigmas_of,
)
from stream_outlier.scorers.parts.moments import (
    FEATURE,
    FIRST_ROWS,
    FIRST_ROWS_REACH,
    Settings,
    absorb,
    clipped_sigmas,
    early_rows,
    learns,
    log_normaliser,
    move,
)

_REFRESH_EVERY = 16
_LARGEST_UPDATE = 1e6
_FARTHEST_PREDICTION = 1e3
_MANY_KEYS = 10_000


class GaussianOptions(ScorerOptions):
    """The distance from a running mean, in sigmas."""

    gaussian_distance = True

    type: Literal["gaussian"] = "gaussian"
    covariance: Literal["diagonal", "full"] = "diagonal"
    """`full` also learns how the features move together."""
    half_life: Tuning[float | None] = Field(1_000, ge=2)
    """After so many events, what was learned counts half. `null` never forgets."""
    clip: Tuning[float | None] = Field(4, gt=1)
    """An event is learned as at most so many sigmas out, and runs of extreme ones are held back.
    `null` learns every event as it is."""

    def build(self, columns: Sequence[Column]) -> "GaussianScorer":
        return GaussianScorer(self, columns)


class _DiagonalArrays(NamedTuple):
    """Each key's moments, and the first rows that it gathers before it learns them."""

    keys: Structs
    features: Structs
    first: Floats


class _FullArrays(NamedTuple):
    """The diagonal model's arrays, and each key's correlation and precision matrices."""

    keys: Structs
    features: Structs
    first: Floats
    models: Floats


class GaussianScorer(FeatureScorer):
    """An exponentially weighted mean and variance, or covariance, for each key."""

    def __init__(self, options: GaussianOptions, columns: Sequence[Column]) -> None:
        self._full = options.covariance == "full"
        warm_up = max(WARM_UP, 3 * len(columns)) if self._full else WARM_UP
        super().__init__(columns, FEATURE, warm_up)
        width = self.width
        self._rows_since_check = 0
        half_life = float(options.half_life or math.inf)
        self._settings = Settings(
            warm_up=warm_up,
            half_life=half_life,
            least_weight=1 - 0.5 ** (1 / half_life),
            clip=float(options.clip or math.inf),
        )
        self.per_key("first", np.float64, FIRST_ROWS if options.clip else 1, width, blank=np.nan)
        if self._full:
            self.per_key("models", np.float64, 2, width, width)

    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        run, *arguments = self._call(batch, scored)
        run(*arguments, score, learn)
        self._rows_since_check += len(batch)
        if self._rows_since_check > self.capacity > _MANY_KEYS:
            self._rows_since_check, counts = 0, self.arrays["keys"]["count"]
            # The first rows are nearly half of a key's state, and of no use once they are learned.
            if not ((counts > 0) & (counts < FIRST_ROWS)).any():
                self.clear("first")

    def bind(self, batch: Batch, scored: Scored) -> Callable[[bool, bool], None]:
        return bound(*self._call(batch, scored))

    def _call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        run = _run_full if self._full else _run_diagonal
        arrays = self.named(_FullArrays) if self._full else self.named(_DiagonalArrays)
        return run, batch.values, batch.slots, scored, self._settings, self.rules, arrays

    def map_columns(self, state: State, columns: Ints) -> State | None:
        mapped = super().map_columns(state, columns)
        if mapped and self._full:
            repair_models(mapped, columns, state["features"].shape[1])
        return mapped

    def load(self, slots: Ints, state: State) -> None:
        rows = self.arrays["first"].shape[1]
        if state["first"].shape[1] == rows:
            super().load(slots, state)
        else:
            # `clip` was switched on or off, so the keys that still gather first rows start again.
            super().load(slots, state | {"first": np.zeros((len(slots), rows, self.width))})
            self.drop(slots[state["keys"]["count"] < FIRST_ROWS])

    def peak_log_density(self, slot: int) -> float:
        """The log density at a key's mean. At a score s it is lower by half of s squared."""
        features = self.arrays["features"][slot]
        if not self._full:
            return log_normaliser(features)
        correlation = self.arrays["models"][slot, CORRELATION]
        volume = whiten(correlation, features, LEAST_RESIDUAL, np.empty_like(correlation))
        return log_normaliser(features) - volume / 2


@kernel
def _run_diagonal(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: Settings,
    rules: Structs,
    arrays: _DiagonalArrays,
    score: bool,
    learn: bool,
) -> None:
    keys, features, first = arrays
    event = np.empty(values.shape[1])
    for row, slot in enumerate(slots):
        if not read_row(values, row, event):
            continue
        key = keys[slot]
        if key.count >= settings.warm_up:
            extreme = _judge_diagonal(event, features[slot], rules, scored, row)
            scored.resolutions[row] = key.resolution
            if learn and learns(key, extreme, settings):
                _learn_diagonal(event, key, features[slot], settings)
        elif learn:
            for early in early_rows(first[slot], key, event, FIRST_ROWS_REACH):
                _learn_diagonal(early, key, features[slot], settings)


@inlined
def _judge_diagonal(
    event: Floats, features: Structs, rules: Structs, scored: Scored, row: int
) -> bool:
    """Score and explain a row, and say whether any of its features is extreme."""
    total = largest = 0.0
    for column, value in enumerate(event):
        feature = features[column]
        share = sigmas_of(feature, value) ** 2 if is_known(feature, value) else 0.0
        largest = max(largest, share)
        if is_ignored(feature, rules[column], value):
            share = 0.0
        total += share
        if len(scored.attributions):
            attribute(scored.attributions[row, column], feature, share)
    scored.scores[row] = math.sqrt(total)
    return largest > EXTREME_SIGMAS**2


@inlined
def _learn_diagonal(event: Floats, key: Struct, features: Structs, settings: Settings) -> None:
    warm = key.count >= settings.warm_up
    key.count += 1
    stale = not warm or key.count % _REFRESH_EVERY == 0
    for column, value in enumerate(event):
        if not math.isnan(value):
            feature = features[column]
            sigmas = clipped_sigmas(feature, value, warm, settings.clip)
            stale |= absorb(feature, value, sigmas, warm, settings)
    if stale:
        key.resolution = score_resolution(features)


@kernel
def _run_full(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: Settings,
    rules: Structs,
    arrays: _FullArrays,
    score: bool,
    learn: bool,
) -> None:
    keys, features, first, models = arrays
    width = values.shape[1]
    event, residuals = np.empty(width), new_residuals(width)
    radius = radius_for(settings.clip, width)
    for row, slot in enumerate(slots):
        if not read_row(values, row, event):
            continue
        key, stats, model = keys[slot], features[slot], models[slot]
        if key.count >= settings.warm_up:
            distance = judge(event, stats, model[PRECISION], rules, residuals, scored, row)
            scored.resolutions[row] = key.resolution
            if learn and learns(key, is_extreme(distance, width), settings):
                # Shrinking the whole deviation, unlike clipping each feature, keeps correlations.
                shrink = min(1.0, radius / distance)
                _learn_full(event, key, stats, model, residuals, shrink, settings)
        elif learn:
            for early in early_rows(first[slot], key, event, FIRST_ROWS_REACH):
                _learn_full(early, key, stats, model, residuals, 1.0, settings)


@lean
def _learn_full(
    event: Floats,
    key: Struct,
    features: Structs,
    model: Floats,
    residuals: Residuals,
    shrink: float,
    settings: Settings,
) -> None:
    warm = key.count >= settings.warm_up
    key.count += 1
    stale = not warm or key.count % max(_REFRESH_EVERY, len(event)) == 0
    for column, value in enumerate(event):
        feature = features[column]
        if warm and feature.ready:
            residuals.sigmas[column] *= shrink
            residuals.weighted[column] *= shrink
        elif math.isnan(value):
            residuals.sigmas[column] = 0.0
            residuals.conditional_variance[column] = model[CORRELATION, column, column]
        else:
            residuals.sigmas[column] = clipped_sigmas(feature, value, warm, settings.clip)
            residuals.conditional_variance[column] = 0.0
            stale = True
        if not math.isnan(value):
            stale |= absorb(feature, value, residuals.sigmas[column], warm, settings)
        elif warm and feature.ready and feature.deviation > 0:
            # The prediction stands in, so that features that move together keep doing so.
            feature.seen += 1
            if abs(residuals.sigmas[column]) > _FARTHEST_PREDICTION:
                # It follows from an unclipped glitch, and could overflow this feature too.
                residuals.sigmas[column], stale = 0.0, True
            conditional_variance = (
                residuals.conditional_variance[column] * (feature.deviation / feature.scale) ** 2
            )
            move(feature, feature.scale, residuals.sigmas[column], conditional_variance, settings)
            stale |= len(event) <= _REFRESH_EVERY
    weight = max(1 / key.count, settings.least_weight)
    stale |= not _update_model(model, features, residuals, weight)
    if stale and key.count >= settings.warm_up:
        invert(model, features, LEAST_RESIDUAL, residuals.matrix)
        key.resolution = score_resolution(features)


@inlined
def _update_model(model: Floats, features: Structs, residuals: Residuals, weight: float) -> bool:
    """Add an event to the correlation and, by Sherman and Morrison, to the precision.

    Returns False if it was so far out that rounding has spoilt the precision.
    """
    sigmas, weighted = residuals.sigmas, residuals.weighted
    # Each feature's scale has moved, and `rescale` carries its row and column over.
    rescale, unscale = residuals.matrix[0], residuals.conditional_variance
    squared = 0.0
    for column, feature in enumerate(features):
        model[CORRELATION, column, column] += weight * residuals.conditional_variance[column]
        variance = model[CORRELATION, column, column] + weight * sigmas[column] ** 2
        varied = variance > 0 and feature.deviation > 0
        wanted = feature.deviation / feature.scale
        rescale[column] = wanted / math.sqrt(variance) if varied else 1.0
        unscale[column] = 1 / rescale[column]
        squared += sigmas[column] * weighted[column]
    damping = weight / (1 + weight * squared)
    for row in range(len(features)):
        gain, loss = weight * sigmas[row], damping * weighted[row]
        for column in range(len(features)):
            correlation = model[CORRELATION, row, column] + gain * sigmas[column]
            model[CORRELATION, row, column] = correlation * rescale[row] * rescale[column]
            precision = model[PRECISION, row, column] - loss * weighted[column]
            model[PRECISION, row, column] = precision * unscale[row] * unscale[column]
    return bool(abs(weight * squared) < _LARGEST_UPDATE)
