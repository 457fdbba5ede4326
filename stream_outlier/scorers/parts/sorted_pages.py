"""A sliding window of numbers, as a ring of sorted pages, for nearest-value search by bisection.

A page is sorted once it is full, and emptied when the ring comes round to it again.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Ints
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.kernels.quickselect import sort

NO_VALUE = math.inf

_FEWEST_PAGES = 8
_LONGEST_PAGE = 1_024


class SortedPages(NamedTuple):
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
def new_pages(window: int, length: int) -> SortedPages:
    return SortedPages(window, length, np.empty(length), np.empty(window // length, np.int64))


@lean
def turn_page(values: Floats, count: int, pages: SortedPages) -> None:
    """Sort the page that value number `count` has filled, and empty the next."""
    end = (count - 1) % pages.window + 1
    sort(values[end - pages.length : end], pages.spare)
    if count >= pages.window:
        start = count % pages.window
        values[start : start + pages.length] = NO_VALUE


@lean
def nearest_value(values: Floats, count: int, pages: SortedPages, value: float) -> float:
    """The stored value nearest to this one, or infinity if there is none."""
    end, least = count % pages.window, _rank_of(NO_VALUE)
    for position in range(np.uint64(end - end % pages.length), np.uint64(end)):
        least = min(least, _rank_of(values[position] - value))
    # A binary search of all pages in step, so that no load waits for the one before it.
    places, size = pages.places[: min(count, pages.window) // pages.length], pages.length - 1
    for page in range(len(places)):
        places[page] = page * pages.length
    while size > 1:
        half = size >> 1
        for page, place in enumerate(places):
            places[page] = place + half * (values[np.uint64(place + half)] < value)
        size -= half
    for place in places:
        least = min(least, _rank_of(values[place] - value), _rank_of(values[place + 1] - value))
    return value + _difference_of(least)


@inlined
def _rank_of(difference: float) -> np.uint64:
    """A float's bits with the sign last, which order it by size. Only integer minima vectorise."""
    bits = np.float64(difference).view(np.uint64)
    return bits << np.uint64(1) | bits >> np.uint64(63)


@inlined
def _difference_of(rank: np.uint64) -> float:
    return float(np.uint64(rank >> np.uint64(1) | rank << np.uint64(63)).view(np.float64))
