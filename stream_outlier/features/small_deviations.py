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
        low, high, span = (attributions[field].T[columns] for field in ("low", "high", "span"))
        middles = low / 2 + high / 2
        # In a range that was cut off at zero, the usual level may be anywhere below the middle.
        scored = np.array([trace.steps[-1].values for trace in traces])
        middles = np.where((low == 0) & (span <= 1), scored.clip(0, middles), middles)
        usual = [
            trace.inverse(each, slice(None)) for trace, each in zip(traces, middles, strict=True)
        ]
        deviations = abs(np.array([trace.shown for trace in traces]) - usual).T
        before = shares.sum(axis=1)
        shares[:, columns] = np.where(deviations < list(least.values()), 0, shares[:, columns])
        scores *= np.sqrt(np.where(before > 0, shares.sum(axis=1) / before, 1.0))
