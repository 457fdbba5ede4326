"""A sliding window of each key's latest events, for the scorers that keep one.

Points are stored feature by feature, so that one vectorised pass reaches all of them. The window
is a ring: the event numbered n lies at position n modulo its length.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import bound, inlined, kernel, lean, summing
from stream_outlier.kernels.threads import share_keys
from stream_outlier.model.state import State, take_columns
from stream_outlier.scorers.base import Scored
from stream_outlier.scorers.parts.blocks import Blocks, aligned_zeros, extend, new_blocks, release
from stream_outlier.scorers.parts.feature_stats import (
    SCALE_FIELDS,
    VALUES_TO_BE_READY,
    FeatureScorer,
    has_enough_values,
    observe,
)

FEATURE = np.dtype([("weight", "f8"), ("filled", "i8"), *SCALE_FIELDS], align=True)

_VECTOR = 8
_BLOCK_OVERHEAD = 200
_WINSORISED_SHARE = 0.02


class _Ring(NamedTuple):
    """One ring buffer for each key, as `WindowScorer.ring` declares it."""

    blocks: Blocks
    width: int
    counts: Callable[[], Ints]
    per_column: int
    blank: float


class WindowArrays(NamedTuple):
    """What a window scorer keeps beside its points."""

    keys: Structs
    features: Structs


class WindowScorer(FeatureScorer):
    """A scorer with a ring buffer of points for each key. It scores several keys in parallel."""

    def __init__(
        self,
        columns: Sequence[Column],
        window: int,
        warm_up: int,
        per_column: int = 1,
        blank: float = np.nan,
    ) -> None:
        super().__init__(columns, FEATURE, min(warm_up, window))
        self.window = window
        self._rings: dict[str, _Ring] = {}
        self.blocks = self.ring("points", lambda: self.arrays["keys"]["count"], per_column, blank)

    def ring(
        self, name: str, counts: Callable[[], Ints], per_column: int = 0, blank: float = np.nan
    ) -> Blocks:
        """Declare a ring buffer for each key. `counts` tells how many points each was ever given.

        A point has `per_column` numbers for each column or, by default, just one number.
        """
        self._rings[name] = _Ring(
            new_blocks(), per_column * self.width or 1, counts, per_column, blank
        )
        return self._rings[name].blocks

    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        run, *arguments = self.call(batch, scored)
        share_keys(batch.slots, lambda rows: run(*arguments, rows, score, learn))

    def bind(self, batch: Batch, scored: Scored) -> Callable[[bool, bool], None]:
        return bound(*self.call(batch, scored), np.argsort(batch.slots, kind="stable"))

    @abstractmethod
    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        """The kernel and its first arguments. Rows grouped by key, `score` and `learn` follow."""

    def arguments(self, batch: Batch, scored: Scored, settings: Any, names: Any) -> tuple[Any, ...]:
        """The usual arguments for `call`. `names` is the named tuple of the kernel's arrays."""
        arrays = self.named(names)
        return batch.values, batch.slots, scored, settings, self.rules, arrays, self.blocks

    def reserve(self, slots: int) -> None:
        if slots > self.capacity:
            super().reserve(slots)
            for ring in self._rings.values():
                extend(ring.blocks, self.capacity)

    def dump(self, slots: Ints) -> State:
        """Adds each ring as rows: every key's points in turn, oldest first."""
        state = super().dump(slots)
        for name, ring in self._rings.items():
            counts = ring.counts()[slots]
            state[name] = np.empty((np.minimum(counts, self.window).sum(), ring.width))
            _copy_windows(ring.blocks, slots, counts, self.window, state[name], False)
        return state

    def load(self, slots: Ints, state: State) -> None:
        self.drop(slots)
        super().load(slots, state)
        for name, ring in self._rings.items():
            counts, rows = ring.counts()[slots], np.require(state[name], np.float64, ["C", "W"])
            if rows.shape != (np.minimum(counts, self.window).sum(), ring.width):
                raise ValueError("the stored windows do not match their counts")
            _copy_windows(ring.blocks, slots, counts, self.window, rows, True)

    def map_columns(self, state: State, columns: Ints) -> State | None:
        mapped = super().map_columns(state, columns)
        for name, ring in self._rings.items():
            if mapped and ring.per_column:
                rows, stored_width = len(state[name]), state["features"].shape[1]
                points = state[name].reshape(rows, stored_width, ring.per_column)
                points = take_columns(points, columns, [1], ring.blank)
                mapped[name] = points.reshape(rows, ring.width)
        return mapped

    def drop(self, slots: Ints) -> None:
        super().drop(slots)
        for ring in self._rings.values():
            release(ring.blocks, slots)

    def sizes(self, slots: Ints) -> Ints:
        sizes = super().sizes(slots)
        for ring in self._rings.values():
            sizes += _BLOCK_OVERHEAD + 8 * ring.width * rooms_for(ring.counts()[slots], self.window)
        return sizes


