"""Labels that are neither blank nor of a known spelling."""

from collections import Counter

import numpy as np

from stream_outlier.batch import Table
from stream_outlier.config import Config
from stream_outlier.features.labels import read_labels
from stream_outlier.render.text import count, printable

_SPELLINGS_SHOWN = 5


def unknown_labels(table: Table, config: Config) -> Counter[str]:
    """Count a table's labels of each unknown spelling."""
    if not config.label:
        return Counter()
    column = table.texts[config.label.field]
    unread = column.codes[np.isnan(read_labels(column)) & (column.codes >= 0)]
    spellings: Counter[str] = Counter()
    for code, rows in zip(*np.unique(unread, return_counts=True), strict=True):
        spellings[column.values[code].strip()] += int(rows)
    del spellings[""]
    return spellings


def describe_unknown(spellings: Counter[str]) -> str:
    common = spellings.most_common(_SPELLINGS_SHOWN)
    shown = ", ".join(f"'{printable(text[:40])}' ({rows:,})" for text, rows in common)
    return (
        f"Left out for an unknown spelling: {count(spellings.total(), 'label')}, such as {shown}. "
        "Write 1, true or yes for an anomaly, and 0, false or no for a normal event."
    )
