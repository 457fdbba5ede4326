"""Branch-free quickselect and merge sort, which leave a processor nothing to mispredict."""

import numpy as np

from stream_outlier.batch import Floats
from stream_outlier.kernels.jit import inlined, lean


@inlined
def kth_smallest(values: Floats, count: int, rank: int, spare: Floats) -> float:
    """The value that sorting the first `count` would put at index `rank`. None may be NaN."""
    return kth_or_little_more(values, count, rank, 0, spare)


@lean
def kth_or_little_more(values: Floats, count: int, rank: int, slack: int, spare: Floats) -> float:
    """Some value that sorting would put between the indices `rank` and `rank + slack`.

    This is quickselect. It works in the two rows of `spare`.
    """
    for index in range(count):
        spare[0, index] = values[index]
    side = 0
    while True:
        first, middle, last = spare[side, 0], spare[side, count // 2], spare[side, count - 1]
        pivot: float = max(min(first, middle), min(max(first, middle), last))
        below = above = np.uint64(0)
        for index in range(count):
            value = spare[side, index]
            spare[0, below] = value
            spare[1, above] = value
            below += np.uint64(value < pivot)
            above += np.uint64(value > pivot)
        if rank + slack < np.int64(below):
            side, count = 0, int(np.int64(below))
        elif rank >= count - np.int64(above):
            rank -= count - int(np.int64(above))
            side, count = 1, int(np.int64(above))
        else:
            return pivot


@lean
def sort(values: Floats, spare: Floats) -> None:
    """Merge sort, in place. `spare` is at least as long, and no value may be NaN."""
    size, run = len(values), 1
    while run < size:
        for index in range(size):
            spare[index] = values[index]
        for start in range(0, size - run, 2 * run):
            end = min(start + 2 * run, size)
            left, right = np.uint64(start), np.uint64(start + run)
            middle, last = right, np.uint64(end - 1)
            for index in range(np.uint64(start), np.uint64(end)):
                low, high = spare[left], spare[min(right, last)]
                from_left = (left < middle) & ((right > last) | (low <= high))
                values[index] = low if from_left else high
                left += np.uint64(from_left)
                right += np.uint64(not from_left)
        run *= 2
