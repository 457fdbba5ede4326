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

from stream_outlier.batch import Batch, Column, Floats, Ints, Record, Records
from stream_outlier.jit import inlined, kernel, lean
from stream_outlier.limits import MAX_WINDOW
from stream_outlier.scorers.base import WARM_UP, Scored, ScorerOptions
from stream_outlier.scorers.blocks import Blocks
from stream_outlier.scorers.moments import FIRST_ROWS, keep_first
from stream_outlier.scorers.scales import (
    SCALE_FIELDS,
    VALUES_TO_BE_READY,
    account_for,
    account_for_view,
    has_varied,
    is_ignored,
    is_known,
    observe,
    read_row,
    spread_for,
)
from stream_outlier.scorers.views import (
    CARE_FIELDS,
    JUDGED,
    LANES,
    LEARNED_RANGES,
    REMEMBERED,
    VIEW,
    level_of,
    nearest_level,
    noise_sigmas,
    note_with_care,
    remember_level,
    survey,
)
from stream_outlier.scorers.window import WindowScorer, end_of_key, points_of

_FEATURE = np.dtype([("jitter", "f8"), ("given", "i8"), *CARE_FIELDS, *SCALE_FIELDS], align=True)

_LEAST_NOVELTY = 0.01
_HABIT_MEMORY = 300
_LEVELS_TO_BE_READY = 30
_SURVEY_EVERY = 256
_NOISE_SIGMAS = 4.0
_NOISE_DISCOUNT = 0.02
_STEPS_OF_GROUND = 10.0
_LARGEST_NOVELTY = 1e150

Spans = tuple[Annotated[int, Field(ge=2, le=1_000)], ...]


class NoveltyOptions(ScorerOptions):
    """How far a series is from anything that it has done before, at several time scales."""

    type: Literal["novelty"] = "novelty"
    window: int = Field(8_192, ge=50, le=MAX_WINDOW)
    """How many of each key's latest events are remembered."""
    means: Spans = Field((4, 16, 64), max_length=8)
    """The numbers of events over which the value is averaged, beside the value itself."""
    changes: Spans = Field((16,), max_length=8)
    """The numbers of events over which the size of its changes is averaged."""

    def build(self, columns: Sequence[Column]) -> "NoveltyScorer":
        return NoveltyScorer(self, columns)


class _Settings(NamedTuple):
    window: int
    spans: Ints
    """Positive for a mean, negative for a mean change. The first is 1: the value itself."""


class NoveltyScorer(WindowScorer):
    def __init__(self, options: NoveltyOptions, columns: Sequence[Column]) -> None:
        spans = np.array([1, *options.means, *(-span for span in options.changes)])
        width = len(columns)
        super().__init__(columns, options.window, WARM_UP, points_width=width * len(spans))
        self._settings = _Settings(options.window, spans)
        self.per_key("features", _FEATURE, width)
        self.per_key("views", VIEW, width, len(spans))
        self.per_key("first", np.float64, FIRST_ROWS, width)
        self.per_key("recent", np.float64, width, 2, 2 * abs(spans).max() + 1)

    def call(self, batch: Batch, scored: Scored) -> tuple[Any, ...]:
        state = (*self.arrays.values(), self.blocks)
        return _run, batch.values, batch.slots, scored, self._settings, self.rules, *state


class _Series(NamedTuple):
    """What one key holds."""

    head: Record
    features: Records
    views: Records
    recent: Floats
    levels: Floats
    """The window: a row for each view of each feature."""


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    settings: _Settings,
    rules: Records,
    heads: Records,
    features: Records,
    views: Records,
    first: Floats,
    recent: Floats,
    blocks: Blocks,
    rows: Ints,
    score: bool,
    learn: bool,
) -> None:
    event, lanes = np.empty(values.shape[1]), np.empty(LANES)
    end = 0
    while end < len(rows):
        start, end = end, end_of_key(slots, rows, end)
        slot = slots[rows[start]]
        head = heads[slot]
        reached = head.count + learn * (end - start)
        levels = points_of(blocks, slot, len(event) * len(settings.spans), reached, settings.window)
        series = _Series(head, features[slot], views[slot], recent[slot], levels)
        for row in rows[start:end]:
            if not read_row(values, row, event):
                continue
            if head.count >= WARM_UP:
                _note(event, series)
                _judge(event, series, rules, settings, lanes, scored, row, learn)
                if learn:
                    _learn(event, series, settings)
            elif learn and head.count >= FIRST_ROWS:
                _note(event, series)
                _learn(event, series, settings)
            elif learn and keep_first(first[slot], head, event, LEARNED_RANGES):
                for index in range(FIRST_ROWS):
                    _note(first[slot, index], series)
                    _learn(first[slot, index], series, settings)


@lean
def _note(event: Floats, series: _Series) -> None:
    for column, value in enumerate(event):
        if not math.isnan(value):
            feature, warm = series.features[column], series.head.count >= WARM_UP
            note_with_care(feature, series.views[column, 0], series.recent[column], value, warm)


