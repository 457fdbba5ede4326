"""Take the rows of a table that are fit to score, and say why the others are not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Bools, Floats, Ints, Key, Rejection, Table, Text
from stream_outlier.config import Config
from stream_outlier.core.key_index import combine
from stream_outlier.features.conditions import fields_of, select
from stream_outlier.features.labels import LateLabels, read_labels
from stream_outlier.features.options import FeatureOptions
from stream_outlier.formats.fields import Fields
from stream_outlier.kernels.hashing import identify
from stream_outlier.model.limits import MAX_KEY_CHARACTERS

_NO_ROWS = np.empty(0, np.int64)


class ExtractedRows(NamedTuple):
    rows: Ints
    """The table's rows that were taken. The other arrays have an entry for each."""
    values: Floats
    """One column for each feature, before aggregation and transforms."""
    times: Ints | None
    labels: Floats | None
    key_codes: Ints
    keys: list[Key]
    rejected: list[Rejection]
    blanks: dict[str, int]
    filtered: int
    late: LateLabels | None
    selected: Bools
    """Which of the table's rows meet `where`."""

    def positions(self) -> Ints:
        """Where each row that was taken stands among those that were not rejected."""
        kept = ~self.selected
        kept[self.rows] = True
        if self.late:
            kept[self.late.rows] = True
        return np.cumsum(kept)[self.rows] - 1


def fields_for(config: Config) -> Fields:
    """What a config needs of its input."""
    numbers = [each.field for each in config.features if each.reads == "number" and each.field]
    texts = [*config.key, *config.categories, *config.entities]
    for where in (config.where, *(feature.where for feature in config.features)):
        numbers += fields_of(where, "numbers")
        texts += fields_of(where, "texts")
    label = [config.label.field] if config.label else []
    texts += [config.label.id] if config.label and config.label.id else []
    return Fields(
        tuple(dict.fromkeys(numbers)),
        tuple(dict.fromkeys(texts + label)),
        config.time,
        frozenset(label),
        config.label.field if config.label and config.label.id else None,
    )


def extract(table: Table, config: Config) -> ExtractedRows:
    features, values = config.features, np.empty((table.size, len(config.features)))
    for index, feature in enumerate(features):
        values[:, index] = _input_of(feature, table)
    blank, selected = np.isnan(values), select(config.where, table)
    rejected, taken = list(table.rejected), selected.copy()
    labels = read_labels(table.texts[config.label.field]) if config.label else None
    ids = identify(table.texts[config.label.id]) if config.label and config.label.id else None
    late_rows = _NO_ROWS
    if ids is not None and labels is not None:
        # A late label has an id, a label and no field of any feature.
        bare = blank[:, [feature.field is not None for feature in features]].all(axis=1)
        late_rows = np.flatnonzero(~np.isnan(ids + labels) & bare)
        taken[late_rows] = False
    filtered = int(table.size - np.count_nonzero(taken) - len(late_rows))
    for unfit, reason, cause in _faults(table, config.key, blank):
        rows = np.flatnonzero(unfit & taken)
        rejected += (table.origin.reject(row, reason, cause) for row in rows.tolist())
        taken[rows] = False
    blanks = {}
    if np.count_nonzero(blank):
        counts = blank[taken].sum(axis=0).tolist()
        blanks = {each.title: count for each, count in zip(features, counts, strict=True) if count}
    if config.aggregate:
        _apply_conditions(values, features, table)
    (rows,), times = taken.nonzero(), table.times
    key_columns = [table.texts[field] for field in config.key]
    if len(rows) < table.size:
        values, times = values.take(rows, axis=0), None if times is None else times[rows]
        key_columns = [Text(codes[rows], texts) for codes, texts in key_columns]
    late = None
    if labels is not None and ids is not None:
        before = np.searchsorted(rows, late_rows)
        late = LateLabels(ids[rows], late_rows, before, ids[late_rows], labels[late_rows])
    labels = None if labels is None else labels[rows]
    codes, keys = combine(key_columns, len(rows))
    return ExtractedRows(
        rows, values, times, labels, codes, keys, rejected, blanks, filtered, late, selected
    )


def _faults(table: Table, key: Sequence[str], blank: Bools) -> Iterator[tuple[Bools, str, str]]:
    """Rows that cannot be scored, with the reason and the cause."""
    for field in key:
        codes, texts = table.texts[field]
        if np.count_nonzero(missing := codes < 0):
            yield missing, "key", f"the key field {field!r} is missing or empty"
        if texts and max(map(len, texts)) > MAX_KEY_CHARACTERS:
            too_long = np.array([len(text) > MAX_KEY_CHARACTERS for text in texts])
            yield too_long[codes], "key", f"{field!r} is over {MAX_KEY_CHARACTERS} characters"
    if np.count_nonzero(blank):
        yield np.asarray(blank.all(axis=1)), "blank", "no feature has a usable number"


def _input_of(feature: FeatureOptions, table: Table) -> Floats | float:
    if feature.field is None:
        return 1.0
    if feature.transforms and feature.reads == "category":
        return identify(table.texts[feature.field])
    values = table.numbers[feature.field]
    low, high = feature.range or (None, None)
    if low is not None:
        values = np.where(values < low, np.nan, values)
    if high is not None:
        values = np.where(values > high, np.nan, values)
    return values


def _apply_conditions(values: Floats, features: tuple[FeatureOptions, ...], table: Table) -> None:
    """A share is the mean of ones and zeros. Other aggregates pass over what is not selected."""
    for index, feature in enumerate(features):
        if feature.aggregate == "share":
            values[:, index] = select(feature.where, table)
        elif feature.where:
            values[:, index] = np.where(select(feature.where, table), values[:, index], np.nan)
