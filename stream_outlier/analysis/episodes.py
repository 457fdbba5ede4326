"""Episode-level evaluation: which faults were detected, how late, and which alerts were false."""

from typing import NamedTuple

import numpy as np

from stream_outlier.analysis.replay import Replay
from stream_outlier.batch import SECOND, Bools, Floats, Ints


class Spans(NamedTuple):
    """The first and last row of each incident of a replay; -1 for a silence, which has none."""

    first: Ints
    last: Ints
    truth: Floats
    """One if it covers a labelled anomaly, zero if only normal events, and otherwise NaN."""
    alerting: Bools
    """For each row, whether it opened an incident or added to one that was firing."""


class Episodes(NamedTuple):
    """Detection delays of episodes, which are runs of one key's labelled anomalies.

    An unlabelled event does not end a run, and a run that lies wholly in warm-up is left out.
    """

    total: int
    delays: Ints
    """For each that was caught, how many of its key's events came before the alert."""
    seconds: Floats | None


def spans_of(replay: Replay) -> Spans:
    size = len(replay.incidents)
    first, last = np.full(size, -1), np.full(size, -1)
    spans = Spans(first, last, np.full(size, np.nan), np.zeros(len(replay), np.bool_))
    by_key = np.argsort(replay.key_codes, kind="stable")
    # An incident's count is of its key's anomalies or, if it is stuck, of all its key's events.
    _trace(replay, "anomaly", by_key[replay.anomalous[by_key]], spans)
    _trace(replay, "stuck", by_key, spans)
    return spans


def _trace(replay: Replay, kind: str, rows: Ints, spans: Spans) -> None:
    """Fill in `spans` for the incidents of one kind, each of which is a range of `rows`."""
    pairs = zip(replay.totals.fired, replay.incidents, strict=True)
    found = [
        (number, fired["seq"], fired["count"], final["count"])
        for number, (fired, final) in enumerate(pairs)
        if fired["kind"] == kind
    ]
    if not found:
        return
    numbers, seqs, count_at_firing, final_count = np.array(found).T
    places = np.empty(len(replay), np.int64)
    places[rows] = np.arange(len(rows))
    firing = places[seqs]
    start = firing + 1 - count_at_firing
    end = start + final_count
    spans.first[numbers], spans.last[numbers] = rows[start], rows[end - 1]
    spans.alerting[rows[covered(firing, end, len(rows))]] = True
    for label in (0, 1):
        so_far = np.append(0, np.cumsum(replay.labels[rows] == label))
        spans.truth[numbers[so_far[end] > so_far[start]]] = label


def covered(starts: Ints, ends: Ints, size: int) -> Bools:
    """A mask of `size` places, true inside any of the half-open ranges [start, end)."""
    steps = np.bincount(starts, minlength=size + 1) - np.bincount(ends, minlength=size + 1)
    return np.cumsum(steps[:size]) > 0


def episodes_of(replay: Replay, alerting: Bools) -> Episodes:
    by_key = np.argsort(replay.key_codes, kind="stable")
    places = np.flatnonzero(~np.isnan(replay.labels[by_key]))
    faulty, keys = replay.labels[by_key[places]] == 1, replay.key_codes[by_key[places]]
    goes_on = faulty[:-1] & faulty[1:] & (keys[:-1] == keys[1:])
    starts = places[faulty & ~np.append(False, goes_on)]
    ends = places[faulty & ~np.append(goes_on, False)]
    scored = np.append(0, np.cumsum(~np.isnan(replay.scores[by_key])))
    past_warm_up = scored[ends + 1] > scored[starts]
    starts, ends = starts[past_warm_up], ends[past_warm_up]
    alerts = np.append(np.flatnonzero(alerting[by_key]), len(replay))
    next_alerts = alerts[np.searchsorted(alerts, starts)]
    began, alerted = starts[next_alerts <= ends], next_alerts[next_alerts <= ends]
    seconds = None
    if replay.times is not None:
        times = replay.times[by_key]
        seconds = np.maximum(times[alerted] - times[began], 0) / SECOND
    return Episodes(len(starts), alerted - began, seconds)
