"""What a run tells its user: rejections as they happen, and totals at the end."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from stream_outlier.batch import Rejection
from stream_outlier.pipeline import Pipeline
from stream_outlier.results import Results
from stream_outlier.sinks.wording import printable

log = logging.getLogger(__name__)

_FIRST_FEW = 5
_SECONDS_BETWEEN = 10.0
_LONGEST_CAUSE = 300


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
            self.anomalies += int(results.anomalous.sum())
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
        offered = set()
        for reason, place, cause, _ in rejections:
            self.rejected[reason] += 1
            so_far = self.rejected[reason]
            if so_far <= _FIRST_FEW:
                self._may_log(reason)
                note = reason
            elif reason not in offered and self._may_log(reason):
                note = f"{reason}, {so_far:,} so far"
            else:
                offered.add(reason)
                continue
            cause = printable(cause[:_LONGEST_CAUSE])
            log.warning("%s: rejected (%s): %s", printable(place), note, cause)

    def _may_log(self, subject: str) -> bool:
        now = time.monotonic()
        if now < self._logged_at.get(subject, -_SECONDS_BETWEEN) + _SECONDS_BETWEEN:
            return False
        self._logged_at[subject] = now
        return True


def count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _breakdown(counts: Counter[str]) -> str:
    largest = (+counts).most_common(7)
    parts = [f"{number:,} {printable(name)}" for name, number in largest[:6]] + ["..."] * (
        len(largest) > 6
    )
    return f" ({', '.join(parts)})" if parts else ""
