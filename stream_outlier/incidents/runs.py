"""The life of a key's runs of anomalies: each event is shared out among them, and they react."""

import math

from stream_outlier.batch import Bools, Floats, Ints, Struct, Structs
from stream_outlier.incidents.anomalies import MOST_RUNS, claim_fires, gap_ends_run, quiet_ends_run
from stream_outlier.incidents.faults import claim_row, forget_run
from stream_outlier.incidents.run_pool import RunPages
from stream_outlier.incidents.transitions import (
    FIRED,
    LAPSED,
    PEAKED,
    RESOLVED,
    Transitions,
    add_run_transition,
)
from stream_outlier.kernels.jit import kernel, lean
from stream_outlier.kernels.page_pool import page_to_write, return_page
from stream_outlier.kernels.watermark import FOREVER


@kernel
def track_runs(
    transitions: Transitions,
    rules: Struct,
    key: Struct,
    pages: Ints,
    pool: RunPages,
    claims: Structs,
    event: tuple[int, int, int, int, float, bool, bool],
    evidence: tuple[Floats, Structs],
) -> None:
    """Take an event that is an anomaly, or whose key has runs."""
    row, slot, stamp, gap, score, anomalous, timed = event
    page = page_to_write(pages, slot, pool.free_list)
    runs, going_on = pool.runs[page], False
    for lane in range(MOST_RUNS):
        claim = claims[lane]
        claim.faulty, claim.anomalous, claim.score, claim.column = False, False, -math.inf, -1
        if runs[lane].anomalies and gap_ends_run(rules, key, runs[lane], gap):
            end_run(transitions, row, FOREVER, slot, key, pool, page, lane)
        going_on |= runs[lane].anomalies > 0
    if anomalous or (going_on and score == score):
        values, attributions = evidence[0][row], evidence[1][row]
        claim_row(claims, key, runs, pool.footprints[page], values, attributions, score, anomalous)
    for lane in range(MOST_RUNS):
        run, claim = runs[lane], claims[lane]
        if claim.anomalous or (claim.faulty and run.anomalies):
            if claim_fires(rules, key, run, claim, stamp):
                add_run_transition(
                    transitions, row, FOREVER, slot, FIRED, key.events, run, lane, claim.column
                )
        elif run.anomalies and not key.copies and quiet_ends_run(rules, key, run, timed):
            end_run(transitions, row, FOREVER, slot, key, pool, page, lane)
    release_if_idle(pages, pool, slot)


@kernel
def end_run(
    transitions: Transitions,
    row: int,
    order: int,
    slot: int,
    key: Struct,
    pool: RunPages,
    page: int,
    lane: int,
) -> None:
    run = pool.runs[page, lane]
    change = RESOLVED if run.firing else LAPSED
    add_run_transition(
        transitions, row, order, slot, change, key.events, run, lane, run.peak_column
    )
    # Page 0 is all zeros.
    pool.runs[page, lane] = pool.runs[0, lane]
    forget_run(pool.footprints[page], lane)


@lean
def release_if_idle(pages: Ints, pool: RunPages, slot: int) -> None:
    """Give a key's page back if it has no run left."""
    page = pages[slot]
    for lane in range(MOST_RUNS):
        if not page or pool.runs[page, lane].anomalies:
            return
    for column in range(pool.footprints.shape[1]):
        pool.footprints[page, column] = pool.footprints[0, column]
    return_page(pool.free_list, page)
    pages[slot] = 0


@kernel
def note_peaks(
    transitions: Transitions,
    runs: Structs,
    pages: Ints,
    slots: Ints,
    anomalous: Bools,
    first_seq: int,
) -> None:
    """Mark the peak of each run that goes on, since a row can be explained only in its batch."""
    for row, slot in enumerate(slots):
        for lane in range(MOST_RUNS if anomalous[row] else 0):
            run = runs[pages[slot], lane]
            if run.anomalies and run.peak_seq == first_seq + row:
                add_run_transition(
                    transitions, row, FOREVER, slot, PEAKED, 0, run, lane, run.peak_column
                )
