"""What the benchmarks share: one core, CPU time, and a table of ratios against targets."""

import os
import time


def use_one_core():
    """Call it before importing numpy, whose BLAS counts the cores once."""
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def rate_of(work, events, repeats=3):
    """Events per second of CPU time, at the best of a few runs."""
    best = float("inf")
    for _ in range(repeats):
        start = time.process_time()
        work()
        best = min(best, time.process_time() - start)
    return events / best


def compare(name, ours, peer, theirs, target=None):
    verdict = (
        ""
        if target is None
        else f"target {target:,g}x: " + ("met" if ours >= target * theirs else "MISSED")
    )
    ratio = ours / theirs
    shown = f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.2f}x"
    print(
        f"{name:<34}{ours:>12,.0f}/s  {peer:<20}{theirs:>11,.0f}/s {shown:>8}  {verdict}",
        flush=True,
    )
