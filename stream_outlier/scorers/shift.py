"""How far each channel's level has moved from its baseline, for faults that are small and last.

The mean of a channel's latest values is measured in its own sigmas, with more room for channels
that wander by nature. A channel that passes `sigmas` is displaced: its baseline stops learning, and
its score stays above `sigmas` until it has come most of the way back. The other channels go on
learning. It overlooks a drift that is slower than its memory.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from stream_outlier.batch import Batch, Bools, Column, Floats, Ints, Struct, Structs
from stream_outlier.kernels.jit import inlined, kernel, lean
from stream_outlier.options import Tuning
from stream_outlier.scorers.base import WARM_UP, Scored, Scorer, ScorerOptions
from stream_outlier.scorers.parts.feature_stats import (
    EXPECTED_SIGMAS,
    HEAD,
    LARGEST_SIGMAS,
    LONGEST_MEMORY,
    SCALE_FIELDS,
    VALUES_TO_BE_READY,
    account_for_view,
    attribute,
    is_ignored,
    is_known,
    observe,
    patience_of,
    read_row,
    rules_of,
    sigmas_of,
    spread_for,
)
from stream_outlier.scorers.parts.moments import FIRST_ROWS, FIRST_ROWS_REACH, early_rows
from stream_outlier.scorers.parts.recent import mean_of, note_value

_CHANNEL = np.dtype(
    [
        ("wander", "f8"),  # the deviation of the level
        ("noise", "f8"),  # the deviation of single values round the level
        ("tolerance", "f8"),  # one sigma of the level
        ("extreme", "f8"),  # the sigmas that single values have reached of late, faults aside
        ("last_sigmas", "f8"),
        ("side", "f8"),  # 1 or -1 while displaced
        ("peak", "f8"),
        ("jolted", "i8"),  # for how many more values a spike makes a smaller move count
        ("displaced", "i8"),  # for how many values
        ("settling", "i8"),  # for how many more values the baseline follows the level
        ("given", "i8"),
        *SCALE_FIELDS,
    ],
    align=True,
)

_MATURE = 300
"""The values after which a channel's wander is known well enough to be trusted in full."""
_SLOWER = 3
_BACK_SIGMAS, _BACK_SHARE = 1.0, 0.25
_LEARNED_SIGMAS = 1.75
"""Well below this, clipping would narrow a channel's wander, and so itself, without end."""
_HEADROOM = 1.5
_AFTER_A_SPIKE, _WHEN_STEADY = 0.6, 0.75
"""The shares of `sigmas` that displace a channel after a spike, and if the slower level agrees."""
_LEAST_NOISE_SHARE = 0.15
_LEAST_STEP_SHARE = 0.1


class ShiftOptions(ScorerOptions):
    """The largest move of any feature's level from its baseline, in sigmas."""

    type: Literal["shift"] = "shift"
    over: int = Field(12, ge=2, le=1_000)
    """How many values make up a level."""
    sigmas: Tuning[float] = Field(5.5, gt=2)
    """The move at which a feature counts as displaced. Use it as a fixed threshold too."""
    half_life: Tuning[float] = Field(400, ge=10)
    """After so many events, what a baseline has learned counts half."""

    def build(self, columns: Sequence[Column]) -> "ShiftScorer":
        return ShiftScorer(self, columns)


class _Settings(NamedTuple):
    over: int
    sigmas: float
    least_weight: float


class ShiftScorer(Scorer):
    def __init__(self, options: ShiftOptions, columns: Sequence[Column]) -> None:
        super().__init__(columns)
        least_weight = 1 - 0.5 ** (1 / options.half_life)
        self._settings = _Settings(options.over, float(options.sigmas), least_weight)
        self._rules = rules_of(columns)
        self.per_key("heads", HEAD)
        self.per_key("features", _CHANNEL, self.width)
        self.per_key("first", np.float64, FIRST_ROWS, self.width, blank=np.nan)
        self.per_key("recent", np.float64, self.width, _SLOWER * options.over)

    def run(self, batch: Batch, scored: Scored, score: bool, learn: bool) -> None:
        state = self.arrays.values()
        _run(batch.values, batch.slots, scored, learn, self._settings, self._rules, *state)

    def warming(self, slots: Ints) -> Bools:
        return self.arrays["heads"]["count"][slots] < WARM_UP