@inlined
def _room_for(points: int, window: int) -> int:
    room = _VECTOR
    while room < points:
        room *= 2
    return min(room, -(-window // _VECTOR) * _VECTOR)


@kernel
def rooms_for(counts: Ints, window: int) -> Ints:
    """How many points there is room for, in windows that were given so many."""
    rooms = np.empty_like(counts)
    for index, count in enumerate(counts):
        rooms[index] = _room_for(min(count, window), window)
    return rooms


@kernel
def points_of(blocks: Blocks, slot: int, width: int, wanted: int, window: int) -> Floats:
    """A key's window as a row for each feature, with room for `wanted` points or all of it."""
    block = blocks[slot]
    had = len(block) // width
    if had < min(wanted, window):
        room = _room_for(min(wanted, window), window)
        grown = aligned_zeros(width * room)
        for column in range(width):
            for position in range(had):
                grown[column * room + position] = block[column * had + position]
        block = blocks[slot] = grown
    points: Floats = block.reshape((width, len(block) // width))
    return points


@kernel
def _copy_windows(
    blocks: Blocks, slots: Ints, counts: Ints, window: int, rows: Floats, restore: bool
) -> None:
    row, width = 0, rows.shape[1]
    for index, slot in enumerate(slots):
        count = counts[index]
        points = points_of(blocks, slot, width, count, window)
        for number in range(max(count - window, 0), count):
            position = number % window
            for column in range(width):
                if restore:
                    points[column, position] = rows[row, column]
                else:
                    rows[row, column] = points[column, position]
            row += 1


@kernel
def by_key(slots: Ints, rows: Ints) -> list[tuple[int, Ints]]:
    """Each slot with its own rows, from rows that are grouped by key."""
    groups, start = [], 0
    for end in range(1, len(rows) + 1):
        if end == len(rows) or slots[rows[end]] != slots[rows[start]]:
            groups.append((slots[rows[start]], rows[start:end]))
            start = end
    return groups


@inlined
def admit(
    event: Floats, filled: Floats, key: Struct, features: Structs, points: Floats, settings: Any
) -> bool:
    """Put an event in the window, with `filled` for its blanks.

    Returns whether an early refit is due: at the end of warm-up, as the window doubles, and when
    a feature has become ready, or a quantum that bounds its scale has changed.
    """
    position, warm = key.count % settings.window, key.count >= settings.warm_up
    due = False
    for column, value in enumerate(event):
        feature = features[column]
        if math.isnan(value):
            points[column, position] = filled[column] if feature.ready else np.nan
            feature.filled += 1
            continue
        points[column, position] = value
        quantum = feature.quantum
        if observe(feature, value, warm and feature.ready):
            due |= feature.ready and feature.scale <= max(quantum, feature.quantum)
        due |= not feature.ready and has_enough_values(feature)
    key.count += 1
    if key.count < settings.window and key.count % settings.warm_up == 0:
        doublings = key.count // settings.warm_up
        due |= doublings & (doublings - 1) == 0
    return bool((due and key.count >= settings.warm_up) or key.count == settings.window)


@kernel
def make_ready(features: Structs, points: Floats, held: int) -> None:
    """Start judging the features seen often enough, and give their early blanks real values."""
    for column, feature in enumerate(features):
        needed = min(VALUES_TO_BE_READY, max(held // 2, 1)) + feature.extra_warm_up
        if feature.ready or feature.seen < needed:
            continue
        real, count = np.empty(held), 0
        for position in range(held):
            real[count] = points[column, position]
            count += not math.isnan(real[count])
        feature.ready = count > 0
        for position in range(held if count else 0):
            if math.isnan(points[column, position]):
                points[column, position] = real[position % count]


@lean
def _winsor_limit(values: Floats, held: int, sign: float, heap: Floats) -> float:
    """The smallest of the few largest values or, with a negative sign, the mirror of that."""
    heap[:] = -np.inf
    # A stride keeps a trend, where every value is a new extreme, from being the worst case.
    for lane in range(_VECTOR):
        for position in range(lane, held, _VECTOR):
            value = sign * values[position]
            if value > heap[0]:
                _replace_least(heap, value)
    return float(sign * heap[0])


@inlined
def _replace_least(heap: Floats, value: float) -> None:
    parent, child = 0, 1
    while child < len(heap):
        child += child + 1 < len(heap) and heap[child + 1] < heap[child]
        if heap[child] >= value:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = value


@kernel
def winsorised(values: Floats, held: int) -> tuple[float, float]:
    """The mean and deviation once the few most extreme values on each side are pulled in."""
    heap = np.empty(min(int(_WINSORISED_SHARE * held) + 3, (held + 3) // 4))
    low, high = _winsor_limit(values, held, -1.0, heap), _winsor_limit(values, held, 1.0, heap)
    if low == high:
        return low, 0.0
    return _moments_between(values, held, low, high)


@summing
def _moments_between(values: Floats, held: int, low: float, high: float) -> tuple[float, float]:
    total = squares = 0.0
    for position in range(held):
        share = (min(max(values[position], low), high) - low) / (high - low)
        total += share
        squares += share * share
    mean = total / held
    return low + mean * (high - low), math.sqrt(max(squares / held - mean**2, 0.0)) * (high - low)
