"""Hysteresis: when a key's run of anomalies becomes an incident, and when that ends."""

from stream_outlier.batch import DAY, SECOND, Bools, Ints, Struct, Structs
from stream_outlier.incidents.transitions import (
    ANOMALY,
    LAPSED,
    PEAKED,
    RESOLVED,
    Transitions,
    add_transition,
)
from stream_outlier.kernels.jit import inlined, kernel
from stream_outlier.kernels.watermark import FOREVER

_QUIET_INTERVALS = 30
_SHORTEST_QUIET = 300 * SECOND


@inlined
def closing_time(rules: Struct, key: Struct) -> int:
    """How long a key must be quiet for its incident to end."""
    usual = min(max(_QUIET_INTERVALS * key.interval, _SHORTEST_QUIET), DAY)
    return int(rules.close_time if rules.close_time else usual)


@inlined
def quiet_ends_run(rules: Struct, key: Struct, gap: int, anomalous: bool, timed: bool) -> bool:
    """Count an event towards the quiet since the last anomaly, and say if that ends the run."""
    key.lasted = max(key.lasted + gap, 0)
    key.quiet_time = max(key.quiet_time + gap, 0)
    key.quiet_events += not anomalous
    # Lone spikes must not add up to an incident.
    lapsed = 0 < rules.open_events <= key.quiet_events or 0 < rules.open_time <= key.quiet_time
    if lapsed and not key.firing and not anomalous:
        return True
    if rules.close_events or not timed:
        return bool(key.quiet_events >= (rules.close_events or _QUIET_INTERVALS))
    return bool(key.quiet_time >= closing_time(rules, key) + anomalous)


@inlined
def anomaly_fires(rules: Struct, key: Struct, score: float, stamp: int) -> bool:
    """Add an anomaly to the key's run, and say whether the run becomes an incident by it."""
    if key.anomalies == 0:
        key.started, key.lasted = stamp, 0
    if key.anomalies == 0 or score > key.peak:
        key.peak, key.peak_seq = score, key.seq
    key.anomalies += 1
    key.ended = max(stamp, key.started)
    key.quiet_events = key.quiet_time = 0
    if key.firing or key.anomalies < rules.open_events or key.lasted < rules.open_time:
        return False
    key.firing = True
    return True


@kernel
def end_run(transitions: Transitions, row: int, order: int, slot: int, key: Struct) -> None:
    change = RESOLVED if key.firing else LAPSED
    add_transition(transitions, row, order, slot, ANOMALY, change, key.ended, key, key.anomalies)
    key.anomalies, key.firing = 0, False


@kernel
def note_peaks(
    transitions: Transitions, keys: Structs, slots: Ints, anomalous: Bools, first_seq: int
) -> None:
    """Mark the peak of each run that goes on, since a row can be explained only in its batch."""
    for row, slot in enumerate(slots):
        if anomalous[row] and keys[slot].anomalies and keys[slot].peak_seq == first_seq + row:
            add_transition(transitions, row, FOREVER, slot, ANOMALY, PEAKED, 0, keys[slot], 0)
