"""One block of memory for each key, sized to what that key has seen and grown by kernels."""

from typing import Any

import numpy as np

from stream_outlier.batch import Floats, Ints
from stream_outlier.kernels.jit import kernel, summing

Blocks = Any
"""A numba typed list of flat float arrays, indexed by slot."""

_LINE = 8
"""The floats in a cache line."""


def new_blocks() -> Blocks:
    # Calling the list's methods from Python would compile them anew in every process.
    global List
    from numba.typed import List

    return _empty_list()


@kernel
def _empty_list() -> Blocks:
    blocks = List()  # type: ignore[name-defined]
    blocks.append(np.empty(0))
    return blocks


@kernel
def extend(blocks: Blocks, slots: int) -> None:
    nothing = np.empty(0)
    while len(blocks) < slots:
        blocks.append(nothing)


@kernel
def release(blocks: Blocks, slots: Ints) -> None:
    nothing = np.empty(0)
    for slot in slots:
        blocks[slot] = nothing


@kernel
def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, where vector loads are twice as fast."""
    memory = np.zeros(size + _LINE - 1)
    start = -(np.int64(memory.ctypes.data) // 8) % _LINE
    return memory[start : start + size]


@summing
def fetch(block: Floats, sink: Floats) -> None:
    """Bring a block into the cache. The sum goes to `sink` only so that the reads are kept."""
    total = 0.0
    for index in range(0, len(block), _LINE):
        total += block[index]
    sink[0] = total
