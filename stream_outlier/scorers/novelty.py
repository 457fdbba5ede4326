"""Novelty: the distance from a series' moving averages to the nearest that it has had before.

Each feature has several smoothers: its value, its means over a few spans, and its mean absolute
change. A smoother's novelty is that nearest-neighbour distance as a share of its usual extent,
divided by its recent mean novelty. A feature scores the mean over its smoothers, and an event the
score of its most novel feature.

It assumes no distribution, and suits operational series with spikes, steps and cycles. It looks at
one feature at a time, and a mild anomaly that it has seen once is no longer novel.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.model.limits import MAX_WINDOW
from stream_outlier.scorers.base import WARM_UP, Scored, ScorerOptions
from stream_outlier.scorers.parts.blocks import Blocks
from stream_outlier.scorers.parts.feature_stats import (
    SCALE_FIELDS,
    attribute,
    attribute_smoothed,
    has_enough_values,
    has_varied,
    is_ignored,
    is_known,
    observe,
    read_row,
    reading_of,
    scale_for,
)
from stream_outlier.scorers.parts.moments import FIRST_ROWS, early_rows
from stream_outlier.scorers.parts.recent import mean_change_of
from stream_outlier.scorers.parts.ring_buffer import WindowScorer, by_key, points_of
from stream_outlier.scorers.parts.smoothers import (
    JUDGED,
    LEARNED_RANGES,
    REMEMBERED,
    SMOOTHER,
    SPAN,
    SPIKE_FIELDS,
    average_of,
    noise_sigmas,
    note_winsorised,
    recompute,
    remember_average,
)
from stream_outlier.scorers.parts.sorted_pages import (
    NO_VALUE,
    SortedPages,
    nearest_value,
    new_pages,
    turn_page,
    whole_pages,
)

_FEATURE = np.dtype([("jitter", "f8"), ("given", "i8"), *SPIKE_FIELDS, *SCALE_FIELDS], align=True)

_LEAST_NOVELTY = 0.01
_NOVELTY_MEMORY = 300
_AVERAGES_TO_BE_READY = 30
_NOISE_SIGMAS = 4.0
_NOISE_DISCOUNT = 0.02
_LEAST_EXTENT_IN_STEPS = 10.0
_LARGEST_NOVELTY = 1e150

_SpanLengths = tuple[Annotated[int, Field(ge=2, le=1_000)], ...]


class NoveltyOptions(ScorerOptions):
    """How far a series is from anything that it has done before, at several time scales."""

    type: Literal["novelty"] = "novelty"
    window: int = Field(8_192, ge=50, le=MAX_WINDOW)
    """How many of each key's latest events are remembered. Up to an eighth leave at a time."""
    means: _SpanLengths = Field((4, 16, 64), max_length=8)
    """The numbers of events over which the value is averaged, beside the value itself."""
    changes: _SpanLengths = Field((16,), max_length=8)
    """The numbers of events over which the size of its changes is averaged."""

    def build(self, columns: Sequence[Column]) -> "NoveltyScorer":
        return NoveltyScorer(self, columns)


class _Settings(NamedTuple):
    """The options as the kernels take them."""

    window: int
    page: int
    spans: Structs
    """A SPAN for each smoother. The first has length 1: the value itself."""


class _NoveltyArrays(NamedTuple):
    """What the scorer keeps beside its windows of averages."""

    keys: Structs
    features: Structs
    smoothers: Structs
    first: Floats
    recent: Floats


