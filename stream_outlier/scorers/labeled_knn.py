"""How much more of an event's neighbourhood is known to be anomalous than of the whole.

With n1 anomalous and n0 normal points among the k nearest, and N1 and N0 among all that are held,
the score is ln((N0 n1 + 1e-4) / (N1 n0 + 1e-4)). It finds more of what has been labelled, and
nothing new. An event without a label counts as normal. Anomalous points that leave the window move
to a second one, where normal traffic cannot push them out.

Ide and Sugiyama, "Anomaly Detection and Change Detection", section 4.1.2.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.model.limits import MAX_NEIGHBOURS
from stream_outlier.scorers.base import Scored
from stream_outlier.scorers.parts.blocks import Blocks
from stream_outlier.scorers.parts.feature_stats import read_row
from stream_outlier.scorers.parts.neighbours import (
    NeighbourOptions,
    NeighbourScorer,
    Settings,
    explain,
    remember,
    set_query,
)
from stream_outlier.scorers.parts.ring_buffer import by_key, points_of
from stream_outlier.scorers.parts.search import (
    LARGEST_RDIST,
    Search,
    find_nearest,
    list_flagged,
    measure_rdists,
    new_search,
)

_SMOOTHING = 1e-4


class LabeledKNNOptions(NeighbourOptions):
    """The log odds of an anomaly among the nearest labelled events."""

    supervised = True
    unit_free = False

    type: Literal["labeled_knn"] = "labeled_knn"
    k: int = Field(5, ge=1, le=MAX_NEIGHBOURS)
    """How many neighbours vote."""

    def build(self, columns: Sequence[Column]) -> "LabeledKNNScorer":
        return LabeledKNNScorer(self, columns)


class _LabeledArrays(NamedTuple):
    """What the scorer keeps beside its points and their labels."""

    keys: Structs
    features: Structs
    archived: Ints
    """How many anomalous points each key has ever moved to its second window."""


class LabeledKNNScorer(NeighbourScorer):
    """A k-nearest-neighbour classifier over each key's window and its archive of anomalies."""

    def __init__(self, options: LabeledKNNOptions, columns: Sequence[Column]) -> None:
        super().__init__(options, columns)
        self.per_key("archived", np.int64)
        self._labels = self.ring("labels", lambda: self.arrays["keys"]["count"])
        self._archive = self.ring("archive", lambda: self.arrays["archived"], per_column=1)

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        labels = np.zeros(len(batch)) if batch.labels is None else batch.labels
        return _run, batch.values, batch.slots, labels, scored, self.rules, *self._arguments

    def relabel(self, slot: int, event: Floats, anomalous: bool) -> None:
        _relabel(slot, event, anomalous, *self._arguments)

    def score_window(self, slot: int) -> Floats:
        return self.leave_one_out(slot, [self.settings.k])[1][0]  # type: ignore[no-any-return]

    def leave_one_out(self, slot: int, ks: Sequence[int]) -> tuple[Floats, Floats]:
        """The labels that a key holds, oldest first, and for each k its points' scores."""
        state = self.dump(np.array([slot]))
        labels = np.concatenate((np.ones(len(state["archive"])), state["labels"][:, 0]))
        if len(labels) <= max(ks):
            return labels, np.full((len(ks), len(labels)), np.nan)
        positions, _, _ = self.neighbourhoods(state, max(ks), state["archive"])
        votes = labels[positions].cumsum(axis=1)[:, np.array(ks) - 1].T
        anomalous = labels.sum()
        odds = _odds(
            votes, np.array(ks, float)[:, None] - votes, anomalous, len(labels) - anomalous
        )
        return labels, np.log(odds)

    @property
    def _arguments(self) -> tuple[Settings, _LabeledArrays, Blocks, Blocks, Blocks]:
        return self.settings, self.named(_LabeledArrays), self.blocks, self._labels, self._archive


class _Known(NamedTuple):
    """What one key holds."""

    key: Struct
    features: Structs
    points: Floats
    labels: Floats
    archive: Floats


@kernel
def _odds(near_anomalous: Any, near_normal: Any, anomalous: float, normal: float) -> Any:
    return (normal * near_anomalous + _SMOOTHING) / (anomalous * near_normal + _SMOOTHING)


