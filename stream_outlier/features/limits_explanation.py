"""The `features` of records in a batch that has breaches of hard limits."""

from typing import Any

import numpy as np

from stream_outlier.batch import Floats
from stream_outlier.features.explanation import Explanation
from stream_outlier.features.limits import Breaches
from stream_outlier.model.records import FeatureRecord


class BreachExplanation(Explanation):
    """An explanation in which a value beyond its limit leads, and is expected up to that limit."""

    def __init__(self, breaches: Breaches, shares: Floats, *learned: Any) -> None:
        """`learned` is what an `Explanation` takes."""
        super().__init__(*learned)
        self._breaches, self._shares = breaches, shares

    def _records(self, row: int) -> dict[int, FeatureRecord]:
        learned, (rows, values, limits) = super()._records(row), self._breaches
        place = int(rows.searchsorted(row))
        if place == len(rows) or rows[place] != row:
            return learned
        quantities = [self._graph.aliases.get(column, column) for column in range(limits.shape[1])]
        shares = np.bincount(quantities, self._shares[row])
        for quantity, record in learned.items():
            record["share"] = shares.item(quantity)
        leading: dict[int, FeatureRecord] = {}
        for column in np.flatnonzero(~np.isnan(limits[place])).tolist():
            quantity = quantities[column]
            value, limit = values.item(place, column), limits.item(place, column)
            usual = learned.pop(quantity)["expected"] if quantity in learned else [limit]
            leading[quantity] = FeatureRecord(
                name=self._graph.columns[column].name,
                value=value,
                expected=self._up_to(limit, value > limit, usual, column),
                share=shares.item(quantity),
                limit=limit,
            )
            self._name_category(leading[quantity], column, row)
        return dict(sorted(leading.items(), key=lambda item: -item[1]["share"])) | learned

    def _up_to(self, limit: float, above: bool, usual: list[float], column: int) -> list[float]:
        """The range from the opposite limit, or else from the far end of the usual, to `limit`."""
        feature = self._graph.chains[column].feature
        opposite = feature.alert_below if above else feature.alert_above
        ends = usual if opposite is None else [opposite]
        return [min(limit, *ends), limit] if above else [limit, max(limit, *ends)]
