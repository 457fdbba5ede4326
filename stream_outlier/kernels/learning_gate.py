"""The one rule by which scorers and thresholds keep a fault out of what they learn.

A lone strange event is learned: it may belong to a rare but normal mode. A run of them is a fault
and is held back. A run that outlasts the learner's patience is the new normal, and is let in.
"""

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import inlined

RESTRAINT_FIELDS = [("pressure", "f8"), ("held", "f8"), ("accepting", "i4"), ("in_run", "i4")]

# Three strange events in a row start a run. It takes about ten ordinary ones to end it, since a
# noisy or mild fault has many.
_RESPONSE, _STARTS, _ENDS = 0.25, 0.5, 0.05
# A regime that keeps coming back, for more than a tenth of the time, wears patience out too.
_RECOVERY = 0.1


@inlined
def skip_update(head: Struct, strange: bool, patience: float) -> bool:
    """Take in one event, and say whether it is to be left unlearned."""
    # Without the cut to zero the decay would pass through slow subnormal numbers.
    head.pressure = head.pressure * (1 - _RESPONSE) if head.pressure > 1e-6 else 0.0
    head.pressure += _RESPONSE * strange
    head.in_run = head.pressure >= (_ENDS if head.in_run else _STARTS)
    if head.accepting > 0:
        head.accepting -= not strange
    elif not head.in_run:
        head.held = max(0.0, head.held - _RECOVERY)
    elif head.held < patience:
        head.held += 1
        return True
    else:
        head.held = 0.0
        head.accepting = int(patience) + 1
    return False
