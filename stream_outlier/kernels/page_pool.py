"""Pages of memory that kernels take as they need them, so that a key pays for what it has seen."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import Ints
from stream_outlier.kernels.jit import inlined
from stream_outlier.model.state import KeyedState

_MADE, _RETURNED, _STACK = range(3)
"""A ledger holds how many pages were ever taken, how many of those are back, and then which."""


class Pages(NamedTuple):
    """What a kernel needs to read and write a pool's array of `contents`."""

    numbers: NDArray[Any]
    """The page at each place of a list, or of each key's list; zero where none was written."""
    contents: NDArray[Any]
    ledger: Ints


class Pool(KeyedState):
    """Arrays indexed by page, as a stage's are by key. Page 0 stays all zeros, and stands for none.

    Kernels cannot grow an array, so their caller must `provide` what they may take.
    """

    def __init__(self, **pages: np.dtype[np.generic]) -> None:
        super().__init__()
        for name, page in pages.items():
            self.per_key(name, page.base, *page.shape)
        self.page_bytes = sum(page.itemsize for page in pages.values())
        self.ledger = np.zeros(_STACK, np.int64)
        self.provide(0)

    def provide(self, count: int) -> None:
        """Have at least so many pages free. Those that are never taken cost no memory."""
        made, returned = self.ledger[:_STACK].tolist()
        if (needed := 1 + made - returned + count) > self.capacity:
            self.arrays = {name: array[: 1 + made] for name, array in self.arrays.items()}
            self.reserve(needed)
            ledger = np.zeros(_STACK + self.capacity - 1, np.int64)
            ledger[: _STACK + returned] = self.ledger[: _STACK + returned]
            self.ledger = ledger

    def pages(self, numbers: NDArray[Any], writes: int) -> Pages:
        """For a kernel that writes to so many places at most."""
        self.provide(min(writes, numbers.size))
        return Pages(numbers, self.arrays["contents"], self.ledger)

    def take(self, count: int) -> Ints:
        """The numbers of so many pages, which are the caller's to fill."""
        self.provide(count)
        made, returned = self.ledger[:_STACK].tolist()
        reused = min(count, returned)
        self.ledger[:_STACK] = made + count - reused, returned - reused
        stack = self.ledger[_STACK + returned - reused : _STACK + returned]
        return np.concatenate((stack, made + 1 + np.arange(count - reused)))

    def drop(self, slots: Ints) -> None:
        """Clear these pages and take them back. Zeros among them are passed over."""
        pages = slots[slots > 0]
        super().drop(pages)
        self.ledger[_STACK + self.ledger[_RETURNED] :][: len(pages)] = pages
        self.ledger[_RETURNED] += len(pages)


@inlined
def free_pages(ledger: Ints) -> int:
    return int(len(ledger) - _STACK - ledger[_MADE] + ledger[_RETURNED])


@inlined
def take_page(ledger: Ints) -> int:
    if ledger[_RETURNED]:
        ledger[_RETURNED] -= 1
        return int(ledger[_STACK + ledger[_RETURNED]])
    ledger[_MADE] += 1
    return int(ledger[_MADE])


@inlined
def return_page(ledger: Ints, page: int) -> None:
    """The page comes back as it is, uncleared."""
    ledger[_STACK + ledger[_RETURNED]] = page
    ledger[_RETURNED] += 1


@inlined
def page_to_write(pages: Ints, place: int, ledger: Ints) -> int:
    """The page that a list has at this place, which is taken now if it has none."""
    if not pages[place]:
        pages[place] = take_page(ledger)
    return int(pages[place])
