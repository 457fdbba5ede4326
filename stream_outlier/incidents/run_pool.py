"""The runs and footprints of the keys that have any, in a pool, so that other keys pay nothing."""

from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Ints, Structs
from stream_outlier.incidents.anomalies import MOST_RUNS, RUN
from stream_outlier.incidents.faults import FOOTPRINT
from stream_outlier.kernels.page_pool import PagePool
from stream_outlier.model.state import State


class RunPages(NamedTuple):
    """The pool as kernels take it."""

    runs: Structs
    footprints: Structs
    free_list: Ints


class RunPool(PagePool):
    """A page holds a key's runs, and a footprint for each scored column."""

    def __init__(self) -> None:
        super().__init__(runs=np.dtype((RUN, (MOST_RUNS,))))
        self.per_key("footprints", FOOTPRINT, 0)

    @property
    def width(self) -> int:
        return int(self.arrays["footprints"].shape[1])

    @property
    def bytes_a_page(self) -> int:
        return self.page_bytes + self.width * FOOTPRINT.itemsize

    def fit(self, width: int) -> None:
        """Take rows of so many columns. Footprints of other columns mean nothing, and are lost."""
        if width != self.width:
            self.per_key("footprints", FOOTPRINT, width)

    def for_kernels(self) -> RunPages:
        return RunPages(self.arrays["runs"], self.arrays["footprints"], self.free_list)

    def dump_pages(self, pages: Ints) -> State:
        """These pages, in order. Footprints are flat, so that no pages look alike at any width."""
        return {name: array[pages].ravel() for name, array in self.arrays.items()}

    def load_pages(self, state: State) -> Ints:
        """Take back what `dump_pages` gave, and return the pages that it is now in."""
        pages = self.take(len(state["runs"]) // MOST_RUNS)
        self.arrays["runs"][pages] = state["runs"].reshape(-1, MOST_RUNS)
        if len(state["footprints"]):
            self.fit(len(state["footprints"]) // len(pages))
            self.arrays["footprints"][pages] = state["footprints"].reshape(len(pages), -1)
        return pages
