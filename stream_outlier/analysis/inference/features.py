"""Infers the features, the label field, and whether the rows are a series."""

from collections import defaultdict
from typing import Any

import numpy as np

from stream_outlier.analysis.inference.angles import period_of
from stream_outlier.analysis.inference.choices import Choice, listed
from stream_outlier.analysis.inference.fields import Field, vocabulary
from stream_outlier.analysis.inference.streams import SampleStreams
from stream_outlier.analysis.inference.time import has_time_name, holds_epochs
from stream_outlier.features.labels import read_labels
from stream_outlier.model.limits import MAX_FEATURES

_LABELS = vocabulary("label labels class target truth")
_VERDICTS = _LABELS | vocabulary(
    "anomaly anomalous outlier fraud fraudulent changepoint attack fault faulty failure abnormal"
)
_IDS = vocabulary(
    "id uid uuid pid tid no nr num number code zip zipcode postcode port phone ip card account "
    "customer user merchant version seq sequence serial idx row unnamed"
)
_CALENDAR = vocabulary("year month week weekday day hour minute second index")
_AMOUNTS = vocabulary("amount amt price total cost duration latency elapsed")
_FEWEST_VALUES = 20
_MOST_CLASSES = 30
_FOLLOWS_ON = 0.3
_LONGEST_DIP = 8


def is_label(field: Field) -> bool:
    if field.words[-1] in _LABELS:
        return len(field.text.values) <= _MOST_CLASSES and field.is_whole == field.is_numeric
    has_name = field.words == ["y"] or not _VERDICTS.isdisjoint(field.words)
    return has_name and field.words[-1] not in ("count", "total", "rate") and _is_yes_or_no(field)


def choose_label(labels: list[Field]) -> Choice | None:
    for field in labels:
        if _is_yes_or_no(field) and field.filled and "changepoint" not in field.words:
            return Choice(field.name, "never scored; it only judges the results")
    return None


def _is_yes_or_no(field: Field) -> bool:
    return not np.isnan(read_labels(field.text)[field.text.codes >= 0]).any()


def choose_features(
    fields: list[Field], labels: list[Field], streams: SampleStreams
) -> tuple[list[Field], str]:
    """The fields to watch, and a reason that names the others."""
    chosen: list[Field] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for field in fields:
        objection = "label" if field in labels else _objection(field, streams)
        if not objection and len(chosen) < MAX_FEATURES:
            chosen.append(field)
        else:
            left_out[objection or f"over {MAX_FEATURES:,} features"].append(field.name)
    others = [f"{listed(names)} ({objection})" for objection, names in left_out.items()]
    return chosen, f"left out: {'; '.join(others)}" if others else "every number"


def _objection(field: Field, streams: SampleStreams) -> str | None:
    if field.filled < min(_FEWEST_VALUES, len(field.values) / 2):
        return "blank"
    if not field.is_numeric:
        return "text"
    if field.is_whole and field.words[-1] in _IDS:
        return "id"
    if field.is_whole and len(field.words) == 1 and field.words[0] in _CALENDAR:
        return "id" if field.words == ["index"] else "time"
    if holds_epochs(field) or (field.words in (["time"], ["t"]) and _is_counter(field, streams)):
        return "time"
    if has_time_name(field) and streams.times is None and _is_counter(field, streams):
        return "time"
    steps = (np.diff(field.known), np.subtract(*streams.pairs(field.numbers)[::-1]))
    if field.is_whole and any(len(each) and np.mean(each == 1) > 0.9 for each in steps):
        return "counts rows"
    return None


def _is_counter(field: Field, streams: SampleStreams) -> bool:
    """Whether a field is a counter: it only grows, but for a rare reset or a short dip."""
    before, after = streams.pairs(field.numbers)
    rises, falls = np.sum(after > before), np.flatnonzero(after < before)
    if rises < max(_FEWEST_VALUES, len(before) / 50, 100 * len(falls)):
        return False
    return all(
        after[fall] < before[fall] / 2 or after[fall : fall + _LONGEST_DIP].max() >= before[fall]
        for fall in falls
    )


def feature_of(field: Field, streams: SampleStreams, *, series: bool, windows: bool) -> Any:
    """The entry for `features`."""
    if series and not windows and (period := period_of(field, streams)):
        return {"field": field.name, "wraps": period}
    if _is_counter(field, streams):
        transform = "difference" if streams.times is None else "rate"
    elif not series and not _AMOUNTS.isdisjoint(field.words) and _has_long_tail(field):
        transform = "log"
    else:
        return field.name
    return {"field": field.name, "transforms": [transform]}


def _has_long_tail(field: Field) -> bool:
    if not field.varies:
        return False
    low, middle, high = np.quantile(field.known, [0.05, 0.5, 0.95])
    return bool(low > 0 and high - middle > 1.5 * (middle - low) and high > 2 * middle)


def sign_of_series(features: list[Field], streams: SampleStreams) -> str | None:
    """What shows the rows to be a time series, if anything: regularity or autocorrelation."""
    varying = [field for field in features if field.varies] or features
    following = sum(streams.autocorrelation(field) > _FOLLOWS_ON for field in varying)
    if following >= len(varying) / 4 and following:
        return "whose values follow on from the last"
    if streams.never_come_early:
        return "at regular intervals"
    if streams.take_turns:
        return "from sources that report in turn"
    if len(varying) == 1 and streams.times is None:
        return "in the order of its rows"
    return None
