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
    lane: int
    """Which of its key's runs an anomaly incident is. Zero for other kinds."""
    column: int
    """The scored column that leads the run at its peak or, for FIRED, in this row; or -1."""


Transitions = list[tuple[int, int, int, int, int, int, int, int, float, int, int, int]]


@kernel
def no_transitions() -> Transitions:
    return [(0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0, 0, 0) for _ in range(0)]


@kernel
def add_transition(
    transitions: Transitions,
    row: int,
    order: int,
    slot: int,
    kind: int,
    change: int,
    time: int,
    events: int,
    number: int,
) -> None:
    """Note a change of a silence or of a stuck value."""
    transitions.append((row, order, slot, kind, change, time, events, number, 0.0, 0, 0, -1))


@kernel
def add_run_transition(
    transitions: Transitions,
    row: int,
    order: int,
    slot: int,
    change: int,
    events: int,
    run: Struct,
    lane: int,
    column: int,
) -> None:
    time = run.started if change == FIRED else run.ended
    progress = (run.anomalies, run.peak, run.peak_seq, lane, column)
    transitions.append((row, order, slot, ANOMALY, change, time, events) + progress)  # noqa: RUF005
