"""A pool allocator of fixed-size pages, so that a key takes memory only for what it has seen."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import Ints
from stream_outlier.kernels.jit import inlined
from stream_outlier.model.state import KeyedState

_MADE, _RETURNED, _STACK = range(3)
"""A free list holds how many pages were ever taken, how many were returned, and then which."""


class PageTable(NamedTuple):
    """A page table and the pool's `contents` that it points into, as a kernel takes them."""

    numbers: NDArray[Any]
    """The page at each place of a list, or of each key's list; zero where none was written."""
    contents: NDArray[Any]
    free_list: Ints


class PagePool(KeyedState):
    """Arrays indexed by page, with a free list. Page 0 stays all zeros, and stands for none.

    Kernels cannot grow an array, so their caller must `provide` what they may take.
    """

    def __init__(self, **pages: np.dtype[np.generic]) -> None:
        super().__init__()
        for name, page in pages.items():
            self.per_key(name, page.base, *page.shape)
        self.page_bytes = sum(page.itemsize for page in pages.values())
        self.free_list = np.zeros(_STACK, np.int64)
        self.provide(0)

    def provide(self, count: int) -> None:
        """Have at least so many pages free. Those that are never taken cost no memory."""
        made, returned = self.free_list[:_STACK].tolist()
        if (needed := 1 + made - returned + count) > self.capacity:
            self.arrays = {name: array[: 1 + made] for name, array in self.arrays.items()}
            self.reserve(needed)
            free_list = np.zeros(_STACK + self.capacity - 1, np.int64)
            free_list[: _STACK + returned] = self.free_list[: _STACK + returned]
            self.free_list = free_list

    def pages(self, numbers: NDArray[Any], writes: int) -> PageTable:
        """A page table over `numbers`, with free pages for at most `writes` new places."""
        self.provide(min(writes, numbers.size))
        return PageTable(numbers, self.arrays["contents"], self.free_list)

    def take(self, count: int) -> Ints:
        """The numbers of so many pages, which are the caller's to fill."""
        self.provide(count)
        made, returned = self.free_list[:_STACK].tolist()
        reused = min(count, returned)
        self.free_list[:_STACK] = made + count - reused, returned - reused
        stack = self.free_list[_STACK + returned - reused : _STACK + returned]
        return np.concatenate((stack, made + 1 + np.arange(count - reused)))

    def drop(self, slots: Ints) -> None:
        """Clear these pages and take them back. Zeros among them are passed over."""
        pages = slots[slots > 0]
        super().drop(pages)
        self.free_list[_STACK + self.free_list[_RETURNED] :][: len(pages)] = pages
        self.free_list[_RETURNED] += len(pages)


@inlined
def free_pages(free_list: Ints) -> int:
    return int(len(free_list) - _STACK - free_list[_MADE] + free_list[_RETURNED])


@inlined
def take_page(free_list: Ints) -> int:
    if free_list[_RETURNED]:
        free_list[_RETURNED] -= 1
        return int(free_list[_STACK + free_list[_RETURNED]])
    free_list[_MADE] += 1
    return int(free_list[_MADE])


@inlined
def return_page(free_list: Ints, page: int) -> None:
    """Put a page on the free list, without clearing it."""
    free_list[_STACK + free_list[_RETURNED]] = page
    free_list[_RETURNED] += 1


@inlined
def page_to_write(pages: Ints, place: int, free_list: Ints) -> int:
    """The page that a list has at this place, which is taken now if it has none."""
    if not pages[place]:
        pages[place] = take_page(free_list)
    return int(pages[place])
