"""What the neighbour scorers share: their options, scaling, blanks and explanations."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from stream_outlier.batch import Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.kernels.learning_gate import skip_update
from stream_outlier.model.limits import MAX_NEIGHBOURS, MAX_WINDOW
from stream_outlier.model.state import State
from stream_outlier.options import invalid_at
from stream_outlier.scorers.base import WARM_UP, ScorerOptions
from stream_outlier.scorers.parts.feature_stats import (
    EXTREME_SIGMAS,
    attribute,
    is_ignored,
    is_known,
    max_frozen_for,
    scale_for,
)
from stream_outlier.scorers.parts.ring_buffer import WindowScorer, admit, make_ready, winsorised
from stream_outlier.scorers.parts.search import LARGEST_RDIST, Search, neighbours_within, rdist_of

# A new scale makes LOF search every neighbourhood again, so small moves are let pass.
_MOVE_WHILE_FILLING = 1.1
_MOVE_WHEN_FULL = 1.25


class NeighbourOptions(ScorerOptions):
    """The options that the neighbour scorers share."""

    k: int = Field(20, ge=1, le=MAX_NEIGHBOURS)
    """How many neighbours an event is compared with."""
    window: int = Field(1_000, ge=2, le=MAX_WINDOW)
    """How many of each key's latest events are kept."""
    metric: Literal["euclidean", "manhattan"] = "euclidean"
    """How distances are measured."""
    scale: Literal["robust", "none"] = "robust"
    """`robust` divides each feature by its spread, and holds back runs of extreme events. `none`
    takes every event as it is."""

    @model_validator(mode="after")
    def _window_holds_the_neighbours(self) -> Self:
        if self.k >= self.window:
            raise invalid_at((("k",), f"k ({self.k}) must be less than window ({self.window})"))
        return self


class Settings(NamedTuple):
    """The options as the kernels take them."""

    k: int
    window: int
    warm_up: int
    squared: bool
    scaled: bool


class NeighbourScorer(WindowScorer):
    """A window scorer that compares each event with its nearest neighbours."""

    def __init__(self, options: NeighbourOptions, columns: Sequence[Column]) -> None:
        super().__init__(columns, options.window, max(WARM_UP, 2 * options.k))
        squared, scaled = options.metric == "euclidean", options.scale == "robust"
        self.settings = Settings(options.k, self.window, self.warm_up, squared, scaled)

    @abstractmethod
    def score_window(self, slot: int) -> Floats:
        """Each point that a key holds against the others, oldest first."""

    def neighbourhoods(self, state: State, k: int, *older: Floats) -> tuple[Ints, Floats, float]:
        """Each point's neighbours and their distances, from one key's dump; and the data's step."""
        key, features = state["keys"][0], state["features"][0]
        points = np.ascontiguousarray(np.concatenate((*older, state["points"])).T)
        if points.shape[1] <= k:
            raise ValueError(f"{points.shape[1]} points are too few to have {k} neighbours each")
        if key["count"] < self.warm_up:
            rescale(key, features, points, self.settings)
        weights = np.ascontiguousarray(features["weight"])
        points = np.where(np.isnan(points), features["location"][:, None], points)
        return *neighbours_within(points, weights, k, self.settings.squared), key["resolution"]


@inlined
def set_query(
    event: Floats, features: Structs, rules: Structs, scaled: bool, search: Search
) -> bool:
    """Make an event the query. Returns whether it is weighted as the window's points are."""
    whole = True
    for column, value in enumerate(event):
        feature = features[column]
        if not is_known(feature, value) or is_ignored(feature, rules[column], value):
            weight = 0.0
        elif scaled and feature.scale == 0 and value != 0:
            weight = 1 / scale_for(feature, value)
        else:
            weight = feature.weight
        search.query[column], search.weights[column] = value, weight
        whole &= weight == feature.weight
    return whole


@inlined
def learns(event: Floats, key: Struct, features: Structs, settings: Settings) -> bool:
    if not settings.scaled or key.count < settings.warm_up:
        return True
    extreme = False
    for column, value in enumerate(event):
        feature = features[column]
        extreme |= feature.ready and abs(value - feature.location) > EXTREME_SIGMAS * feature.scale
    return not skip_update(key, extreme, max_frozen_for(key.count, settings.window))


@inlined
def remember(
    event: Floats,
    impute_from: int,
    key: Struct,
    features: Structs,
    points: Floats,
    settings: Settings,
) -> bool:
    """Add an event to the window. Returns whether the scale changed.

    Its blanks come from the point at `impute_from`. Nearest-neighbour imputation, unlike filling in
    a mean, keeps the variances and the correlations.
    """
    due = admit(event, points[:, impute_from], key, features, points, settings)
    return (due or key.count % settings.window == 0) and rescale(key, features, points, settings)


@kernel
def rescale(key: Struct, features: Structs, points: Floats, settings: Settings) -> bool:
    """Measure the window's locations and scales. Returns whether any weight has changed."""
    held = min(key.count, settings.window)
    make_ready(features, points, held)
    allowed = _MOVE_WHILE_FILLING if key.count <= settings.window else _MOVE_WHEN_FULL
    scales, moved = np.zeros(len(features)), False
    for column, feature in enumerate(features):
        if feature.ready:
            feature.location, scale = winsorised(points[column], held)
            # Values that are imputed over and over grow alike, and must not shrink the scale.
            imputed = 4 * feature.filled > held
            scale = scales[column] = max(scale, feature.quantum, imputed * feature.scale)
            moved |= not scale / allowed <= feature.scale <= scale * allowed
            moved |= feature.scale < feature.quantum
        feature.filled = 0
    changed, finest = False, np.inf
    for column, feature in enumerate(features):
        if moved:
            feature.scale = scales[column]
        weight = 1.0 if feature.ready else 0.0
        if settings.scaled:
            weight = 1 / feature.scale if feature.scale > 0 else 0.0
        changed |= weight != feature.weight
        feature.weight = weight
        if feature.quantum * weight > 0:
            finest = min(finest, feature.quantum * weight)
    key.resolution = finest if math.isfinite(finest) else 1.0
    return changed


@lean
def explain(
    features: Structs,
    points: Floats,
    found: int,
    settings: Settings,
    search: Search,
    attributions: Structs,
) -> None:
    """Share the distance to the neighbours among the features, and say what the neighbours had."""
    for column, feature in enumerate(features):
        value, weight = search.query[column], search.weights[column]
        share, low, high = 0.0, np.inf, -np.inf
        for rank in range(found if weight > 0 else 0):
            near = points[column, np.uint64(search.found[rank])]
            share += rdist_of((near - value) * weight, settings.squared)
            low, high = min(low, near), max(high, near)
        attribution = attributions[column]
        attribute(attribution, feature, min(share, LARGEST_RDIST))
        if low <= high:
            attribution.judged_low, attribution.judged_high = low, high
