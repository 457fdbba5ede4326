"""How new a series' behaviour is, seen at several time scales.

Each feature is viewed as its means over a few spans, and as its mean change. A view is novel by its
distance to the nearest level that it has had before, as a share of the ground that it covers, over
how novel it has been of late. The score is the mean over the views, of the most novel feature.

It assumes no distribution, and suits operational series with spikes, steps and cycles. It looks at
one feature at a time, and a mild anomaly that it has seen once is no longer novel.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.model.limits import MAX_WINDOW
from stream_outlier.scorers.base import WARM_UP, Scored, ScorerOptions
from stream_outlier.scorers.parts.blocks import Blocks
from stream_outlier.scorers.parts.feature_stats import (
    SCALE_FIELDS,
    VALUES_TO_BE_READY,
    account_for_view,
    attribute,
    has_varied,
    is_ignored,
    is_known,
    observe,
    read_row,
    reading_of,
    spread_for,
)
from stream_outlier.scorers.parts.moments import FIRST_ROWS, early_rows
from stream_outlier.scorers.parts.ring_buffer import WindowScorer, by_key, points_of
from stream_outlier.scorers.parts.sorted_pages import (
    NO_LEVEL,
    Pages,
    nearest_level,
    new_pages,
    turn_page,
    whole_pages,
)
from stream_outlier.scorers.parts.views import (
    CARE_FIELDS,
    JUDGED,
    LEARNED_RANGES,
    REMEMBERED,
    VIEW,
    level_of,
    noise_sigmas,
    note_with_care,
    remember_level,
    survey,
)

_FEATURE = np.dtype([("jitter", "f8"), ("given", "i8"), *CARE_FIELDS, *SCALE_FIELDS], align=True)

_LEAST_NOVELTY = 0.01
_HABIT_MEMORY = 300
_LEVELS_TO_BE_READY = 30
_NOISE_SIGMAS = 4.0
_NOISE_DISCOUNT = 0.02
_STEPS_OF_GROUND = 10.0
_LARGEST_NOVELTY = 1e150

Spans = tuple[Annotated[int, Field(ge=2, le=1_000)], ...]


class NoveltyOptions(ScorerOptions):
    """How far a series is from anything that it has done before, at several time scales."""

    type: Literal["novelty"] = "novelty"
    window: int = Field(8_192, ge=50, le=MAX_WINDOW)
    """How many of each key's latest events are remembered. Up to an eighth leave at a time."""
    means: Spans = Field((4, 16, 64), max_length=8)
    """The numbers of events over which the value is averaged, beside the value itself."""
    changes: Spans = Field((16,), max_length=8)
    """The numbers of events over which the size of its changes is averaged."""

    def build(self, columns: Sequence[Column]) -> "NoveltyScorer":
        return NoveltyScorer(self, columns)


class _Settings(NamedTuple):
    window: int
    page: int
    spans: Ints
    """Positive for a mean, negative for a mean change. The first is 1: the value itself."""


class NoveltyScorer(WindowScorer):
    def __init__(self, options: NoveltyOptions, columns: Sequence[Column]) -> None:
        spans = np.array([1, *options.means, *(-span for span in options.changes)])
        self._settings = _Settings(*whole_pages(options.window), spans)
        super().__init__(columns, self._settings.window, WARM_UP, len(spans), NO_LEVEL)
        width = self.width
        self.per_key("features", _FEATURE, width)
        self.per_key("views", VIEW, width, len(spans))
        self.per_key("first", np.float64, width, FIRST_ROWS, 1, blank=np.nan)
        self.per_key("recent", np.float64, width, 2, 2 * abs(spans).max() + 1)

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        state = (*self.arrays.values(), self.blocks)
        return _run, batch.values, batch.slots, scored, self._settings, self.rules, *state


class _Series(NamedTuple):
    """What one key holds of one feature."""

    head: Struct
    feature: Struct
    views: Structs
    first: Floats
    recent: Floats
    levels: Floats
    """The window: a row for each view."""
    pages: Pages
    spans: Ints


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: _Settings,
    rules: Structs,
    heads: Structs,
    features: Structs,
    views: Structs,
    first: Floats,
    recent: Floats,
    blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    width, spans = values.shape[1], settings.spans
    event, pages = np.empty(width), new_pages(settings.window, settings.page)
    for slot, own in by_key(slots, rows):
        usable = [row for row in own if read_row(values, row, event)]
        head = heads[slot]
        count = head.count
        levels = points_of(blocks, slot, width * len(spans), count + learn * len(own), pages.window)
        # Features are independent, and taking one at a time keeps its levels in the cache.
        for column in range(width):
            head.count = count
            series = _Series(
                head,
                features[slot, column],
                views[slot, column],
                first[slot, column],
                recent[slot, column],
                levels[column * len(spans) : (column + 1) * len(spans)],
                pages,
                spans,
            )
            for row in usable:
                value = event[0] = reading_of(values[row, column])
                if head.count >= WARM_UP:
                    _note(value, series)
                    _judge(value, series, rules, scored, row, column, learn)
                    if learn:
                        _learn(value, series)
                elif learn:
                    for early in early_rows(series.first, head, event[:1], LEARNED_RANGES):
                        _note(early[0], series)
                        _learn(early[0], series)


