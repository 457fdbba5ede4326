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
    GROSS_SIGMAS,
    attribute,
    is_ignored,
    is_known,
    patience_of,
    spread_for,
)
from stream_outlier.scorers.parts.ring_buffer import WindowScorer, admit, make_ready, winsorised
from stream_outlier.scorers.parts.search import LARGEST_GAP, Search, gap_of, neighbours_within

# A new scale makes LOF search every neighbourhood again, so small moves are let pass.
_MOVE_WHILE_FILLING = 1.1
_MOVE_WHEN_FULL = 1.25


class NeighbourOptions(ScorerOptions):
    k: int = Field(20, ge=1, le=MAX_NEIGHBOURS)
    """How many neighbours an event is compared with."""
    window: int = Field(1_000, ge=2, le=MAX_WINDOW)
    """How many of each key's latest events are kept."""
    metric: Literal["euclidean", "manhattan"] = "euclidean"
    """How distances are measured."""
    scale: Literal["robust", "none"] = "robust"
    """`robust` divides each feature by its spread, and holds back runs of gross events. `none`
    takes every event as it is."""

    @model_validator(mode="after")
    def _window_holds_the_neighbours(self) -> Self:
        if self.k >= self.window:
            raise invalid_at((("k",), f"k ({self.k}) must be less than window ({self.window})"))
        return self


class Settings(NamedTuple):
    k: int
    window: int
    warm_up: int
    squared: bool
    scaled: bool


class NeighbourScorer(WindowScorer):
    def __init__(self, options: NeighbourOptions, columns: Sequence[Column]) -> None:
        super().__init__(columns, options.window, max(WARM_UP, 2 * options.k))
        squared, scaled = options.metric == "euclidean", options.scale == "robust"
        self.settings = Settings(options.k, self.window, self.warm_up, squared, scaled)

    @abstractmethod
    def score_window(self, slot: int) -> Floats:
        """Each point that a key holds against the others, oldest first."""

    def neighbourhoods(self, state: State, k: int, *older: Floats) -> tuple[Ints, Floats, float]:
        """Each point's neighbours and their distances, from one key's dump; and the data's step."""
        head, features = state["heads"][0], state["features"][0]
        points = np.ascontiguousarray(np.concatenate((*older, state["points"])).T)
        if points.shape[1] <= k:
            raise ValueError(f"{points.shape[1]} points are too few to have {k} neighbours each")
        if head["count"] < self.warm_up:
            rescale(head, features, points, self.settings)
        weights = np.ascontiguousarray(features["weight"])
        points = np.where(np.isnan(points), features["centre"][:, None], points)
        return *neighbours_within(points, weights, k, self.settings.squared), head["resolution"]


@inlined
def aim(event: Floats, features: Structs, rules: Structs, scaled: bool, search: Search) -> bool:
    """Point a search at an event. Returns whether it counts just as the window's points do."""
    whole = True
    for column, value in enumerate(event):
        feature = features[column]
        if not is_known(feature, value) or is_ignored(feature, rules[column], value):
            weight = 0.0
        elif scaled and feature.spread == 0 and value != 0:
            weight = 1 / spread_for(feature, value)
        else:
            weight = feature.weight
        search.probe[column], search.weights[column] = value, weight
        whole &= weight == feature.weight
    return whole


@inlined
def learns(event: Floats, head: Struct, features: Structs, settings: Settings) -> bool:
    if not settings.scaled or head.count < settings.warm_up:
        return True
    strange = False
    for column, value in enumerate(event):
        feature = features[column]
        strange |= feature.ready and abs(value - feature.centre) > GROSS_SIGMAS * feature.spread
    return not skip_update(head, strange, patience_of(head.count, settings.window))


@inlined
def remember(
    event: Floats, donor: int, head: Struct, features: Structs, points: Floats, settings: Settings
) -> bool:
    """Learn an event, with blanks from the point at `donor`. Returns whether the scale changed.

    Borrowing from a neighbour, unlike filling in a mean, keeps the spread and the correlations.
    """
    due = admit(event, points[:, donor], head, features, points, settings)
    return (due or head.count % settings.window == 0) and rescale(head, features, points, settings)


@kernel
def rescale(head: Struct, features: Structs, points: Floats, settings: Settings) -> bool:
    """Measure the window's centres and spreads. Returns whether any weight has changed."""
    held = min(head.count, settings.window)
    make_ready(features, points, held)
    allowed = _MOVE_WHILE_FILLING if head.count <= settings.window else _MOVE_WHEN_FULL
    spreads, moved = np.zeros(len(features)), False
    for column, feature in enumerate(features):
        if feature.ready:
            feature.centre, spread = winsorised(points[column], held)
            # Values borrowed over and over grow alike.
            borrowed = 4 * feature.filled > held
            spread = spreads[column] = max(spread, feature.grain, borrowed * feature.spread)
            moved |= not spread / allowed <= feature.spread <= spread * allowed
            moved |= feature.spread < feature.grain
        feature.filled = 0
    changed, finest = False, np.inf
    for column, feature in enumerate(features):
        if moved:
            feature.spread = spreads[column]
        weight = 1.0 if feature.ready else 0.0
        if settings.scaled:
            weight = 1 / feature.spread if feature.spread > 0 else 0.0
        changed |= weight != feature.weight
        feature.weight = weight
        if feature.grain * weight > 0:
            finest = min(finest, feature.grain * weight)
    head.resolution = finest if math.isfinite(finest) else 1.0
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
        value, weight = search.probe[column], search.weights[column]
        share, low, high = 0.0, np.inf, -np.inf
        for rank in range(found if weight > 0 else 0):
            near = points[column, np.uint64(search.found[rank])]
            share += gap_of((near - value) * weight, settings.squared)
            low, high = min(low, near), max(high, near)
        attribution = attributions[column]
        attribute(attribution, feature, min(share, LARGEST_GAP))
        if low <= high:
            attribution.joint_low, attribution.joint_high = low, high
