"""How rare a category is: "one in N", which is scored as the logarithm of N.

With `by`, an owner's own history counts as it is, and everybody's counts as one more event. So a
country that is new for a card is the rarer, the longer the card's history and the fewer go there.
"""

import math
from typing import Literal

import numpy as np

from stream_outlier.batch import Floats, Ints, Records
from stream_outlier.features.identities import mix
from stream_outlier.features.transforms.base import Rows, Setting, Transform, Transformed
from stream_outlier.features.transforms.history import (
    ENTRY,
    POOLED_ENTRIES,
    Pooling,
    PoolingOptions,
    claim,
    find,
)
from stream_outlier.jit import inlined, kernel

_MEMORY = 10_000
"""After so many of its owner's events, an event's weight has fallen by a factor of e."""
_CATEGORIES_OF_A_KEY = 256
_CATEGORIES_WITHOUT_KEYS = 16_384
_UNKNOWN = 0.5
_STEP = math.log(2) / 2


class RarityOptions(PoolingOptions):
    """How rare the field's text is, as "one in so many events"."""

    reads = "category"

    type: Literal["rarity"] = "rarity"

    def meaning(self, setting: Setting) -> object:
        return [self.definition(), setting.keyed]

    def build(self, setting: Setting) -> Transform:
        if self.by:
            return RarityBy(self.by)
        return Rarity(_CATEGORIES_OF_A_KEY if setting.keyed else _CATEGORIES_WITHOUT_KEYS)


class Rarity(Transform):
    def __init__(self, categories: int) -> None:
        super().__init__()
        self.per_key("seen", np.int64)
        self.per_key("tables", ENTRY, categories)

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        return Transformed(_by_key(values, rows.slots, learn, *self.arrays.values()), _one_in)


class RarityBy(Pooling):
    def __init__(self, by: str) -> None:
        super().__init__(POOLED_ENTRIES)
        self._by = by

    def apply(self, values: Floats, rows: Rows, learn: bool) -> Transformed:
        owners = rows.owners[self._by]
        return Transformed(_by_owner(values, owners, learn, self.table, self.clock), _one_in)


def _one_in(levels: Floats, at: slice) -> Floats:
    return np.exp(levels)


@kernel
def _by_key(categories: Floats, slots: Ints, learn: bool, seen: Ints, tables: Records) -> Floats:
    surprises = np.full(len(slots), np.nan)
    for row, slot in enumerate(slots):
        if not math.isnan(categories[row]):
            events = seen[slot]
            seen[slot] += learn
            share = _share(tables[slot], int(categories[row]), events, _UNKNOWN, learn * seen[slot])
            surprises[row] = _surprise(share)
    return surprises


@kernel
def _by_owner(
    categories: Floats, owners: Floats, learn: bool, table: Records, clock: Ints
) -> Floats:
    surprises = np.full(len(owners), np.nan)
    for row in range(len(owners)):
        if math.isnan(categories[row]) or math.isnan(owners[row]):
            continue
        category, owner = int(categories[row]), mix(int(owners[row]), -1)
        now = clock[0] + 1 if learn else 0
        overall = _share(table, category, clock[0], _UNKNOWN, now)
        place = claim(table, owner, now) if learn else find(table, owner)
        events = table[place].last if place >= 0 else 0
        if learn:
            table[place].last += 1
            clock[0] = now
        share = _share(table, mix(owner, category), events, overall, now)
        surprises[row] = _surprise(share)
    return surprises


@inlined
def _surprise(share: float) -> float:
    """In steps, or the drift in the shares of common categories would pass for news."""
    return _STEP * math.floor(0.5 - math.log(min(share, 1.0)) / _STEP)


@inlined
def _share(table: Records, name: int, events: int, prior: float, now: int) -> float:
    """A category's share of its owner's events so far. It is then counted, unless `now` is zero."""
    place = claim(table, name, now) if now else find(table, name)
    weight = 0.0
    # An entry from later than its owner's count has outlived an owner that was forgotten.
    if place >= 0 and table[place].last <= events:
        weight = table[place].weight * math.exp((table[place].last - events) / _MEMORY)
    if now:
        table[place].weight, table[place].last = weight + 1, events + 1
    return (weight + prior) / (1 - _MEMORY * math.expm1(-events / _MEMORY))
