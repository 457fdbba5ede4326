"""The local outlier factor: how much sparser an event's surroundings are than its neighbours'.

About 1 is ordinary. It finds strays from a dense mode even when other modes are loose. It is the
slowest scorer, and is at its worst on data with many near-copies.

Breunig, Kriegel, Ng and Sander, "LOF: identifying density-based local outliers", SIGMOD 2000.
Unlike the paper this takes exactly k neighbours, with ties going to the newer point.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.scorers.base import Scored
from stream_outlier.scorers.parts.blocks import Blocks, extend, fetch, new_blocks, release
from stream_outlier.scorers.parts.feature_stats import read_row
from stream_outlier.scorers.parts.knn_graph import (
    Neighbourhoods,
    age_of,
    first_length,
    forget,
    neighbourhoods_of,
    refresh,
    search_afresh,
    start_list,
    update_reverse_neighbours,
    words_per_point,
)
from stream_outlier.scorers.parts.neighbours import (
    NeighbourOptions,
    NeighbourScorer,
    Settings,
    explain,
    learns,
    remember,
    set_query,
)
from stream_outlier.scorers.parts.ring_buffer import WindowArrays, by_key, points_of, rooms_for
from stream_outlier.scorers.parts.search import (
    Search,
    distance_of,
    find_nearest,
    measure_rdists,
    new_search,
)

# Points closer than this share of the data's smallest step are copies, but for rounding.
_COPY = 1e-6
_LARGEST_FACTOR = 1e300
_POINTS_WORTH_A_ROW = 150


class LOFOptions(NeighbourOptions):
    """The local outlier factor in a sliding window."""

    type: Literal["lof"] = "lof"

    def build(self, columns: Sequence[Column]) -> "LOFScorer":
        return LOFScorer(self, columns)


class LOFScorer(NeighbourScorer):
    """Incremental LOF, over a k-nearest-neighbour graph that slides with the window."""

    def __init__(self, options: LOFOptions, columns: Sequence[Column]) -> None:
        super().__init__(options, columns)
        self._lists = new_blocks()

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        return _run, *self.arguments(batch, scored, self.settings, WindowArrays), self._lists

    def score_window(self, slot: int) -> Floats:
        positions, distances, step = self.neighbourhoods(
            self.dump(np.array([slot])), self.settings.k
        )
        k_distances = np.where(distances[:, -1] > _COPY * step, distances[:, -1], step)
        reach: Floats = np.maximum(k_distances[positions], distances).mean(axis=1)
        return reach * (1 / reach[positions]).mean(axis=1)  # type: ignore[no-any-return]

    def reserve(self, slots: int) -> None:
        super().reserve(slots)
        extend(self._lists, self.capacity)

    def drop(self, slots: Ints) -> None:
        super().drop(slots)
        release(self._lists, slots)

    def sizes(self, slots: Ints) -> Ints:
        rooms = rooms_for(self.arrays["keys"]["count"][slots], self.window)
        lists = 8 * words_per_point(self.settings.k) * rooms
        return super().sizes(slots) + lists * ~self.warming(slots)


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: Settings,
    rules: Structs,
    arrays: WindowArrays,
    blocks: Blocks,
    list_blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    width, window = values.shape[1], settings.window
    event, search, aside = np.empty(width), new_search(width, window), new_search(width, window)
    for slot, own in by_key(slots, rows):
        key, features = arrays.keys[slot], arrays.features[slot]
        reached = key.count + learn * len(own)
        points = points_of(blocks, slot, width, reached, window)
        room = points.shape[1] if reached >= settings.warm_up else 0
        lists = neighbourhoods_of(list_blocks, slot, room, settings.k)
        # After other keys' turns the lists have left the cache, and stream back faster than by use.
        if room < len(own) * _POINTS_WORTH_A_ROW and len(own) < len(rows):
            fetch(list_blocks[slot], aside.query)
        for row in own:
            if not read_row(values, row, event):
                continue
            count = key.count
            if count < settings.warm_up:
                if learn:
                    remember(event, 0, key, features, points, settings)
                continue
            held = min(count, window)
            size = min(first_length(settings.k), held)
            whole = set_query(event, features, rules, settings.scaled, search)
            measure_rdists(points, held, settings.squared, search)
            find_nearest(held, (count - 1) % window, size, search)
            if score:
                reach, density = _densities(key, features, points, lists, settings, search, aside)
                scored.scores[row] = min(reach * density, _LARGEST_FACTOR)
                scored.resolutions[row] = key.resolution * density
                if len(scored.attributions):
                    explain(
                        features, points, settings.k, settings, search, scored.attributions[row]
                    )
            if not (learn and learns(event, key, features, settings)):
                continue
            if remember(event, search.found[0], key, features, points, settings):
                forget(lists)
                continue
            if whole:
                start_list(lists, count % window, size, count, settings, search)
            else:
                search_afresh(lists, count % window, count + 1, settings, features, points, search)
            update_reverse_neighbours(lists, count % window, count + 1, settings, search)


@lean
def _densities(
    key: Struct,
    features: Structs,
    points: Floats,
    lists: Neighbourhoods,
    settings: Settings,
    search: Search,
    aside: Search,
) -> tuple[float, float]:
    """The event's mean reach to the neighbours that `search` found, and their mean density."""
    k, count, window, step = settings.k, key.count, settings.window, key.resolution
    following = (count - 1) % window + 1
    own_reach = density = 0.0
    for rank in range(k):
        near = search.found[rank]
        if count >= lists.good_until[near] and not refresh(lists, near, count, settings):
            search_afresh(lists, near, count, settings, features, points, aside)
        distance = distance_of(search.found_rdists[rank], settings.squared)
        own_reach += _reach(lists.k_distances[near], distance, step)
        reach = 0.0
        for next_rank in range(k):
            far = following - age_of(lists.numbers[near, next_rank], count)
            far += window if far < 0 else 0
            if count >= lists.good_until[np.uint64(far)] and not refresh(
                lists, far, count, settings
            ):
                search_afresh(lists, far, count, settings, features, points, aside)
            reach += _reach(
                lists.k_distances[np.uint64(far)], lists.distances[near, next_rank], step
            )
        density += 1 / reach
    return own_reach / k, density


@inlined
def _reach(k_distance: float, distance: float, step: float) -> float:
    # Among copies the density would be infinite, so they count as one step apart.
    return max(k_distance if k_distance > _COPY * step else step, distance)
