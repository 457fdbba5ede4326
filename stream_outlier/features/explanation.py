"""Turn what a scorer left about a batch into the `features` of records, in the user's units."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from stream_outlier.batch import Floats, Records, Text
from stream_outlier.features.chains import Chains, Trace
from stream_outlier.records import FeatureRecord

_ENDS = ["low", "high", "joint_low", "joint_high", "level"]
_LARGEST = np.finfo(np.float64).max
_LONGEST_CATEGORY = 80
_ROWS_AT_ONCE = 256


class _Entry(NamedTuple):
    """A scorer's account of one quantity, with its name and value."""

    share: float
    low: float
    high: float
    joint_low: float
    joint_high: float
    level: float
    view: int
    name: str
    value: float
    rarity: bool

    @property
    def is_ordinary(self) -> bool:
        return self.low <= self.value <= self.high

    def record(self, total: float, jointly: bool) -> FeatureRecord:
        share, low, high, joint_low, joint_high, level, view, name, value, rarity = self
        record = FeatureRecord(name=name, value=value, expected=[low, high], share=share / total)
        if rarity:
            record["rarity"] = True
        judged = level if view > 1 or view < 0 else value
        if not share or joint_low <= judged <= joint_high:
            return record
        if view == 1 or (view and self.is_ordinary):
            record.update({"value": judged, "expected": [joint_low, joint_high]})
            if view != 1:
                record["view"] = f"mean of {view}" if view > 0 else f"mean change over {-view}"
        elif jointly and self.is_ordinary:
            record.update({"expected": [joint_low, joint_high], "combination": True})
        return record


class Explanation:
    """`traces` is empty when no feature has a transform."""

    def __init__(
        self,
        chains: Chains,
        values: Floats,
        traces: Sequence[Trace],
        categories: Mapping[str, Text],
        scores: Floats,
        accounts: Records,
    ) -> None:
        self._chains, self._values, self._traces = chains, values, traces
        self._categories, self._scores, self._accounts = categories, scores, accounts
        self._block: tuple[int, Floats] | None = None

    def features(self, row: int) -> list[FeatureRecord]:
        """Every quantity that had a value, largest share first."""
        if np.isnan(self._scores[row]):
            return []
        present = sorted(self._entries(row), key=lambda entry: -entry.share)
        total = sum(entry.share for entry in present) or 1.0
        # Beside a value that is out by itself, what the others predict says nothing.
        jointly = len(present) > 1 and present[0].is_ordinary
        return [entry.record(total, jointly) for entry in present]

    def bands(self) -> Floats:
        """Every value, and the two ends of its usual range, which are NaN where there is none."""
        if self._traces:
            stacked = self._in_users_units(slice(None))[:3]
            stacked[1:, np.isnan(self._values)] = np.nan
        else:
            stacked = np.stack((self._values, self._accounts["low"], self._accounts["high"]))
        stacked[1:, np.isnan(self._scores)] = np.nan
        return stacked

    def ignore_small_deviations(self) -> None:
        """Take out of each score the share of transformed features within their min_deviation."""
        for (feature, _, _, columns), trace in zip(self._chains.chains, self._traces, strict=False):
            if not (feature.transforms and feature.min_deviation):
                continue
            accounts, shares = self._accounts[:, columns], self._accounts["share"]
            # Rows without a score have no accounts either: whatever stands there is ignored.
            with np.errstate(all="ignore"):
                usual = _undo(trace, (accounts["low"] / 2 + accounts["high"] / 2).T, slice(None))
                before = shares.sum(axis=1)
                shares[:, columns][(abs(trace.shown - usual) < feature.min_deviation).T] = 0
                self._scores *= np.sqrt(np.where(before > 0, shares.sum(axis=1) / before, 1.0))

    def _entries(self, row: int) -> list[_Entry]:
        accounts, values = self._accounts[row].tolist(), self._values[row].tolist()
        if not self._traces:
            return [
                _Entry._make((*account, column.name, value, False))
                for column, value, account in zip(
                    self._chains.columns, values, accounts, strict=True
                )
                if value == value and account[1] == account[1]
            ]
        by_quantity: dict[int, list[tuple[float, int, list[float]]]] = {}
        for column, (first, levels) in enumerate(zip(self._firsts, self._levels(row), strict=True)):
            share, low, *_, view = accounts[column]
            if values[column] == values[column] and low == low:
                by_quantity.setdefault(first[0], []).append((share, view, levels))
        entries = []
        for column, views in by_quantity.items():
            _, view, (value, low, high, joint_low, joint_high, level) = max(views)
            if view < 0:  # A change of transformed values has no way back to the user's units.
                view, joint_low, joint_high = 0, low, high
            share, name = sum(each[0] for each in views), self._name(column, row)
            rarity = self._firsts[column][2] is not None
            entries.append(
                _Entry(share, low, high, joint_low, joint_high, level, view, name, value, rarity)
            )
        return entries

    @cached_property
    def _firsts(self) -> list[tuple[int, str, str | None]]:
        """For each column: the first that shows the same quantity, its name, its category field."""
        seen: dict[tuple[str, int], tuple[int, str, str | None]] = {}
        firsts = []
        for feature, steps, shown, columns in self._chains.chains:
            field = feature.field if feature.reads == "category" else None
            apart = shown == len(steps) - 1
            for part, column in enumerate(range(columns.start, columns.stop)):
                name = self._chains.columns[column].name if apart else feature.title
                firsts.append(seen.setdefault((steps[shown], part * apart), (column, name, field)))
        return firsts

    def _name(self, column: int, row: int) -> str:
        _, name, field = self._firsts[column]
        if field is None:
            return name
        codes, texts = self._categories[field]
        return f"{name}={texts[codes[row]][:_LONGEST_CATEGORY]}"

    def _levels(self, row: int) -> list[list[float]]:
        """Anomalies come in runs, and a block of rows costs little more than one."""
        start = row - row % _ROWS_AT_ONCE
        if not self._block or self._block[0] != start:
            self._block = start, self._in_users_units(slice(start, start + _ROWS_AT_ONCE))
        levels: list[list[float]] = self._block[1][:, row - start].T.tolist()
        return levels

    def _in_users_units(self, rows: slice) -> Floats:
        """The value, the four ends of its ranges and its level, by row and column."""
        ends = structured_to_unstructured(self._accounts[rows][_ENDS]).T
        levels = np.empty((1 + len(_ENDS), *ends.shape[1:]))
        for chain, trace in zip(self._chains.chains, self._traces, strict=True):
            with np.errstate(all="ignore"):
                undone = _undo(trace, np.ascontiguousarray(ends[:, chain.columns]), rows)
            levels[0, chain.columns] = trace.shown[:, rows]
            lowest = np.where(trace.signed[:, rows], -_LARGEST, 0.0)
            levels[1:, chain.columns] = np.clip(undone, lowest, _LARGEST)
        return levels.transpose(0, 2, 1)


def _undo(trace: Trace, levels: Floats, rows: slice) -> Floats:
    for undo in trace.undos:
        levels = undo(levels, rows)
    return levels
