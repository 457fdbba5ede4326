"""What a run tells its user: rejections as they happen, and totals at the end."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter

import numpy as np

from stream_outlier.batch import Rejection
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.model.results import Results
from stream_outlier.render.text import count, printable

log = logging.getLogger(__name__)

_FIRST_FEW = 5
_SECONDS_BETWEEN = 10.0
_LONGEST_CAUSE = 300
_MOST_PARTS = 6


class Summary:
    def __init__(self) -> None:
        self.events = 0
        self.anomalies = 0
        self.incidents = 0
        self.evicted = 0
        self.read = 0
        self.filtered = 0
        self.unmatched_labels = 0
        self.rejected: Counter[str] = Counter()
        self.blanks: Counter[str] = Counter()
        self._logged_at: dict[str, float] = {}

    def add(self, results: Results) -> None:
        if len(results):
            self.events += len(results)
            self.anomalies += int(np.count_nonzero(results.anomalous))
        self.incidents += sum(incident["status"] == "firing" for incident in results.incidents)
        self.read += results.read
        self.filtered += results.filtered
        self.unmatched_labels += results.unmatched_labels
        if results.blanks:
            self.blanks.update(results.blanks)
        if results.rejected:
            self._note_rejections(results.rejected)
        if results.evicted:
            self.evicted += results.evicted
            if self._may_log("evicted"):
                log.warning(
                    "evicted the keys unseen for longest (%s so far); raise `memory` to keep more",
                    f"{self.evicted:,}",
                )

    def describe(self, pipeline: Pipeline) -> str:
        windows = f" in {count(self.events, 'window')}" if pipeline.config.aggregate else ""
        parts = [
            count(self.read if windows else self.events, "event") + windows,
            count(self.anomalies, "anomaly", "anomalies"),
            count(self.incidents, "incident"),
            f"{self.rejected.total():,} rejected{_breakdown(self.rejected)}",
        ]
        if self.filtered:
            parts.append(f"{self.filtered:,} left out by `where`")
        if self.unmatched_labels:
            parts.append(f"{count(self.unmatched_labels, 'late label')} with no event waiting")
        if blanks := self.blanks.total():
            parts.append(count(blanks, "blank") + _breakdown(self.blanks))
        warming = pipeline.keys_warming
        if pipeline.config.key:
            still = f" ({warming:,} still warming up)" if warming else ""
            parts.append(count(pipeline.keys_held, "key") + still)
        elif warming:
            parts.append("still warming up")
        if self.evicted:
            parts.append(f"{count(self.evicted, 'key')} evicted")
        return ", ".join(parts)

    def _note_rejections(self, rejections: Sequence[Rejection]) -> None:
        """Log the first few for each reason, and after that one every so often."""
        for reason, number in Counter(map(attrgetter("reason"), rejections)).items():
            before = self.rejected[reason]
            self.rejected[reason] += number
            if not self._may_log(reason) and before >= _FIRST_FEW:
                continue
            note = reason if before < _FIRST_FEW else f"{reason}, {before + 1:,} so far"
            own = (rejection for rejection in rejections if rejection.reason == reason)
            for _, place, cause, _ in islice(own, max(_FIRST_FEW - before, 1)):
                cause = printable(cause[:_LONGEST_CAUSE])
                log.warning("%s: rejected (%s): %s", printable(place), note, cause)

    def _may_log(self, subject: str) -> bool:
        now = time.monotonic()
        if now < self._logged_at.get(subject, -_SECONDS_BETWEEN) + _SECONDS_BETWEEN:
            return False
        self._logged_at[subject] = now
        return True


def _breakdown(counts: Counter[str]) -> str:
    parts = [f"{number:,} {printable(name)}" for name, number in (+counts).most_common()]
    if len(parts) > _MOST_PARTS:
        parts[_MOST_PARTS:] = ["..."]
    return f" ({', '.join(parts)})" if parts else ""
