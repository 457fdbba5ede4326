"""One view of a feature, such as its mean over 16 events, and what it is usually like."""

import math

import numpy as np

from stream_outlier.batch import Floats, Struct
from stream_outlier.kernels.jit import inlined, lean, summing
from stream_outlier.scorers.parts.feature_stats import LONGEST_MEMORY, patience_of, spread_for
from stream_outlier.scorers.parts.recent import mean_change_of, mean_of, note_value
from stream_outlier.scorers.parts.sorted_pages import NO_LEVEL

VIEW = np.dtype(
    [
        ("low", "f8"),
        ("high", "f8"),
        ("mean", "f8"),
        ("deviation", "f8"),
        ("habit", "f8"),  # how novel it has been of late
        ("count", "i8"),
    ]
)

JUDGED, REMEMBERED = 0, 1
"""A feature's latest values are kept twice: as views are scored, and as they are learned."""
CARE_FIELDS = [("spiked", "i8"), ("gross_run", "i8"), ("spike", "f8")]
LEARNED_RANGES = 3.0

_LONGEST_SPIKE = 2


@lean
def note_with_care(feature: Struct, own: Struct, recent: Floats, value: float, warm: bool) -> None:
    """Add a value to the views, so that neither a glitch nor an outage hides the next one."""
    size, tamed = recent.shape[1], value
    if feature.ready and (own.high > own.low or warm):
        reach = LEARNED_RANGES * max(own.high - own.low, 3 * spread_for(feature, value))
        tamed = min(max(value, own.low - reach), own.high + reach)
    last = (feature.given - 1) % size
    if feature.spiked and abs(tamed - own.mean) < abs(recent[JUDGED, last] - own.mean) / 2:
        # A lone spike has had its alert, and is not to echo in the views' scores.
        recent[JUDGED, last] = tamed
    excess = max(tamed - own.high, own.low - tamed) if feature.ready else 0.0
    feature.spiked = excess > (own.high - own.low) / 8
    recent[JUDGED, feature.given % size] = tamed
    gross = warm and tamed != value
    if gross and feature.gross_run < patience_of(feature.seen - feature.gross_run, LONGEST_MEMORY):
        # Only what follows can tell a spike, which is remembered, from a fault, which is not.
        feature.spike, tamed = tamed, recent[REMEMBERED, last]
    elif 0 < feature.gross_run <= _LONGEST_SPIKE:
        tamed = feature.spike
    feature.gross_run = feature.gross_run + 1 if gross else 0
    note_value(feature, recent[REMEMBERED], tamed)


@inlined
def level_of(feature: Struct, recent: Floats, span: int, back: int) -> float:
    """The mean over a positive span, or the mean change over a negative one."""
    if span > 0:
        return mean_of(feature, recent, span, back)
    return mean_change_of(feature, recent, -span, back)


@inlined
def remember_level(view: Struct, level: float) -> None:
    view.count += 1
    if view.count == 1:
        view.low = view.high = view.mean = level
    view.low, view.high = min(view.low, level), max(view.high, level)
    weight, move = 1 / view.count, level - view.mean
    view.mean += weight * move
    view.deviation = math.sqrt(1 - weight) * math.hypot(view.deviation, math.sqrt(weight) * move)


@summing
def survey(view: Struct, levels: Floats, held: int) -> None:
    """Measure a view afresh, so that the levels which have left the window no longer count."""
    low, high = np.inf, -np.inf
    for position in range(held):
        low = min(low, levels[position])
        high = max(high, levels[position] if levels[position] < NO_LEVEL else high)
    if low > high:
        return
    scale, count, total, squares = 1 / max(high - low, 1e-300), 0, 0.0, 0.0
    for position in range(held):
        present = levels[position] < NO_LEVEL
        share = (levels[position] - low) * scale if present else 0.0
        count, total, squares = count + present, total + share, squares + share * share
    view.low, view.high, view.count = low, high, count
    view.mean = low + total / count * (high - low)
    view.deviation = math.sqrt(max(squares / count - (total / count) ** 2, 0.0)) * (high - low)


@inlined
def noise_sigmas(view: Struct, level: float, span: int, noise: float, step: float) -> float:
    """How far out a level would be if the feature were white noise of this deviation."""
    if span > 0:
        return float(abs(level - view.mean) / max(noise, step) * math.sqrt(span))
    # The cube root of a mean of absolute changes is about normal.
    return float(abs(((level + step) / (view.mean + step)) ** (1 / 3) - 1) * 3.2 * math.sqrt(-span))
