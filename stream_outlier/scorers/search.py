"""Exact nearest-neighbour search in a window. Ties go to the newer point.

Searches compare gaps: Manhattan distances, or squared Euclidean ones.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Floats, Ints
from stream_outlier.jit import inlined, kernel, lean
from stream_outlier.scorers.blocks import aligned_zeros
from stream_outlier.scorers.selection import kth_smallest

_LARGEST_GAP = 1e300
_FEWEST_LANES = 32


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
    lanes: Ints
    spare: Floats


@kernel
def new_search(width: int, room: int) -> Search:
    room += 1
    return Search(
        np.empty(width),
        np.empty(width),
        np.empty(width, np.int64),
        aligned_zeros(room),
        np.empty(room, np.int64),
        np.empty(room),
        np.empty(room, np.int64),
        np.empty((2, room)),
    )


@inlined
def gap_of(difference: float, squared: bool) -> float:
    return difference * difference if squared else abs(difference)


@inlined
def distance_of(gap: float, squared: bool) -> float:
    return math.sqrt(gap) if squared else gap


@lean
def measure_gaps(points: Floats, held: int, squared: bool, search: Search) -> None:
    probe, weights, columns, gaps = search.probe, search.weights, search.columns, search.gaps
    used = 0
    for column in range(len(weights)):
        columns[used] = column
        used += weights[column] > 0
    for position in range(held):
        gaps[position] = 0.0
    # Four features at a time, so that the sums are read and written less often.
    for start in range(0, used - 3, 4):
        a, b, c, d = columns[start], columns[start + 1], columns[start + 2], columns[start + 3]
        at = (probe[a], probe[b], probe[c], probe[d])
        by = (weights[a], weights[b], weights[c], weights[d])
        for position in range(held):
            gap = gap_of((points[a, position] - at[0]) * by[0], squared)
            gap += gap_of((points[b, position] - at[1]) * by[1], squared)
            gap += gap_of((points[c, position] - at[2]) * by[2], squared)
            gap += gap_of((points[d, position] - at[3]) * by[3], squared)
            gaps[position] = min(gaps[position] + gap, _LARGEST_GAP)
    for start in range(used - used % 4, used):
        column = columns[start]
        value, weight = probe[column], weights[column]
        for position in range(held):
            gap = gap_of((points[column, position] - value) * weight, squared)
            gaps[position] = min(gaps[position] + gap, _LARGEST_GAP)


@lean
def _shortlist(held: int, wanted: int, search: Search) -> tuple[int, float]:
    """Find a bound on the gap of the last wanted neighbour, and list the points strictly within.

    The window is dealt into lanes. If so many lanes have a point within some gap, so has the
    window, and only those lanes need a closer look.
    """
    gaps, minima, found = search.gaps, search.found_gaps, search.found
    lanes = min(-(-2 * wanted // _FEWEST_LANES) * _FEWEST_LANES, held)
    for lane in range(lanes):
        minima[lane] = gaps[lane]
    for start in range(lanes, held, lanes):
        for lane in range(min(lanes, held - start)):
            minima[lane] = min(minima[lane], gaps[np.uint64(start + lane)])
    bound = kth_smallest(minima, lanes, wanted - 1, search.spare)
    promising = count = np.uint64(0)
    for lane in range(lanes):
        search.lanes[promising] = lane
        promising += np.uint64(minima[lane] < bound)
    for start in range(0, held, lanes):
        for index in range(promising):
            position = start + search.lanes[index]
            if position >= held:
                break
            found[count] = position
            count += np.uint64(gaps[np.uint64(position)] < bound)
    for index in range(count):
        search.found_gaps[index] = gaps[np.uint64(found[index])]
    return int(np.int64(count)), bound


@lean
def kth_gap(held: int, k: int, search: Search) -> float:
    count, bound = _shortlist(held, k, search)
    return bound if count < k else kth_smallest(search.found_gaps, count, k - 1, search.spare)


@lean
def find_nearest(held: int, newest: int, wanted: int, search: Search) -> None:
    """List the wanted number of neighbours, nearest first. `newest` is a position in the ring."""
    count, bound = _shortlist(held, wanted, search)
    found, found_gaps, ages = search.found, search.found_gaps, search.lanes
    for index in range(count):
        gap, position = found_gaps[index], found[index]
        age = newest - position + (held if position > newest else 0)
        place = min(index, wanted)
        while place and (
            gap < found_gaps[place - 1] or (gap == found_gaps[place - 1] and age < ages[place - 1])
        ):
            found_gaps[place], ages[place] = found_gaps[place - 1], ages[place - 1]
            place -= 1
        found_gaps[place], ages[place] = gap, age
    for index in range(min(count, wanted)):
        found[index] = newest - ages[index] + (held if ages[index] > newest else 0)
    position = newest
    while count < wanted:
        found[count], found_gaps[count] = position, bound
        count += search.gaps[position] == bound
        position = position - 1 if position else held - 1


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
