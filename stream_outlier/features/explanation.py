"""Turn what a scorer left about a batch into the `features` of records, in the user's units."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from stream_outlier.batch import Floats, Structs, Text
from stream_outlier.features.graph import FeatureGraph, Trace
from stream_outlier.model.records import FeatureRecord

_LEVELS = ["low", "high", "joint_low", "joint_high", "level"]
_LARGEST = np.finfo(np.float64).max
_LONGEST_CATEGORY = 80
_ROWS_AT_ONCE = 256

_Entry = tuple[float, int, float, tuple[Any, ...]]
"""A quantity's share, its column, its value, and the scorer's account of it."""


class Explanation:
    """`traces` is empty when no feature has a transform."""

    def __init__(
        self,
        chains: FeatureGraph,
        values: Floats,
        traces: Sequence[Trace],
        categories: Mapping[str, Text],
        scores: Floats,
        attributions: Structs,
    ) -> None:
        self._chains, self._values, self._traces = chains, values, traces
        self._categories, self._scores, self._accounts = categories, scores, attributions
        self._block: tuple[int, Floats, Structs] | None = None

    def features(self, row: int) -> list[FeatureRecord]:
        """Every quantity that had a value, largest share first."""
        entries = sorted(self._entries(row), key=itemgetter(0), reverse=True)
        total = sum([entry[0] for entry in entries]) or 1.0
        columns, jointly = self._chains.columns, len(entries) > 1
        records: list[FeatureRecord] = []
        for share, column, value, attribution in entries:
            _, low, high, joint_low, joint_high, level, view = attribution
            record: FeatureRecord = {
                "name": columns[column].name,
                "value": value,
                "expected": [low, high],
                "share": share / total,
            }
            if self._categories:
                self._name_category(record, column, row)
            ordinary = low <= value <= high
            # Beside a leading value that is out by itself, what the others predict says nothing.
            if not records and not ordinary:
                jointly = False
            records.append(record)
            judged = value if view in (0, 1) else level
            if not share or joint_low <= judged <= joint_high:
                continue
            if view == 1 or (view and ordinary):
                record["value"], record["expected"] = judged, [joint_low, joint_high]
                if view != 1:
                    record["view"] = f"mean of {view}" if view > 0 else f"mean change over {-view}"
            elif jointly and ordinary:
                record["expected"], record["combination"] = [joint_low, joint_high], True
        return records

    def bands(self) -> Floats:
        """Every value, and the two ends of its usual range, which are NaN where there is none."""
        values, attributions = self._values, self._accounts
        if self._traces:
            values, attributions = self._in_users_units(slice(None))
        stacked = np.stack((values, attributions["low"], attributions["high"]))
        if self._traces:
            stacked[1:, np.isnan(self._values)] = np.nan
        stacked[1:, np.isnan(self._scores)] = np.nan
        return stacked

    def ignore_small_deviations(self) -> None:
        """Take out of each score the share of transformed features within their min_deviation."""
        if not (least := self._chains.min_deviations):
            return
        attributions, shares, columns = self._accounts, self._accounts["share"], list(least)
        traces = [self._traces[column] for column in columns]
        # Rows without a score have no accounts either: whatever stands there is ignored.
        with np.errstate(all="ignore"):
            middles = (attributions["low"] / 2 + attributions["high"] / 2).T[columns]
            usual = [
                trace.inverse(each, slice(None))
                for trace, each in zip(traces, middles, strict=True)
            ]
            deviations = abs(np.array([trace.shown for trace in traces]) - usual).T
            before = shares.sum(axis=1)
            shares[:, columns] = np.where(deviations < list(least.values()), 0, shares[:, columns])
            self._scores *= np.sqrt(np.where(before > 0, shares.sum(axis=1) / before, 1.0))

    def _entries(self, row: int) -> list[_Entry]:
        if (score := self._scores.item(row)) != score:
            return []
        values, attributions = (
            self._shown(row) if self._traces else (self._values[row], self._accounts[row])
        )
        entries = [
            (attribution[0], column, value, attribution)
            for column, (value, attribution) in enumerate(
                zip(values.tolist(), attributions.tolist(), strict=True)
            )
            if value == value and attribution[1] == attribution[1]
        ]
        return _merge_twins(entries, self._chains.aliases) if self._chains.aliases else entries

    def _name_category(self, record: FeatureRecord, column: int, row: int) -> None:
        feature = self._chains.chains[column].feature
        if feature.field and feature.reads == "category":
            codes, texts = self._categories[feature.field]
            record["name"] += f"={texts[codes[row]][:_LONGEST_CATEGORY]}"
            record["rarity"] = True

    def _shown(self, row: int) -> tuple[Floats, Structs]:
        """A row in the user's units. Anomalies come in runs, and a block costs little more."""
        start = row - row % _ROWS_AT_ONCE
        if not self._block or self._block[0] != start:
            rows = slice(start, start + _ROWS_AT_ONCE)
            values, attributions = self._in_users_units(rows)
            values[np.isnan(self._values[rows])] = np.nan
            # A change of transformed values has no way back to the user's units.
            changes = attributions["view"] < 0
            for field, instead in ("joint_low", "low"), ("joint_high", "high"):
                attributions[field][changes] = attributions[instead][changes]
            attributions["view"][changes] = 0
            self._block = start, values, attributions
        _, values, attributions = self._block
        return values[row - start], attributions[row - start]

    def _in_users_units(self, rows: slice) -> tuple[Floats, Structs]:
        """The values and accounts of these rows."""
        attributions, traces = self._accounts[rows].copy(), self._traces
        scored = np.stack([attributions[field].T for field in _LEVELS], axis=1)
        with np.errstate(all="ignore"):
            undone = np.array(
                [trace.inverse(each, rows) for trace, each in zip(traces, scored, strict=True)]
            )
        lowest = np.where([trace.signed[rows] for trace in traces], -_LARGEST, 0.0)
        for index, field in enumerate(_LEVELS):
            attributions[field] = undone[:, index].clip(lowest, _LARGEST).T
        return np.array([trace.shown[rows] for trace in traces]).T, attributions


def _merge_twins(entries: list[_Entry], aliases: Mapping[int, int]) -> list[_Entry]:
    """One entry for each quantity, with the sum of its shares and the account of the largest."""
    by_quantity: dict[int, list[_Entry]] = {}
    for entry in entries:
        by_quantity.setdefault(aliases.get(entry[1], entry[1]), []).append(entry)
    return [
        (sum(entry[0] for entry in alike), column, *max(alike, key=itemgetter(0))[2:])
        for column, alike in by_quantity.items()
    ]
