"""Moving averages over a ring of a feature's latest values. `given` counts all that it has had."""

from stream_outlier.batch import Floats, Struct
from stream_outlier.kernels.jit import inlined


@inlined
def note_value(feature: Struct, recent: Floats, value: float) -> None:
    recent[feature.given % len(recent)] = value
    feature.given += 1


@inlined
def mean_of(feature: Struct, recent: Floats, over: int, back: int) -> float:
    """The mean of up to `over` values, the last of which came `back` values ago."""
    count, place = min(over, feature.given - back), (feature.given - 1 - back) % len(recent)
    # Summing differences keeps a flat feature's mean exact, and a huge offset out of the sum.
    latest, total = recent[place], 0.0
    for _ in range(count):
        total += recent[place] - latest
        place = place - 1 if place else len(recent) - 1
    return float(latest + total / count)


@inlined
def mean_change_of(feature: Struct, recent: Floats, over: int, back: int) -> float:
    """The mean size of `over` changes, the last of which came `back` values ago."""
    place, total = (feature.given - 1 - back) % len(recent), 0.0
    for _ in range(over):
        earlier = place - 1 if place else len(recent) - 1
        total += abs(recent[place] - recent[earlier])
        place = earlier
    return total / over
