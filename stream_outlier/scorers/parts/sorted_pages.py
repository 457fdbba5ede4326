"""The levels that a view has had, in a ring of pages that is quick to search.

A page is sorted once it is full, and emptied when the ring comes round to it again.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Ints
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.kernels.quickselect import sort

NO_LEVEL = math.inf

_FEWEST_PAGES = 8
_LONGEST_PAGE = 1_024


class Pages(NamedTuple):
    """The shape of the ring, and room to sort and search it."""

    window: int
    length: int
    spare: Floats
    places: Ints


def whole_pages(window: int) -> tuple[int, int]:
    """The window rounded up to whole pages, and the length of one."""
    length = min(window // _FEWEST_PAGES, _LONGEST_PAGE)
    return -(-window // length) * length, length


@kernel
def new_pages(window: int, length: int) -> Pages:
    return Pages(window, length, np.empty(length), np.empty(window // length, np.int64))


@lean
def turn_page(levels: Floats, count: int, pages: Pages) -> None:
    """Call it when the first `count` levels make whole pages."""
    end = (count - 1) % pages.window + 1
    sort(levels[end - pages.length : end], pages.spare)
    if count >= pages.window:
        start = count % pages.window
        levels[start : start + pages.length] = NO_LEVEL


@lean
def nearest_level(levels: Floats, count: int, pages: Pages, level: float) -> float:
    """The nearest to this level of those that are kept, or infinity if there is none."""
    end, least = count % pages.window, _rank_of(NO_LEVEL)
    for position in range(np.uint64(end - end % pages.length), np.uint64(end)):
        least = min(least, _rank_of(levels[position] - level))
    # A binary search of all pages in step, so that no load waits for the one before it.
    places, size = pages.places[: min(count, pages.window) // pages.length], pages.length - 1
    for page in range(len(places)):
        places[page] = page * pages.length
    while size > 1:
        half = size >> 1
        for page, place in enumerate(places):
            places[page] = place + half * (levels[np.uint64(place + half)] < level)
        size -= half
    for place in places:
        least = min(least, _rank_of(levels[place] - level), _rank_of(levels[place + 1] - level))
    return level + _gap_of(least)


@inlined
def _rank_of(gap: float) -> np.uint64:
    """A gap's bits with the sign last, which order gaps by size. Only integer minima vectorise."""
    bits = np.float64(gap).view(np.uint64)
    return bits << np.uint64(1) | bits >> np.uint64(63)


@inlined
def _gap_of(rank: np.uint64) -> float:
    return float(np.uint64(rank >> np.uint64(1) | rank << np.uint64(63)).view(np.float64))
