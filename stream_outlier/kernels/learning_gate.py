"""The learning gate, by which scorers and thresholds keep a fault out of what they learn.

It is an exponentially weighted rate of extreme events, with hysteresis. A lone extreme event is
learned: it may belong to a rare but normal mode. A run of them is a fault, and freezes learning.
A run that lasts for more than `max_frozen` events is the new normal, and is learned.
"""

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import inlined

GATE_FIELDS = [
    ("outlier_rate", "f8"),
    ("frozen", "f8"),  # the events skipped of late
    ("readapting", "i4"),  # the gate stays open for so many more ordinary events
    ("in_run", "i4"),
]
GATE_RENAMES = {"pressure": "outlier_rate", "held": "frozen", "accepting": "readapting"}

# Three extreme events in a row start a run. It takes about ten ordinary ones to end it, since a
# noisy or mild fault has many.
_WEIGHT, _RUN_STARTS, _RUN_ENDS = 0.25, 0.5, 0.05
# A regime that keeps coming back, for more than a tenth of the time, is accepted in the end too.
_RECOVERY = 0.1


@inlined
def skip_update(gate: Struct, extreme: bool, max_frozen: float) -> bool:
    """Take in one event, and say whether it is to be left unlearned."""
    # Without the cut to zero the decay would pass through slow subnormal numbers.
    gate.outlier_rate = gate.outlier_rate * (1 - _WEIGHT) if gate.outlier_rate > 1e-6 else 0.0
    gate.outlier_rate += _WEIGHT * extreme
    gate.in_run = gate.outlier_rate >= (_RUN_ENDS if gate.in_run else _RUN_STARTS)
    if gate.readapting > 0:
        gate.readapting -= not extreme
    elif not gate.in_run:
        gate.frozen = max(0.0, gate.frozen - _RECOVERY)
    elif gate.frozen < max_frozen:
        gate.frozen += 1
        return True
    else:
        gate.frozen = 0.0
        gate.readapting = int(max_frozen) + 1
    return False