@inlined
def _note(value: float, series: _Series) -> None:
    if not math.isnan(value):
        warm = series.head.count >= WARM_UP
        note_with_care(series.feature, series.views[0], series.recent, value, warm)


@lean
def _judge(
    value: float,
    series: _Series,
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
    step = feature.grain or spread_for(feature, value)
    # A mean resolves less than one step only if the value moves between steps.
    varies = has_varied(feature)
    total = most = 0.0
    beyond_noise = _is_structured(feature, series.views[0], bar)
    for index, view in enumerate(series.views):
        span = spans[index]
        if view.count < (max(_LEVELS_TO_BE_READY, abs(span)) if index else 1):
            continue
        level = level_of(feature, series.recent[JUDGED], span, 0) if index else value
        near = nearest_level(series.levels[index], series.head.count, series.pages, level)
        novelty = _novelty(view, level, near, step / (abs(span) if varies else 1))
        # A view that has had few separate levels is easily surprised.
        youth = (span / view.count) ** 2
        surprise = novelty / (view.habit + _LEAST_NOVELTY + youth)
        total += surprise
        if not beyond_noise:
            sigmas = noise_sigmas(view, level, span, feature.jitter, step)
            beyond_noise = sigmas > bar * (1 + 10 / feature.seen)
        if surprise > most and explain:
            most = surprise
            _account(scored.attributions[row, column], view, span, level, near)
        if learn:
            view.habit += (min(novelty, 1.0) - view.habit) / min(feature.seen, _HABIT_MEMORY)
    # White noise breaks its own records now and then, which is no news.
    total *= (1.0 if beyond_noise else _NOISE_DISCOUNT) / len(spans)
    if not is_ignored(feature, rules[column], value):
        scored.scores[row] = max(scored.scores[row], total)
        if explain:
            scored.attributions[row, column].share = total


@inlined
def _novelty(view: Struct, level: float, near: float, step: float) -> float:
    if math.isinf(near):
        return 0.0
    gap = abs(level - near)
    # The range alone would let the largest spike ever hide every lesser one.
    reach = 1.5 * max(abs(level - view.mean) - gap, 0.0) + 3 * view.deviation
    ground = max((view.high - view.low + reach) / 2, _STEPS_OF_GROUND * step)
    return float(min(max(gap - step, 0.0) / ground, _LARGEST_NOVELTY))


@inlined
def _is_structured(feature: Struct, own: Struct, bar: float) -> bool:
    """In white noise the changes tell the deviation. Here they do not."""
    if own.deviation <= feature.grain or feature.jitter <= 0:
        return False
    allowed = 0.1 + 0.4 * bar / math.sqrt(own.count)
    return abs(math.log(own.deviation / feature.jitter)) > allowed


@inlined
def _account(attribution: Struct, view: Struct, span: int, level: float, near: float) -> None:
    """Expect what the view has covered, on the side where the nearest of its levels lies."""
    # `near` is worked out from its gap, in which a huge level drowns it.
    near = view.high if level > view.high else view.low if level < view.low else near
    low, high = (view.low, near) if near < level else (near, view.high)
    account_for_view(attribution, span, level, min(low, high), max(low, high))


@lean
def _learn(value: float, series: _Series) -> None:
    head, feature, pages, recent = (
        series.head,
        series.feature,
        series.pages,
        series.recent[REMEMBERED],
    )
    position, warm = head.count % pages.window, head.count >= WARM_UP
    head.count += 1
    page_is_full = head.count % pages.length == 0
    for index, view in enumerate(series.views):
        levels, span = series.levels[index], series.spans[index]
        # A level is remembered once the view has moved past every value in it.
        back = abs(span) - 1
        usable = not math.isnan(value) and feature.given >= back + abs(span) + (span < 0)
        levels[position] = level_of(feature, recent, span, back) if usable else NO_LEVEL
        if usable:
            remember_level(view, levels[position])
        if page_is_full:
            turn_page(levels, head.count, pages)
            if head.count >= pages.window:
                survey(view, levels, pages.window)
    if math.isnan(value):
        return
    observe(feature, value, warm and feature.ready)
    feature.ready = feature.seen >= VALUES_TO_BE_READY
    feature.centre = series.views[0].mean
    feature.spread = max(series.views[0].deviation, feature.grain)
    if feature.given > 1:
        # The deviation of the white noise that has changes of this mean size.
        jitter = level_of(feature, recent, -1, 0) * math.sqrt(math.pi) / 2
        feature.jitter += (jitter - feature.jitter) / min(feature.seen - 1, pages.window)
