"""What a cell keeps of each feature's values, and the aggregate that it makes of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Structs
from stream_outlier.features.options import FeatureOptions
from stream_outlier.kernels.hashing import mix
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.page_pool import page_to_write, return_page
from stream_outlier.kernels.quickselect import kth_smallest

_SUM, _MEAN, _MIN, _MAX, _QUANTILE = range(5)
_KINDS = {
    "count": _SUM,
    "sum": _SUM,
    "share": _MEAN,
    "mean": _MEAN,
    "min": _MIN,
    "max": _MAX,
    "quantile": _QUANTILE,
}

SAMPLE_SIZE, PAGE_SIZE = 1_024, 64
SAMPLE_PAGES = SAMPLE_SIZE // PAGE_SIZE
TALLY = np.dtype([("count", "i8"), ("result", "f8")])
"""The values so far, and their sum, least or greatest. A quantile has a sample instead."""
_RECIPE = np.dtype([("kind", "i8"), ("q", "f8"), ("sample", "i8")])


class Tallies(NamedTuple):
    recipes: Structs
    """For each feature: its kind, and for a quantile which one, and which of a cell's samples."""
    by_cell: Structs
    pages: Ints
    """For each cell and sample, the pages of `samples` that hold it."""
    samples: Floats
    ledger: Ints
    spare: Floats


def recipes_of(features: Sequence[FeatureOptions]) -> Structs:
    kinds = [_KINDS[feature.aggregate or "mean"] for feature in features]
    samples = np.cumsum(np.equal(kinds, _QUANTILE)) - 1
    qs = [feature.q or 0.0 for feature in features]
    return np.array(list(zip(kinds, qs, samples, strict=True)), _RECIPE)


def page_fills(recipes: Structs, tallies: Structs) -> Ints:
    """How many values are on each page of these cells' samples."""
    counts = tallies["count"][:, recipes["kind"] == _QUANTILE, None]
    fills: Ints = (counts - np.arange(0, SAMPLE_SIZE, PAGE_SIZE)).clip(0, PAGE_SIZE)
    return fills


def filled_places(fills: Ints) -> Bools:
    """Which places hold a value, on each page that has any."""
    return np.arange(PAGE_SIZE) < fills[fills > 0][:, None]


@inlined
def add(tallies: Tallies, cell: int, values: Floats, window: int) -> None:
    """Take an event into a cell. It may need a free page for each sample."""
    for column, recipe in enumerate(tallies.recipes):
        value, tally = values[column], tallies.by_cell[cell, column]
        if math.isnan(value):
            continue
        seen = tally.count
        tally.count += 1
        if recipe.kind == _QUANTILE:
            # Reservoir sampling, by dice that every replay throws alike.
            place = seen if seen < SAMPLE_SIZE else int(mix(window, seen) / 2.0**53 * (seen + 1))
            if place < SAMPLE_SIZE:
                pages = tallies.pages[cell, recipe.sample]
                page = page_to_write(pages, place // PAGE_SIZE, tallies.ledger)
                tallies.samples[page, place % PAGE_SIZE] = value
        elif not seen:
            tally.result = value
        elif recipe.kind == _MIN:
            tally.result = min(tally.result, value)
        elif recipe.kind == _MAX:
            tally.result = max(tally.result, value)
        else:
            tally.result += value


@lean
def take_aggregates(tallies: Tallies, cell: int, values: Floats) -> None:
    """Write a cell's aggregates, and leave it empty. Cell 0 gives those of an empty window."""
    for column, recipe in enumerate(tallies.recipes):
        tally = tallies.by_cell[cell, column]
        if not tally.count:
            values[column] = 0.0 if recipe.kind == _SUM else np.nan
        elif recipe.kind == _QUANTILE:
            size = min(tally.count, SAMPLE_SIZE)
            _take_sample(tallies, tallies.pages[cell, recipe.sample], size)
            values[column] = _quantile(tallies.spare[0], size, recipe.q, tallies.spare[1:])
        else:
            values[column] = tally.result / tally.count if recipe.kind == _MEAN else tally.result
        tally.count, tally.result = 0, 0.0


@inlined
def _take_sample(tallies: Tallies, pages: Ints, size: int) -> None:
    """Move a sample to the first spare row."""
    for place, start in enumerate(range(0, size, PAGE_SIZE)):
        for index in range(min(size - start, PAGE_SIZE)):
            tallies.spare[0, start + index] = tallies.samples[pages[place], index]
        return_page(tallies.ledger, pages[place])
        pages[place] = 0


@inlined
def _quantile(sample: Floats, size: int, q: float, spare: Floats) -> float:
    """Between the two nearest ranks, as numpy has it."""
    position = q * (size - 1)
    rank = int(position)
    below = kth_smallest(sample, size, rank, spare)
    if position == rank:
        return below
    above = kth_smallest(sample, size, rank + 1, spare)
    return float(below + (position - rank) * (above - below))