@lean
def _judge(
    event: Floats,
    series: _Series,
    rules: Records,
    settings: _Settings,
    lanes: Floats,
    scored: Scored,
    row: int,
    learn: bool,
) -> None:
    spans, held = settings.spans, min(series.head.count, settings.window)
    bar = math.sqrt(_NOISE_SIGMAS**2 + 2 * math.log(len(event)))
    largest = 0.0
    for column, value in enumerate(event):
        feature, views = series.features[column], series.views[column]
        if len(scored.accounts):
            account_for(scored.accounts[row, column], feature, 0.0)
        if not is_known(feature, value):
            continue
        step = feature.grain or spread_for(feature, value)
        # A mean resolves less than one step only if the value moves between steps.
        varies = has_varied(feature)
        total = most = 0.0
        beyond_noise = _is_structured(feature, views[0], bar)
        for index, view in enumerate(views):
            if view.count < (max(_LEVELS_TO_BE_READY, abs(spans[index])) if index else 1):
                continue
            level = (
                level_of(feature, series.recent[column, JUDGED], spans[index], 0)
                if index
                else value
            )
            near = nearest_level(series.levels[column * len(spans) + index], held, level, lanes)
            novelty = _novelty(view, level, near, step / (abs(spans[index]) if varies else 1))
            # A view that has had few separate levels is easily surprised.
            youth = (abs(spans[index]) / view.count) ** 2
            surprise = novelty / (view.habit + _LEAST_NOVELTY + youth)
            total += surprise
            sigmas = noise_sigmas(view, level, spans[index], feature.jitter, step)
            beyond_noise |= sigmas > bar * (1 + 10 / feature.seen)
            if surprise > most and len(scored.accounts):
                most = surprise
                _account(scored.accounts[row, column], view, spans[index], level, near)
            if learn:
                view.habit += (min(novelty, 1.0) - view.habit) / min(feature.seen, _HABIT_MEMORY)
        # White noise breaks its own records now and then, which is no news.
        total *= (1.0 if beyond_noise else _NOISE_DISCOUNT) / len(spans)
        if not is_ignored(feature, rules[column], value):
            largest = max(largest, total)
            if len(scored.accounts):
                scored.accounts[row, column].share = total
    scored.scores[row] = largest


@inlined
def _novelty(view: Record, level: float, near: float, step: float) -> float:
    if math.isinf(near):
        return 0.0
    gap = abs(level - near)
    # The range alone would let the largest spike ever hide every lesser one.
    reach = 1.5 * max(abs(level - view.mean) - gap, 0.0) + 3 * view.deviation
    ground = max((view.high - view.low + reach) / 2, _STEPS_OF_GROUND * step)
    return float(min(max(gap - step, 0.0) / ground, _LARGEST_NOVELTY))


@inlined
def _is_structured(feature: Record, own: Record, bar: float) -> bool:
    """In white noise the changes tell the deviation. Here they do not."""
    if own.deviation <= feature.grain or feature.jitter <= 0:
        return False
    allowed = 0.1 + 0.4 * bar / math.sqrt(own.count)
    return abs(math.log(own.deviation / feature.jitter)) > allowed


@inlined
def _account(account: Record, view: Record, span: int, level: float, near: float) -> None:
    """Expect what the view has covered, on the side where the nearest of its levels lies."""
    low, high = (view.low, near) if near < level else (near, view.high)
    account_for_view(account, span, level, min(low, high), max(low, high))


@lean
def _learn(event: Floats, series: _Series, settings: _Settings) -> None:
    head, spans = series.head, settings.spans
    position, warm = head.count % settings.window, head.count >= WARM_UP
    head.count += 1
    for column, value in enumerate(event):
        feature, views, recent = (
            series.features[column],
            series.views[column],
            series.recent[column, REMEMBERED],
        )
        for index, view in enumerate(views):
            levels, span = series.levels[column * len(spans) + index], spans[index]
            # A level is remembered once the view has moved past every value in it.
            back = abs(span) - 1
            usable = not math.isnan(value) and feature.given >= back + abs(span) + (span < 0)
            levels[position] = level_of(feature, recent, span, back) if usable else np.nan
            if usable:
                remember_level(view, levels[position])
            if head.count > settings.window and head.count % _SURVEY_EVERY == 0:
                survey(view, levels, settings.window)
        if math.isnan(value):
            continue
        observe(feature, value, warm and feature.ready)
        feature.ready = feature.seen >= VALUES_TO_BE_READY
        feature.centre, feature.spread = views[0].mean, max(views[0].deviation, feature.grain)
        if feature.given > 1:
            # The deviation of the white noise that has changes of this mean size.
            jitter = level_of(feature, recent, -1, 0) * math.sqrt(math.pi) / 2
            feature.jitter += (jitter - feature.jitter) / min(feature.seen - 1, settings.window)
