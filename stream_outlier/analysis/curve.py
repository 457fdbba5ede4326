"""Classification metrics: the confusion matrix, and the ROC and precision-recall curves."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stream_outlier.batch import Bools, Floats


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


class Confusion(NamedTuple):
    """A confusion matrix. A measure that is undefined for these labels is None."""

    hits: int
    false_alarms: int
    misses: int
    normal: int
    """Normal events, flagged or not."""

    @classmethod
    def of(cls, flagged: Bools, labels: Floats) -> Self:
        anomaly, normal = labels == 1, labels == 0
        groups = (flagged & anomaly, flagged & normal, ~flagged & anomaly, normal)
        return cls(*(int(group.sum()) for group in groups))

    @property
    def precision(self) -> float | None:
        if not (self.normal and self.hits + self.misses):
            return None
        return ratio(self.hits, self.hits + self.false_alarms) or 0.0

    @property
    def recall(self) -> float | None:
        return ratio(self.hits, self.hits + self.misses)

    @property
    def f1(self) -> float | None:
        if self.precision is None:
            return None
        return 2 * self.hits / (2 * self.hits + self.false_alarms + self.misses)

    def figures(self) -> dict[str, float | None]:
        return {
            "precision": self.precision,
            "recall": self.recall,
            "f1": self.f1,
            "hits": self.hits,
            "false_alarms": self.false_alarms,
            "misses": self.misses,
            "false_alarm_rate": ratio(self.false_alarms, self.normal),
        }


class Interval(NamedTuple):
    """The half-open range [low, high) of cut-offs, which all flag the same events."""

    low: float
    high: float

    @classmethod
    def flagging(cls, levels: Floats, count: int) -> Self:
        """The cut-offs that flag so many of these distinct scores, which are in falling order."""
        low = float(levels[count]) if count < len(levels) else -math.inf
        return cls(low, float(levels[count - 1]) if count else math.inf)

    @property
    def middle(self) -> float:
        if self.low == -math.inf:
            return math.nextafter(self.high, -math.inf)
        middle = self.low / 2 + self.high / 2
        return middle if middle < self.high else self.low

    def figures(self) -> dict[str, object]:
        ends = [end if math.isfinite(end) else None for end in self]
        return {"cutoff": self.middle, "interval": ends}


@dataclass(frozen=True)
class Curve:
    """The true and false positives at each distinct score, for ROC and precision-recall curves."""

    levels: Floats
    hits: Floats
    false_alarms: Floats
    anomalies: float

    @classmethod
    def of(cls, scores: Floats, labels: Floats, weights: Floats | None = None) -> Self | None:
        """None unless both classes have a score. An event without one is never flagged."""
        weights = np.ones(len(labels)) if weights is None else weights
        rows = np.flatnonzero(~np.isnan(scores) & ~np.isnan(labels))
        if not 0 < labels[rows].sum() < len(rows):
            return None
        rows = rows[np.argsort(-scores[rows])]
        ranked = scores[rows]
        ends_of_ties = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        hits = np.cumsum(weights[rows] * labels[rows])[ends_of_ties]
        false_alarms = np.cumsum(weights[rows] * (1 - labels[rows]))[ends_of_ties]
        return cls(ranked[ends_of_ties], hits, false_alarms, float(weights[labels == 1].sum()))

    @property
    def precisions(self) -> Floats:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def recalls(self) -> Floats:
        return self.hits / self.anomalies

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recalls, prepend=0) @ self.precisions)

    @property
    def roc_auc(self) -> float:
        area = np.trapezoid(np.append(0, self.recalls), np.append(0, self.false_alarms))
        return float(area / self.false_alarms[-1])

    def best(self) -> tuple[float, Interval]:
        """The best F1 and its cut-offs. Of equals, the one with the fewest alarms."""
        f1 = 2 * self.hits / (self.hits + self.false_alarms + self.anomalies)
        place = int(f1.argmax())
        return float(f1[place]), Interval.flagging(self.levels, place + 1)
