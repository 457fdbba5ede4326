"""The memory of open windows. A cell holds one key's share of one window."""

from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.features.options import FeatureOptions
from stream_outlier.features.windowing.accumulators import (
    PAGE_SIZE,
    SAMPLE_PAGES,
    SAMPLE_SIZE,
    TALLY,
    Tallies,
    filled_places,
    page_fills,
    recipes_of,
)
from stream_outlier.kernels.page_pool import Pool
from stream_outlier.model.state import State

_CELL = np.dtype(
    [
        ("window", "i8"),
        ("events", "i8"),
        ("touched", "i8"),  # the feed's count of events, as of this cell's last
        ("latest", "i8"),  # its largest stamp
        ("label", "f8"),
    ]
)


class Cells(Pool):
    def __init__(self, features: Sequence[FeatureOptions]) -> None:
        self._quantiles = sum(feature.aggregate == "quantile" for feature in features)
        super().__init__(
            cells=_CELL,
            tallies=np.dtype((TALLY, (len(features),))),
            pages=np.dtype((np.int32, (self._quantiles, SAMPLE_PAGES))),
        )
        self._recipes = recipes_of(features)
        self._samples = Pool(values=np.dtype((np.float64, PAGE_SIZE)))
        self._spare = np.empty((3, SAMPLE_SIZE + 1))
        self.bytes_at_first = self.page_bytes + self._quantiles * self._samples.page_bytes

    def tallies(self) -> Tallies:
        """What kernels work on, with room for one more event at least."""
        self.provide(1)
        self._samples.provide(self._quantiles)
        samples, ledger = self._samples.arrays["values"], self._samples.ledger
        return Tallies(
            self._recipes,
            self.arrays["tallies"],
            self.arrays["pages"],
            samples,
            ledger,
            self._spare,
        )

    def dump(self, slots: Ints) -> State:
        tallies, pages = self.arrays["tallies"][slots], self.arrays["pages"][slots]
        filled = filled_places(page_fills(self._recipes, tallies))
        samples = self._samples.arrays["values"][pages[pages > 0]][filled]
        return {"cells": self.arrays["cells"][slots], "tallies": tallies, "samples": samples}

    def load(self, slots: Ints, state: State) -> None:
        self.arrays["cells"][slots], self.arrays["tallies"][slots] = (
            state["cells"],
            state["tallies"],
        )
        fills = page_fills(self._recipes, state["tallies"])
        pages, filled = np.zeros_like(fills), filled_places(fills)
        taken = pages[fills > 0] = self._samples.take(len(filled))
        values = np.zeros(filled.shape)
        values[filled] = state["samples"]
        self.arrays["pages"][slots], self._samples.arrays["values"][taken] = pages, values

    def drop(self, slots: Ints) -> None:
        self._samples.drop(self.arrays["pages"][slots])
        super().drop(slots)

    def sizes(self, slots: Ints) -> Ints:
        pages: Ints = np.count_nonzero(self.arrays["pages"][slots], axis=(1, 2))
        return self.page_bytes + pages * self._samples.page_bytes
