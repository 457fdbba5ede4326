"""Transitions: the changes of incidents that kernels find, from which Python makes records."""

from typing import NamedTuple

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import kernel

ANOMALY, SILENCE, STUCK = range(3)
FIRED, RESOLVED, LAPSED, PEAKED, FROZE = range(5)
"""LAPSED: anomalies ended short of an incident. PEAKED: the row is the peak of anomalies that go on
after its batch. FROZE: names a column of the next stuck incident."""
WHOLE_FEED = -1
NO_ROW = -1


class Transition(NamedTuple):
    """One change of an incident. The first two fields sort them, whatever slots the keys have."""

    row: int
    order: int
    """For a deadline, the seq of the key's last event. What the row itself causes comes last."""
    slot: int
    kind: int
    change: int
    time: int
    events: int
    number: int
    """The incident's count; for FROZE, the column; for the feed's silence, the slot of its only
    key, or WHOLE_FEED."""
    peak: float
    """The highest score or, for FROZE, the value."""
    peak_seq: int


Transitions = list[tuple[int, int, int, int, int, int, int, int, float, int]]


@kernel
def no_transitions() -> Transitions:
    return [(0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0) for _ in range(0)]


@kernel
def add_transition(
    transitions: Transitions,
    row: int,
    order: int,
    slot: int,
    kind: int,
    change: int,
    time: int,
    key: Struct,
    number: int,
) -> None:
    transitions.append(
        (row, order, slot, kind, change, time, key.events, number, key.peak, key.peak_seq)
    )
