"""The pool of full models, from which keys take a page each for as long as there is room."""

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.model.state import KeyedState, PerColumn, State
from stream_outlier.scorers.auto.covariance import FIT, GROUP, reordered
from stream_outlier.scorers.auto.layout import (
    FULL_FEATURE,
    FULL_TRACK,
    JOINT,
    JOINT_TRACK,
    FreePages,
)

_JOINT_ARRAYS = "joints", "joint_tracks", "fits", "units", "matrices", "factors"


class FullModels(KeyedState):
    """Indexed by page and not by slot. Page 0 is never given out, and stands for none."""

    def __init__(self, width: PerColumn) -> None:
        super().__init__()
        related = int(width) if width > 1 else 0
        self.per_key("features", FULL_FEATURE, width)
        self.per_key("tracks", FULL_TRACK, width)
        self.per_key("joints", JOINT, min(related, 1))
        self.per_key("joint_tracks", JOINT_TRACK, min(related, 1))
        self.per_key("fits", FIT, 2)
        self.per_key("units", np.float64, 2, related)
        self.per_key("matrices", np.float64, 2, related, min(related, GROUP))
        self.per_key("factors", np.float64, 2, related, min(related, GROUP))
        self.free = FreePages(np.empty(0, np.int64), np.zeros(1, np.int64))
        self.pages = 0
        self.reserve(1)
        self.page_bytes = int(self.sizes(np.zeros(1, np.int64))[0])

    def grow(self, pages: int) -> None:
        """Have at least so many pages. One takes memory only once it is written."""
        if pages > self.pages:
            self.reserve(pages + 1)
            added, self.pages = np.arange(self.pages + 1, pages + 1), pages
            self._set_free(added)

    def take(self, count: int) -> Ints:
        """So many free pages, or as many as there are."""
        end = int(self.free.top[0])
        self.free.top[0] = max(end - count, 0)
        return self.free.pages[self.free.top[0] : end][::-1].copy()

    def give_back(self, pages: Ints) -> None:
        if len(pages):
            self.drop(pages)
            self._set_free(pages)

    def map_columns(self, state: State, columns: Ints) -> State | None:
        """The joint views depend on every column, so they last only through a change of order."""
        mapped, width = super().map_columns(state, columns) or {}, state["features"].shape[1]
        if 1 < width <= GROUP and sorted(columns) == list(range(width)):
            matrices, factors = reordered(state["matrices"], state["factors"], columns)
            units = state["units"].take(columns, -1)
            return mapped | {"units": units, "matrices": matrices, "factors": factors}
        pages = len(state["features"])
        return mapped | {
            name: np.zeros((pages, *self.arrays[name].shape[1:]), self.arrays[name].dtype)
            for name in _JOINT_ARRAYS
        }

    def _set_free(self, pages: Ints) -> None:
        stack = np.concatenate([pages[::-1], self.free.pages[: self.free.top[0]]])
        self.free = FreePages(stack, np.array([len(stack)]))
