"""Turn what a scorer left about a row into the `features` of a record."""

from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Column, Floats, Records
from stream_outlier.records import FeatureRecord


def explain(columns: Sequence[Column], values: Floats, accounts: Records) -> list[FeatureRecord]:
    """Every feature that had a value, largest share first."""
    present = [
        (*account, column.name, value)
        for column, value, account in zip(columns, values.tolist(), accounts.tolist(), strict=True)
        if value == value
    ]
    present.sort(key=lambda entry: -entry[0])
    total = sum(entry[0] for entry in present) or 1.0
    features: list[FeatureRecord] = []
    # Beside a value that is out by itself, what the others predict says nothing.
    jointly = len(present) > 1 and present[0][1] <= present[0][-1] <= present[0][2]
    for share, low, high, joint_low, joint_high, name, value in present:
        feature = FeatureRecord(name=name, value=value, expected=[low, high], share=share / total)
        if jointly and share > 0 and low <= value <= high and not joint_low <= value <= joint_high:
            feature.update({"expected": [joint_low, joint_high], "combination": True})
        features.append(feature)
    return features


def bands(values: Floats, scores: Floats, accounts: Records) -> Floats:
    """Every value, and the two ends of its usual range, which are NaN during warm-up."""
    stacked = np.stack((values, accounts["low"], accounts["high"]))
    stacked[1:, np.isnan(scores)] = np.nan
    return stacked
