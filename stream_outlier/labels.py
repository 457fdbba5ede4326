"""Labels say whether an event really was an anomaly."""

import numpy as np

from stream_outlier.batch import Floats, Text
from stream_outlier.options import Options

_SPELLINGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "anomaly", "fraud"), 1.0),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", "normal"), 0.0),
}


class LabelOptions(Options):
    shorthand = "field"

    field: str
    """The field that says whether an event really was an anomaly: 1, true or yes if so."""


def read_labels(column: Text) -> Floats:
    """One for an anomaly, zero for a normal event, and NaN where the label is absent or unknown."""
    meanings = [_SPELLINGS.get(text.strip().lower(), np.nan) for text in column.values]
    return np.array([*meanings, np.nan])[column.codes]