@kernel
def _run(
    values: Floats,
    slots: Ints,
    scored: Scored,
    learn: bool,
    settings: _Settings,
    rules: Structs,
    heads: Structs,
    channels: Structs,
    first: Floats,
    recent: Floats,
) -> None:
    event = np.empty(values.shape[1])
    for row, slot in enumerate(slots):
        head = heads[slot]
        if not read_row(values, row, event):
            continue
        if head.count >= WARM_UP:
            _judge(event, channels[slot], recent[slot], rules, settings, scored, row, learn)
        elif learn:
            for early in early_rows(first[slot], head, event, FIRST_ROWS_REACH):
                _warm(early, head, channels[slot], recent[slot], settings)


@lean
def _warm(
    event: Floats, head: Struct, channels: Structs, recent: Floats, settings: _Settings
) -> None:
    head.count += 1
    for column, value in enumerate(event):
        if not math.isnan(value):
            _learn_young(channels[column], recent[column], value, settings)


@inlined
def _learn_young(channel: Struct, recent: Floats, value: float, settings: _Settings) -> None:
    if channel.seen == 0:
        channel.centre = value
    elif channel.ready and channel.noise > 0:
        reach = 2 * settings.sigmas * channel.spread
        value = min(max(value, channel.centre - reach), channel.centre + reach)
    note_value(channel, recent, value)
    _learn(channel, value, mean_of(channel, recent, settings.over, 0), False, settings)


@lean
def _judge(
    event: Floats,
    channels: Structs,
    recent: Floats,
    rules: Structs,
    settings: _Settings,
    scored: Scored,
    row: int,
    learn: bool,
) -> None:
    largest, finest, repaired = 0.0, 1.0, False
    for column, value in enumerate(event):
        channel, score = channels[column], 0.0
        if len(scored.attributions):
            attribute(scored.attributions[row, column], channel, 0.0)
        if not is_known(channel, value):
            if learn and not math.isnan(value):
                _learn_young(channel, recent[column], value, settings)
            continue
        sigmas = sigmas_of(channel, value)
        note_value(channel, recent[column], _tamed(channel, value, sigmas))
        spike = abs(sigmas) * settings.sigmas / max(settings.sigmas, _HEADROOM * channel.extreme)
        if learn and not channel.side:
            channel.extreme *= 1 - settings.least_weight / 8
            channel.extreme = max(channel.extreme, abs(sigmas) * (spike < 1.5 * settings.sigmas))
        level = mean_of(channel, recent[column], settings.over, 0)
        slower = mean_of(channel, recent[column], _SLOWER * settings.over, 0)
        tolerance = channel.tolerance or spread_for(channel, level or slower)
        # A young channel has not shown yet how far it wanders.
        tolerance *= max(_MATURE / channel.seen, 1.0) ** 2
        shift, lasting = _sigmas(level, channel, tolerance), _sigmas(slower, channel, tolerance)
        jolted = spike > settings.sigmas
        channel.jolted = _SLOWER * settings.over if jolted else max(channel.jolted - 1, 0)
        repaired |= _follow(channel, shift, lasting, settings)
        if not is_ignored(channel, rules[column], level):
            score = (
                settings.sigmas + abs(shift) if channel.side else min(abs(shift), settings.sigmas)
            )
        if not is_ignored(channel, rules[column], value):
            score = max(score, spike)
        largest = max(largest, score)
        finest = min(finest, channel.grain / channel.spread if channel.grain else 1.0)
        if len(scored.attributions):
            attribution, margin = (
                scored.attributions[row, column],
                EXPECTED_SIGMAS * channel.tolerance,
            )
            attribution.share = score * score
            account_for_view(
                attribution, settings.over, level, channel.centre - margin, channel.centre + margin
            )
        if learn and channel.settling and abs(shift) > _BACK_SIGMAS:
            channel.centre = level
        elif learn and not channel.side:
            _learn(channel, value, level, True, settings)
    if repaired:
        # What ends one channel's fault also ends the displacements that came with it.
        for channel in channels:
            if channel.side:
                _settle(channel, settings)
    scored.scores[row], scored.resolutions[row] = largest, finest


