"""What kernels leave for Python each time that an incident changes."""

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
    """Sorted by the first two fields, notices are in an order that owes nothing to slots."""

    row: int
    order: int
    """For a deadline, the seq of the key's last event. What the row itself causes comes last."""
    slot: int
    kind: int
    change: int
    time: int
    events: int
    tally: int
    """The incident's count; for FROZE, the column; for the feed's silence, the slot of its only
    key, or WHOLE_FEED."""
    peak: float
    """The highest score or, for FROZE, the value."""
    peak_seq: int


Notices = list[tuple[int, int, int, int, int, int, int, int, float, int]]


@kernel
def no_notices() -> Notices:
    return [(0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0) for _ in range(0)]


@kernel
def notify(
    notices: Notices,
    row: int,
    order: int,
    slot: int,
    kind: int,
    change: int,
    time: int,
    key: Struct,
    tally: int,
) -> None:
    notices.append(
        (row, order, slot, kind, change, time, key.events, tally, key.peak, key.peak_seq)
    )
