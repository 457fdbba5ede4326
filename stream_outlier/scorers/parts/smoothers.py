"""A smoother: one moving average of a feature, such as its mean over 16 events, with statistics."""

import math

import numpy as np

from stream_outlier.batch import Floats, Struct
from stream_outlier.kernels.jit import inlined, lean, summing
from stream_outlier.scorers.parts.feature_stats import LONGEST_MEMORY, max_frozen_for, scale_for
from stream_outlier.scorers.parts.recent import mean_change_of, mean_of, note_value
from stream_outlier.scorers.parts.sorted_pages import NO_VALUE

SPAN = np.dtype([("length", "i8"), ("of_changes", "?")], align=True)
"""What a smoother averages: so many values, or the sizes of so many changes."""
SMOOTHER = np.dtype(
    [
        ("low", "f8"),
        ("high", "f8"),
        ("mean", "f8"),
        ("deviation", "f8"),
        ("mean_novelty", "f8"),  # exponentially weighted
        ("count", "i8"),
    ]
)

JUDGED, REMEMBERED = 0, 1
"""A feature's latest values are kept twice: as averages are scored, and as they are learned."""
SPIKE_FIELDS = [("spiked", "i8"), ("extreme_run", "i8"), ("spike", "f8")]
LEARNED_RANGES = 3.0

_LONGEST_SPIKE = 2


@lean
def note_winsorised(feature: Struct, own: Struct, recent: Floats, value: float, warm: bool) -> None:
    """Add a value to the latest ones, clipped so that a glitch or outage hides no later one."""
    size, clipped = recent.shape[1], value
    if feature.ready and (own.high > own.low or warm):
        reach = LEARNED_RANGES * max(own.high - own.low, 3 * scale_for(feature, value))
        clipped = min(max(value, own.low - reach), own.high + reach)
    last = (feature.given - 1) % size
    if feature.spiked and abs(clipped - own.mean) < abs(recent[JUDGED, last] - own.mean) / 2:
        # A lone spike has had its alert, and is not to echo in later averages.
        recent[JUDGED, last] = clipped
    excess = max(clipped - own.high, own.low - clipped) if feature.ready else 0.0
    feature.spiked = excess > (own.high - own.low) / 8
    recent[JUDGED, feature.given % size] = clipped
    extreme = warm and clipped != value
    if extreme and feature.extreme_run < max_frozen_for(
        feature.seen - feature.extreme_run, LONGEST_MEMORY
    ):
        # Only what follows can tell a spike, which is remembered, from a fault, which is not.
        feature.spike, clipped = clipped, recent[REMEMBERED, last]
    elif 0 < feature.extreme_run <= _LONGEST_SPIKE:
        clipped = feature.spike
    feature.extreme_run = feature.extreme_run + 1 if extreme else 0
    note_value(feature, recent[REMEMBERED], clipped)


@inlined
def average_of(feature: Struct, recent: Floats, span: Struct, back: int) -> float:
    """The moving average as it stood `back` values ago."""
    if span.of_changes:
        return mean_change_of(feature, recent, span.length, back)
    return mean_of(feature, recent, span.length, back)


@inlined
def remember_average(smoother: Struct, average: float) -> None:
    smoother.count += 1
    if smoother.count == 1:
        smoother.low = smoother.high = smoother.mean = average
    smoother.low, smoother.high = min(smoother.low, average), max(smoother.high, average)
    weight, move = 1 / smoother.count, average - smoother.mean
    smoother.mean += weight * move
    smoother.deviation = math.sqrt(1 - weight) * math.hypot(
        smoother.deviation, math.sqrt(weight) * move
    )


@summing
def recompute(smoother: Struct, history: Floats, held: int) -> None:
    """Recompute a smoother's statistics, without the averages that have left the window."""
    low, high = np.inf, -np.inf
    for position in range(held):
        low = min(low, history[position])
        high = max(high, history[position] if history[position] < NO_VALUE else high)
    if low > high:
        return
    per_range, count, total, squares = 1 / max(high - low, 1e-300), 0, 0.0, 0.0
    for position in range(held):
        present = history[position] < NO_VALUE
        share = (history[position] - low) * per_range if present else 0.0
        count, total, squares = count + present, total + share, squares + share * share
    smoother.low, smoother.high, smoother.count = low, high, count
    smoother.mean = low + total / count * (high - low)
    smoother.deviation = math.sqrt(max(squares / count - (total / count) ** 2, 0.0)) * (high - low)


@inlined
def noise_sigmas(
    smoother: Struct, average: float, span: Struct, noise: float, step: float
) -> float:
    """How far out an average would be if the feature were white noise of this deviation."""
    if not span.of_changes:
        return float(abs(average - smoother.mean) / max(noise, step) * math.sqrt(span.length))
    # The cube root of a mean of absolute changes is about normal.
    ratio = (average + step) / (smoother.mean + step)
    return float(abs(ratio ** (1 / 3) - 1) * 3.2 * math.sqrt(span.length))
