"""The base of transforms whose history for a key grows page by page."""

from abc import ABC

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.features.transforms.base import Transform
from stream_outlier.kernels.page_pool import PagePool, PageTable


class Paged(Transform, ABC):
    """A transform with a page table for each key, in which zero is a page not written yet.

    Page numbers mean nothing to another process, so a dump holds what is on the pages instead.
    """

    def __init__(self, page: np.dtype[np.generic], places: int) -> None:
        super().__init__()
        self.pool = PagePool(contents=page)
        self.per_key("pages", np.int32, places)

    def with_room(self, writes: int) -> PageTable:
        return self.pool.pages(self.arrays["pages"], writes)

    def drop(self, slots: Ints) -> None:
        self.pool.drop(self.arrays["pages"][slots])
        super().drop(slots)

    def sizes(self, slots: Ints) -> Ints:
        # A key that is not seen yet is about to take its first.
        pages: Ints = np.count_nonzero(self.arrays["pages"][slots], axis=1).clip(min=1)
        return super().sizes(slots) + pages * self.pool.page_bytes