class NoveltyScorer(WindowScorer):
    """One-dimensional nearest-neighbour distances among each feature's moving averages."""

    renamed_arrays: ClassVar = {"views": "smoothers"}
    renamed_fields: ClassVar = {"habit": "mean_novelty", "gross_run": "extreme_run"}

    def __init__(self, options: NoveltyOptions, columns: Sequence[Column]) -> None:
        means = [(length, False) for length in (1, *options.means)]
        spans = np.array(means + [(length, True) for length in options.changes], SPAN)
        self._settings = _Settings(*whole_pages(options.window), spans)
        super().__init__(columns, self._settings.window, WARM_UP, len(spans), NO_VALUE)
        width = self.width
        self.per_key("features", _FEATURE, width)
        self.per_key("smoothers", SMOOTHER, width, len(spans))
        self.per_key("first", np.float64, width, FIRST_ROWS, 1, blank=np.nan)
        self.per_key("recent", np.float64, width, 2, 2 * spans["length"].max() + 1)

    def moved_by_scoring(self) -> list[NDArray[Any]]:
        return [self.arrays["features"], self.arrays["recent"]]

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        return _run, *self.arguments(batch, scored, self._settings, _NoveltyArrays)


class _FeatureState(NamedTuple):
    """What one key holds of one feature."""

    key: Struct
    feature: Struct
    smoothers: Structs
    first: Floats
    recent: Floats
    history: Floats
    """The window: a row for each smoother."""
    pages: SortedPages
    spans: Structs


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: _Settings,
    rules: Structs,
    arrays: _NoveltyArrays,
    blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    keys, features, smoothers, first, recent = arrays
    width, spans = values.shape[1], settings.spans
    event, pages = np.empty(width), new_pages(settings.window, settings.page)
    for slot, own in by_key(slots, rows):
        usable = [row for row in own if read_row(values, row, event)]
        key = keys[slot]
        count = key.count
        history = points_of(
            blocks, slot, width * len(spans), count + learn * len(own), pages.window
        )
        # Features are independent, and taking one at a time keeps its history in the cache.
        for column in range(width):
            key.count = count
            series = _FeatureState(
                key,
                features[slot, column],
                smoothers[slot, column],
                first[slot, column],
                recent[slot, column],
                history[column * len(spans) : (column + 1) * len(spans)],
                pages,
                spans,
            )
            for row in usable:
                value = event[0] = reading_of(values[row, column])
                if key.count >= WARM_UP:
                    _note(value, series)
                    _judge(value, series, rules, scored, row, column, learn)
                    if learn:
                        _learn(value, series)
                elif learn:
                    for early in early_rows(series.first, key, event[:1], LEARNED_RANGES):
                        _note(early[0], series)
                        _learn(early[0], series)


@inlined
def _note(value: float, series: _FeatureState) -> None:
    if not math.isnan(value):
        warm = series.key.count >= WARM_UP
        note_winsorised(series.feature, series.smoothers[0], series.recent, value, warm)


@lean
def _judge(
    value: float,
    series: _FeatureState,
    rules: Structs,
    scored: Scored,
    row: int,
    column: int,
    learn: bool,
) -> None:
    """Raise a row's score to this feature's, and explain the feature."""
    feature, spans, explain = series.feature, series.spans, len(scored.attributions) > 0
    if column == 0:
        scored.scores[row] = 0.0
    if explain:
        attribute(scored.attributions[row, column], feature, 0.0)
    if not is_known(feature, value):
        return
    bar = math.sqrt(_NOISE_SIGMAS**2 + 2 * math.log(len(rules)))
    step = feature.quantum or scale_for(feature, value)
    # A mean resolves less than one step only if the value moves between steps.
    varies = has_varied(feature)
    total = most = 0.0
    beyond_noise = _is_structured(feature, series.smoothers[0], bar)
    for index, smoother in enumerate(series.smoothers):
        span = spans[index]
        if smoother.count < (max(_AVERAGES_TO_BE_READY, span.length) if index else 1):
            continue
        average = average_of(feature, series.recent[JUDGED], span, 0) if index else value
        near = nearest_value(series.history[index], series.key.count, series.pages, average)
        novelty = _novelty(smoother, average, near, step / (span.length if varies else 1))
        # A young smoother has had few independent averages, so its novelty is damped.
        youth = (span.length / smoother.count) ** 2
        surprise = novelty / (smoother.mean_novelty + _LEAST_NOVELTY + youth)
        total += surprise
        if not beyond_noise:
            sigmas = noise_sigmas(smoother, average, span, feature.jitter, step)
            beyond_noise = sigmas > bar * (1 + 10 / feature.seen)
        if surprise > most and explain:
            most = surprise
            _attribute(scored.attributions[row, column], smoother, span, average, near)
        if learn:
            smoother.mean_novelty += (min(novelty, 1.0) - smoother.mean_novelty) / min(
                feature.seen, _NOVELTY_MEMORY
            )
    # White noise breaks its own records now and then, which is no news.
    total *= (1.0 if beyond_noise else _NOISE_DISCOUNT) / len(spans)
    if not is_ignored(feature, rules[column], value):
        scored.scores[row] = max(scored.scores[row], total)
        if explain:
            scored.attributions[row, column].share = total