@kernel
def _run(
    values: Floats,
    slots: Ints,
    given_labels: Floats,
    scored: Scored,
    rules: Structs,
    settings: Settings,
    arrays: _LabeledArrays,
    blocks: Blocks,
    label_blocks: Blocks,
    archive_blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    width, window, archived = values.shape[1], settings.window, arrays.archived
    event = np.empty(width)
    normal, anomalous = new_search(width, window), new_search(width, 2 * window)
    for slot, own in by_key(slots, rows):
        key, features = arrays.keys[slot], arrays.features[slot]
        reached = key.count + learn * len(own)
        points = points_of(blocks, slot, width, reached, window)
        labels = points_of(label_blocks, slot, 1, reached, window)[0]
        for row in own:
            present = read_row(values, row, event)
            if not present:
                continue
            impute_from = 0
            if key.count >= settings.warm_up and (score or present < width):
                archive = points_of(archive_blocks, slot, width, archived[slot], window)
                known = _Known(key, features, points, labels, archive)
                set_query(event, features, rules, settings.scaled, normal)
                set_query(event, features, rules, settings.scaled, anomalous)
                scored.scores[row], normals = _vote(
                    known, archived[slot], settings, normal, anomalous
                )
                impute_from = normal.found[0] if normals else 0
                if len(scored.attributions):
                    explain(features, points, normals, settings, normal, scored.attributions[row])
            if learn:
                position = key.count % window
                if key.count >= window and labels[position]:
                    _archive(points[:, position].copy(), slot, archived, archive_blocks, window)
                labels[position] = given_labels[row] == 1
                remember(event, impute_from, key, features, points, settings)


@lean
def _vote(
    known: _Known, archived: int, settings: Settings, normal: Search, anomalous: Search
) -> tuple[float, int]:
    """The score, and how many normal neighbours `normal` now lists."""
    held, anomalies = min(known.key.count, settings.window), min(archived, settings.window)
    measure_rdists(known.points, held, settings.squared, normal)
    measure_rdists(known.archive, anomalies, settings.squared, anomalous)
    for position in range(anomalies):
        # An example from before a feature turned up cannot be compared.
        rdist = anomalous.rdists[position]
        anomalous.rdists[position] = LARGEST_RDIST if math.isnan(rdist) else rdist
    for position in range(held):
        normal.flags[position] = known.labels[position] != 0
    normals = held - list_flagged(held, normal)
    for index in range(held - normals):
        position = normal.found[index]
        anomalous.rdists[anomalies], normal.rdists[position] = normal.rdists[position], np.inf
        anomalies += 1
    near_normal, near_anomalous = min(settings.k, normals), min(settings.k, anomalies)
    if near_normal:
        find_nearest(held, (known.key.count - 1) % settings.window, near_normal, normal)
    if near_anomalous:
        find_nearest(anomalies, anomalies - 1, near_anomalous, anomalous)
    votes = 0
    while votes < near_anomalous and _outvotes(anomalous, votes, normal, near_normal, settings.k):
        votes += 1
    odds = _odds(float(votes), float(settings.k - votes), float(anomalies), float(normals))
    return math.log(odds), near_normal


@inlined
def _outvotes(anomalous: Search, rank: int, normal: Search, normals: int, k: int) -> bool:
    """Whether this anomalous neighbour is among the k nearest of all. It wins a tie."""
    rival = k - 1 - rank
    return rival >= normals or bool(anomalous.found_rdists[rank] <= normal.found_rdists[rival])


@kernel
def _archive(event: Floats, slot: int, archived: Ints, blocks: Blocks, window: int) -> None:
    archive = points_of(blocks, slot, len(event), archived[slot] + 1, window)
    for column, value in enumerate(event):
        archive[column, archived[slot] % window] = value
    archived[slot] += 1


@kernel
def _relabel(
    slot: int,
    event: Floats,
    anomalous: bool,
    settings: Settings,
    arrays: _LabeledArrays,
    blocks: Blocks,
    label_blocks: Blocks,
    archive_blocks: Blocks,
) -> None:
    count, window = arrays.keys[slot].count, settings.window
    points = points_of(blocks, slot, len(event), count, window)
    labels = points_of(label_blocks, slot, 1, count, window)[0]
    for position in range(min(count, window)):
        same = labels[position] != anomalous
        for column, value in enumerate(event):
            same &= math.isnan(value) or value == points[column, position]
        if same:
            labels[position] = anomalous
            return
    if anomalous:
        filled = event.copy()
        for column, feature in enumerate(arrays.features[slot]):
            if math.isnan(filled[column]):
                filled[column] = feature.location
        _archive(filled, slot, arrays.archived, archive_blocks, window)
