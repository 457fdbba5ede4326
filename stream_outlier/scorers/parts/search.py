"""Exact nearest-neighbour search in a window. Ties go to the newer point.

Searches compare gaps: Manhattan distances, or squared Euclidean ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import Bools, Floats, Ints
from stream_outlier.kernels.jit import fused, inlined, kernel, lean
from stream_outlier.kernels.quickselect import kth_or_little_more, kth_smallest
from stream_outlier.scorers.parts.blocks import aligned_zeros

LARGEST_GAP = 1e300
_VECTOR_LOOP = 32
_TILE = 1_024


class Search(NamedTuple):
    """One query and the room to answer it. The arrays are reused from row to row."""

    probe: Floats
    weights: Floats
    """What each feature's differences are multiplied by. Zero leaves it out."""
    columns: Ints
    gaps: Floats
    """From the probe to each position of the window."""
    found: Ints
    """The neighbours' positions."""
    found_gaps: Floats
    flags: Bools
    flag_words: NDArray[np.uint64]
    """The same memory as `flags`, eight at a time."""
    indices: Ints
    spare: Floats
    backwards: Bools
    """Which way the next pass goes."""


@inlined
def _padded(size: int) -> int:
    """A length that vectorised loops finish without a slow remainder."""
    return -(-size // _VECTOR_LOOP) * _VECTOR_LOOP


@kernel
def new_search(width: int, room: int) -> Search:
    room = _padded(room + 1)
    flag_words = np.zeros(room // 8, np.uint64)
    return Search(
        np.empty(width),
        np.empty(width),
        np.empty(width, np.int64),
        aligned_zeros(room),
        np.empty(room, np.int64),
        np.empty(room),
        flag_words.view(np.bool_),
        flag_words,
        np.empty(room, np.int64),
        np.empty((2, room)),
        np.zeros(1, np.bool_),
    )


@inlined
def gap_of(difference: float, squared: bool) -> float:
    return difference * difference if squared else abs(difference)


@inlined
def distance_of(gap: float, squared: bool) -> float:
    return math.sqrt(gap) if squared else gap


@inlined
def rounded(gap: float) -> float:
    """Less its last three bits, so that gaps which differ have square roots which differ too.

    LOF orders its lists by distance, and must break ties just as a search does.
    """
    bits = np.float64(gap).view(np.uint64)
    return float(np.uint64(bits & ~np.uint64(7)).view(np.float64))


@inlined
def measure_gaps(points: Floats, held: int, squared: bool, search: Search) -> None:
    used = 0
    for column, weight in enumerate(search.weights):
        search.columns[used] = column
        used += weight > 0
    # Of a window that outgrows the cache, the end at which the last pass stopped is still there.
    backwards = search.backwards[0] = not search.backwards[0]
    tiles = -(-held // _TILE)
    for tile in range(tiles):
        start = _TILE * (tiles - 1 - tile if backwards else tile)
        _measure_tile(points, start, min(start + _TILE, held), used, squared, search)


@fused
def _measure_tile(
    points: Floats, start: int, end: int, used: int, squared: bool, search: Search
) -> None:
    probe, weights, columns, gaps = search.probe, search.weights, search.columns, search.gaps
    positions = range(np.uint64(start), np.uint64(end))
    if used < 4:
        for position in positions:
            gaps[position] = 0.0
    # Four features at a time, so that the sums are read and written less often.
    for first in range(0, used - 3, 4):
        a, b, c, d = columns[first], columns[first + 1], columns[first + 2], columns[first + 3]
        at = (probe[a], probe[b], probe[c], probe[d])
        by = (weights[a], weights[b], weights[c], weights[d])
        for position in positions:
            gap = gaps[position] if first else 0.0
            gap += gap_of((points[a, position] - at[0]) * by[0], squared)
            gap += gap_of((points[b, position] - at[1]) * by[1], squared)
            gap += gap_of((points[c, position] - at[2]) * by[2], squared)
            gap += gap_of((points[d, position] - at[3]) * by[3], squared)
            gaps[position] = min(gap, LARGEST_GAP)
    for column in columns[used - used % 4 : used]:
        value, weight = probe[column], weights[column]
        for position in positions:
            gap = gap_of((points[column, position] - value) * weight, squared)
            gaps[position] = min(gaps[position] + gap, LARGEST_GAP)


@inlined
def list_flagged(held: int, search: Search) -> int:
    """Put the flagged positions in `found`, skipping eight at a time and never branching."""
    for position in range(held, _padded(held)):
        search.flags[position] = False
    words = count = np.uint64(0)
    for word in range((held + 7) // 8):
        search.indices[words] = word
        words += np.uint64(search.flag_words[word] != 0)
    for index in range(words):
        for offset in range(8):
            flag = np.uint64(8 * search.indices[index] + offset)
            search.found[count] = flag
            count += np.uint64(search.flags[flag])
    return int(np.int64(count))


@inlined
def _least_in_lanes(gaps: Floats, held: int, lanes: int, minima: Floats) -> None:
    whole = held - held % lanes
    for lane in range(lanes):
        minima[lane] = gaps[lane]
    for lane in range(held - whole):
        minima[lane] = min(minima[lane], gaps[np.uint64(whole + lane)])
    # Four rounds of the deal at a time. To make up the four, the last may count again.
    last = whole - lanes
    for a in range(lanes, whole, 4 * lanes):
        b, c, d = min(a + lanes, last), min(a + 2 * lanes, last), min(a + 3 * lanes, last)
        for lane in range(lanes):
            early = min(gaps[np.uint64(a + lane)], gaps[np.uint64(b + lane)])
            late = min(gaps[np.uint64(c + lane)], gaps[np.uint64(d + lane)])
            minima[lane] = min(minima[lane], early, late)


@lean
def _shortlist(held: int, wanted: int, search: Search) -> tuple[int, float]:
    """Find a bound on the gap of the last wanted neighbour, and list the points strictly within.

    The window is dealt into lanes. A gap that so many lanes' nearest points are within is a bound.
    """
    gaps, minima = search.gaps, search.found_gaps
    lanes = min(_padded(2 * wanted), held)
    _least_in_lanes(gaps, held, lanes, minima)
    bound = rounded(kth_or_little_more(minima, lanes, wanted - 1, wanted // 8, search.spare))
    for position in range(held):
        search.flags[position] = gaps[position] < bound
    count = list_flagged(held, search)
    for index in range(count):
        search.found_gaps[index] = rounded(gaps[np.uint64(search.found[index])])
    return count, bound


@inlined
def kth_gap(held: int, k: int, search: Search) -> float:
    count, bound = _shortlist(held, k, search)
    return bound if count < k else kth_smallest(search.found_gaps, count, k - 1, search.spare)


@lean
def find_nearest(held: int, newest: int, wanted: int, search: Search) -> None:
    """List the wanted number of neighbours, nearest first. `newest` is a position in the ring."""
    count, bound = _shortlist(held, wanted, search)
    _sort_found(count, newest, held, search)
    found, found_gaps = search.found, search.found_gaps
    position = newest
    while count < wanted:
        found[count], found_gaps[count] = position, bound
        count += rounded(search.gaps[position]) == bound
        position = position - 1 if position else held - 1


@inlined
def _sort_found(count: int, newest: int, held: int, search: Search) -> None:
    """Each point's place is the number that come before it, which vector code counts quickly."""
    gaps, ages, padded = search.spare[0], search.indices, _padded(count)
    for index in range(count):
        position = search.found[index]
        gaps[index] = search.found_gaps[index]
        ages[index] = newest - position + (held if position > newest else 0)
    for index in range(count, padded):
        gaps[index] = np.inf
    for index in range(count):
        gap, age, place = gaps[index], ages[index], 0
        for other in range(padded):
            place += (gaps[other] < gap) | ((gaps[other] == gap) & (ages[other] < age))
        search.found[place] = newest - age + (held if age > newest else 0)
        search.found_gaps[place] = gap


@lean
def search_around(
    points: Floats, held: int, newest: int, centre: int, wanted: int, squared: bool, search: Search
) -> None:
    """List the neighbours of a point of the window, under the weights already in `search`."""
    for column in range(len(points)):
        search.probe[column] = points[column, centre]
    measure_gaps(points, held, squared, search)
    search.gaps[centre] = np.inf
    find_nearest(held, newest, wanted, search)


@kernel
def neighbours_within(
    points: Floats, weights: Floats, k: int, squared: bool
) -> tuple[Ints, Floats]:
    """Every point's k nearest among the others, and their distances. The last point is newest."""
    held = points.shape[1]
    positions, distances = np.empty((held, k), np.int64), np.empty((held, k))
    search = new_search(len(points), held)
    for column, weight in enumerate(weights):
        search.weights[column] = weight
    for centre in range(held):
        search_around(points, held, held - 1, centre, k, squared, search)
        for rank in range(k):
            positions[centre, rank] = search.found[rank]
            distances[centre, rank] = distance_of(search.found_gaps[rank], squared)
    return positions, distances