@inlined
def _tamed(channel: Struct, value: float, sigmas: float) -> float:
    """A lone spike alerts by itself, and must not move the level for many events to come."""
    previous, channel.last_sigmas = channel.last_sigmas, sigmas
    if abs(sigmas) < EXPECTED_SIGMAS or previous * math.copysign(1, sigmas) > EXPECTED_SIGMAS:
        return value
    return float(channel.centre + math.copysign(EXPECTED_SIGMAS, sigmas) * channel.spread)


@inlined
def _sigmas(level: float, channel: Struct, tolerance: float) -> float:
    return float(min(max((level - channel.centre) / tolerance, -LARGEST_SIGMAS), LARGEST_SIGMAS))


@inlined
def _follow(channel: Struct, shift: float, lasting: float, settings: _Settings) -> bool:
    """Decide whether a channel is displaced. Returns whether a gross displacement just ended."""
    if channel.settling:
        channel.displaced += 1
        moving = abs(shift - lasting) > EXPECTED_SIGMAS and channel.displaced < _MATURE
        channel.settling = _SLOWER * settings.over if moving else channel.settling - 1
    elif not channel.side:
        along = lasting * math.copysign(1, shift)
        steady = along > _WHEN_STEADY * settings.sigmas
        share = _AFTER_A_SPIKE if channel.jolted else _WHEN_STEADY if steady else 1.0
        if abs(shift) > share * settings.sigmas and along > _BACK_SIGMAS:
            channel.side, channel.peak, channel.displaced = math.copysign(1, shift), 0.0, 0
    else:
        channel.peak = max(channel.peak, abs(lasting))
        channel.displaced += 1
        near = _BACK_SHARE * channel.peak
        back = lasting * channel.side < max(_BACK_SIGMAS, near)
        back &= shift * channel.side < max(settings.sigmas, near)
        if back or channel.displaced > patience_of(channel.seen, LONGEST_MEMORY):
            channel.side = 0.0
            if abs(shift) > settings.sigmas:
                _settle(channel, settings)
            return bool(back and channel.peak > 2 * settings.sigmas)
    return False


@inlined
def _settle(channel: Struct, settings: _Settings) -> None:
    """After a repair, or a move for good, the baseline follows the level until it is steady."""
    channel.side, channel.displaced, channel.settling = 0.0, 0, _SLOWER * settings.over


@lean
def _learn(channel: Struct, value: float, level: float, warm: bool, settings: _Settings) -> None:
    unit, previous = spread_for(channel, value), channel.last if channel.seen else value
    move, change = (level - channel.centre) / unit, (value - previous) / unit
    if warm:
        limit = _LEARNED_SIGMAS if channel.seen > _MATURE else 2 * settings.sigmas
        limit *= (channel.tolerance or unit) / unit
        move, change = min(max(move, -limit), limit), min(abs(change), 2 * settings.sigmas)
    move, change = min(max(move, -1e70), 1e70), min(abs(change), 1e70)
    observe(channel, value, warm)
    channel.ready = channel.seen >= VALUES_TO_BE_READY
    weight = max(1 / channel.seen, settings.least_weight)
    wander = (1 - weight) * ((channel.wander / unit) ** 2 + weight * move**2)
    noise = (1 - weight) * (channel.noise / unit) ** 2 + weight * change**2 / 2
    channel.centre += weight * move * unit
    channel.wander, channel.noise = math.sqrt(wander) * unit, math.sqrt(noise) * unit
    # A level that moves more than its noise explains has further still to go.
    roaming = wander * (1 + wander / noise) if noise > 0 else wander
    tolerance = math.sqrt(roaming + _LEAST_NOISE_SHARE**2 * noise) * unit
    # A mean resolves less than one step, but only where there is noise to dither it.
    least = max(_LEAST_STEP_SHARE * channel.grain, channel.grain / 4 - channel.noise)
    channel.tolerance = max(tolerance, least)
    channel.spread = max(math.sqrt(roaming + noise) * unit, channel.grain)
