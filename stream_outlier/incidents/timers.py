"""A timer for each slot, in a tournament tree, whose nodes hold the earliest time beneath them.

A timer only says when to look at a key, and may ring early. So a deadline that moves later, as
it does with nearly every event, costs nothing here, and the tree need not be saved.
"""

import numpy as np

from stream_outlier.batch import Ints
from stream_outlier.kernels.jit import inlined, lean
from stream_outlier.kernels.watermark import NEVER


def ringing_timers(slots: int) -> Ints:
    """Timers for this many slots, all of which ring at once."""
    return np.full(2 * max(slots, 1), NEVER)


@inlined
def earliest(timers: Ints) -> int:
    return int(timers[1])


@inlined
def timer(timers: Ints, slot: int) -> int:
    return int(timers[len(timers) // 2 + slot])


@lean
def earliest_slot(timers: Ints) -> int:
    node = 1
    while node < len(timers) // 2:
        node = 2 * node + int(timers[2 * node + 1] < timers[2 * node])
    return node - len(timers) // 2


@lean
def set_timer(timers: Ints, slot: int, time: int) -> None:
    node = len(timers) // 2 + slot
    while node and timers[node] != time:
        timers[node] = time
        time = min(time, timers[node ^ 1])
        node //= 2


@lean
def ring(timers: Ints, slots: Ints) -> None:
    for slot in slots:
        set_timer(timers, slot, NEVER)
