"""The scoring step that applies `min_deviation` to features which have transforms.

A scorer applies it to the others. Here the deviation must first go back to the user's units.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from stream_outlier.batch import Floats, Structs
from stream_outlier.features.graph import Trace


def ignore_small_deviations(
    scores: Floats, attributions: Structs, traces: Sequence[Trace], least: Mapping[int, float]
) -> None:
    """Take out of each score, in place, the share of the columns within their `least` deviation."""
    if not least:
        return
    shares, columns = attributions["share"], list(least)
    traces = [traces[column] for column in columns]
    # The attributions of rows without a score are uninitialised, and the result stays NaN.
    with np.errstate(all="ignore"):
        middles = (attributions["low"] / 2 + attributions["high"] / 2).T[columns]
        usual = [
            trace.inverse(each, slice(None)) for trace, each in zip(traces, middles, strict=True)
        ]
        deviations = abs(np.array([trace.shown for trace in traces]) - usual).T
        before = shares.sum(axis=1)
        shares[:, columns] = np.where(deviations < list(least.values()), 0, shares[:, columns])
        scores *= np.sqrt(np.where(before > 0, shares.sum(axis=1) / before, 1.0))
