"""Use a second core where it helps. Keys are independent, so the results do not change."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stream_outlier.batch import Ints

_ROWS_WORTH_A_THREAD = 256


def share_keys(slots: Ints, work: Callable[[Ints], None]) -> None:
    """Call `work` with row numbers grouped by key, in parallel for different keys.

    Grouping also keeps each key's model in the processor's cache while its rows are scored.
    """
    rows = np.argsort(slots, kind="stable")
    shares = len(rows) // _ROWS_WORTH_A_THREAD
    if shares < 2 or (shares := min(shares, _cores())) < 2:
        return work(rows)
    grouped = slots[rows]
    cuts = np.searchsorted(grouped, grouped[np.arange(1, shares) * len(rows) // shares])
    *others, own = (part for part in np.split(rows, cuts) if len(part))
    pending = [_pool(os.getpid()).submit(work, part) for part in others]
    try:
        work(own)
    finally:
        for future in pending:
            future.result()
    return None


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="scorer")
