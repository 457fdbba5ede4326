"""Counts the incidents that other cut-offs would open, by the pipeline's own incident rules."""

from bisect import bisect_right
from functools import cache

import numpy as np

from stream_outlier.analysis.curve import Interval
from stream_outlier.analysis.replay import Replay
from stream_outlier.batch import Batch, Ints
from stream_outlier.core.scoring import build_incidents
from stream_outlier.kernels.watermark import Watermark

_MOST_FLAGGED = 0.25
_ROWS_AT_ONCE = 1 << 16


class CutoffSweep:
    """Runs the incident rules over a replay's scores, at any fixed cut-off.

    A threshold never feeds back into the scores, so nothing has to be scored again. A replay
    keeps no attributions, so a second fault within an open incident is not counted.
    """

    def __init__(self, replay: Replay, rows: int | None = None) -> None:
        """With `rows`, only so many rows from the start count."""
        self._replay = replay
        self._scores = replay.scores[:rows]
        self._watermarks = None
        if replay.times is not None:
            watermark = Watermark()
            watermark.reserve(len(replay.keys))
            self._watermarks = watermark.stamp(replay.times[:rows], replay.key_codes[:rows])

    def as_object(self, slot: int) -> dict[str, str]:
        return self._replay.keys[slot]

    def openings(self, cutoff: float) -> Ints:
        """The row that opens each anomaly incident."""
        replay, seqs = self._replay, []
        incidents = build_incidents(replay.pipeline.config, keys=self)
        incidents.reserve(len(replay.keys))
        for start in range(0, len(self._scores), _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, len(self._scores)))
            scores = self._scores[rows]
            times = None if replay.times is None else replay.times[rows]
            watermarks = None if self._watermarks is None else self._watermarks[rows]
            batch = Batch(np.empty((len(scores), 0)), replay.key_codes[rows], times, watermarks)
            seqs += [
                record["seq"]
                for record in incidents.process(batch, scores, scores > cutoff, start, lambda _: [])
                if record["status"] == "firing" and record["kind"] == "anomaly"
            ]
        return np.array(seqs, np.int64)

    def lowest_cutoffs(self, allowed: int) -> Interval | None:
        """Lower the cut-off until one more step would open too many. None if nothing has a score.

        The search starts from the top because the count falls again at low cut-offs, where
        incidents run into each other.
        """
        scores = np.sort(self._scores[~np.isnan(self._scores)])[::-1]
        if not len(scores):
            return None
        levels = np.unique(scores[: int(_MOST_FLAGGED * len(scores)) + 1])[::-1]

        @cache
        def opened(flagged: int) -> int:
            return len(self.openings(float(levels[flagged])))

        # A flagged event opens one incident at most, so up to here there are never too many.
        tried = [int(np.count_nonzero(levels[:-1] > scores[min(allowed, len(scores) - 1)]))]
        while tried[-1] < len(levels) - 1 and opened(tried[-1]) <= allowed:
            tried.append(min(2 * tried[-1] + 1, len(levels) - 1))
        if opened(tried[-1]) <= allowed:
            return Interval.flagging(levels, max(tried, key=opened))
        too_many = bisect_right(range(len(levels)), allowed, tried[-2], tried[-1], key=opened)
        return Interval.flagging(levels, too_many - 1)
