"""The Mahalanobis distance from a robust fit to a key's recent events.

The fit ignores up to `1 - support` of the window, so a cluster of anomalies cannot pull it over and
hide. It suits correlated features with one mode. A second normal mode stays anomalous for as long
as it is the minority.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.learning_gate import skip_update
from stream_outlier.model.limits import MAX_WINDOW
from stream_outlier.model.state import State
from stream_outlier.options import Tuning
from stream_outlier.scorers.base import WARM_UP, Scored, ScorerOptions
from stream_outlier.scorers.parts.blocks import Blocks
from stream_outlier.scorers.parts.covariance import (
    PRECISION,
    Residuals,
    is_extreme,
    judge,
    new_residuals,
    repair_models,
)
from stream_outlier.scorers.parts.feature_stats import max_frozen_for, read_row, score_resolution
from stream_outlier.scorers.parts.mcd import Trimming, refit, trimming_for
from stream_outlier.scorers.parts.ring_buffer import (
    WindowScorer,
    admit,
    by_key,
    make_ready,
    points_of,
)


class MahalanobisOptions(ScorerOptions):
    """The distance from a robust mean and covariance, which are refitted on a sliding window."""

    gaussian_distance = True

    type: Literal["mahalanobis"] = "mahalanobis"
    window: int = Field(1_000, ge=10, le=MAX_WINDOW)
    """How many of each key's latest events are kept."""
    refit_every: Tuning[int] = Field(250, ge=1)
    """How many learned events pass between two fits."""
    support: Tuning[float] = Field(0.7, ge=0.5, le=1)
    """The share of the window that the fit trusts."""

    def build(self, columns: Sequence[Column]) -> "MahalanobisScorer":
        return MahalanobisScorer(self, columns)


class _Settings(NamedTuple):
    """The options as the kernels take them."""

    window: int
    warm_up: int
    refit_every: int
    trimming: Trimming


class _MahalanobisArrays(NamedTuple):
    """Each key's latest fit: locations, scales, and correlation and precision matrices."""

    keys: Structs
    features: Structs
    models: Floats


class MahalanobisScorer(WindowScorer):
    """A minimum covariance determinant fit for each key, renewed as its window slides."""

    def __init__(self, options: MahalanobisOptions, columns: Sequence[Column]) -> None:
        width = len(columns)
        super().__init__(columns, options.window, max(WARM_UP, 5 * width))
        trimming = trimming_for(float(options.support), width)
        self._settings = _Settings(self.window, self.warm_up, options.refit_every, trimming)
        self.per_key("models", np.float64, 2, self.width, self.width)

    def map_columns(self, state: State, columns: Ints) -> State | None:
        if mapped := super().map_columns(state, columns):
            repair_models(mapped, columns, state["features"].shape[1])
        return mapped

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        return _run, *self.arguments(batch, scored, self._settings, _MahalanobisArrays)


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: _Settings,
    rules: Structs,
    arrays: _MahalanobisArrays,
    blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    width, window = values.shape[1], settings.window
    event, filled, residuals = np.empty(width), np.empty(width), new_residuals(width)
    for slot, own in by_key(slots, rows):
        key, features, model = arrays.keys[slot], arrays.features[slot], arrays.models[slot]
        points = points_of(blocks, slot, width, key.count + learn * len(own), window)
        precision = model[PRECISION]
        for row in own:
            present = read_row(values, row, event)
            if not present:
                continue
            if key.count >= settings.warm_up:
                extreme = is_extreme(
                    judge(event, features, precision, rules, residuals, scored, row), width
                )
                scored.resolutions[row] = key.resolution
                if not learn or skip_update(key, extreme, max_frozen_for(key.count, window)):
                    continue
                if present < width:
                    _draw_blanks(key, features, residuals, filled)
            elif not learn:
                continue
            due = admit(event, filled, key, features, points, settings)
            if due or (key.count % settings.refit_every == 0 and key.count >= settings.warm_up):
                make_ready(features, points, min(key.count, window))
                refit(points, min(key.count, window), features, model, settings.trimming)
                key.resolution = score_resolution(features)


@inlined
def _draw_blanks(key: Struct, features: Structs, residuals: Residuals, filled: Floats) -> None:
    """Predict each blank, and add noise as large as the prediction's error to keep the scale."""
    for column, feature in enumerate(features):
        # Multiples of an irrational number spread evenly, and repeat on any replay.
        evenly = (key.count * math.sqrt(column + math.pi)) % 1.0 * 0.998 + 0.001
        # Tukey's approximation of the normal quantile.
        noise = (
            4.91
            * (evenly**0.14 - (1 - evenly) ** 0.14)
            * math.sqrt(residuals.conditional_variance[column])
        )
        varied = feature.scale > feature.quantum
        sigmas = residuals.sigmas[column] + noise if varied else 0.0
        filled[column] = feature.location + sigmas * feature.scale