@inlined
def _novelty(smoother: Struct, average: float, near: float, step: float) -> float:
    if math.isinf(near):
        return 0.0
    distance = abs(average - near)
    # The range alone would let the largest spike ever hide every lesser one.
    reach = 1.5 * max(abs(average - smoother.mean) - distance, 0.0) + 3 * smoother.deviation
    extent = max((smoother.high - smoother.low + reach) / 2, _LEAST_EXTENT_IN_STEPS * step)
    return float(min(max(distance - step, 0.0) / extent, _LARGEST_NOVELTY))


@inlined
def _is_structured(feature: Struct, own: Struct, bar: float) -> bool:
    """Whether a feature is autocorrelated: its changes do not fit white noise of its deviation."""
    if own.deviation <= feature.quantum or feature.jitter <= 0:
        return False
    allowed = 0.1 + 0.4 * bar / math.sqrt(own.count)
    return abs(math.log(own.deviation / feature.jitter)) > allowed


@inlined
def _attribute(
    attribution: Struct, smoother: Struct, span: Struct, average: float, near: float
) -> None:
    """Give as the expected range what the smoother has covered, up to the nearest average."""
    # `near` was rebuilt from a difference, which loses it to rounding if the average is huge.
    if average > smoother.high:
        near = smoother.high
    elif average < smoother.low:
        near = smoother.low
    low, high = (smoother.low, near) if near < average else (near, smoother.high)
    attribute_smoothed(attribution, span.length, average, min(low, high), max(low, high))
    attribution.of_changes = span.of_changes


@lean
def _learn(value: float, series: _FeatureState) -> None:
    key, feature, pages = series.key, series.feature, series.pages
    recent = series.recent[REMEMBERED]
    position, warm = key.count % pages.window, key.count >= WARM_UP
    key.count += 1
    page_is_full = key.count % pages.length == 0
    for index, smoother in enumerate(series.smoothers):
        history, span = series.history[index], series.spans[index]
        # An average is stored only once it shares no value with the present one.
        back = span.length - 1
        usable = not math.isnan(value) and feature.given >= back + span.length + span.of_changes
        history[position] = average_of(feature, recent, span, back) if usable else NO_VALUE
        if usable:
            remember_average(smoother, history[position])
        if page_is_full:
            turn_page(history, key.count, pages)
            if key.count >= pages.window:
                recompute(smoother, history, pages.window)
    if math.isnan(value):
        return
    observe(feature, value, warm and feature.ready)
    feature.ready = has_enough_values(feature)
    feature.location = series.smoothers[0].mean
    feature.scale = max(series.smoothers[0].deviation, feature.quantum)
    if feature.given > 1:
        # The deviation of the white noise that has changes of this mean size.
        jitter = mean_change_of(feature, recent, 1, 0) * math.sqrt(math.pi) / 2
        feature.jitter += (jitter - feature.jitter) / min(feature.seen - 1, pages.window)
