"""A decaying maximum of the gaps in a stream, measured in time or in events."""

from stream_outlier.batch import Struct
from stream_outlier.kernels.jit import inlined

LONGEST_PAUSE_FIELDS = [("pause", "i8"), ("pause_until", "i8")]
"""Its length, and when it is forgotten."""

_LENGTHS_REMEMBERED = 4


@inlined
def remember_pause(record: Struct, length: int, now: int, at_most: int) -> None:
    """Keep the longest pause for a few times its length.

    One that recurs, such as the night, is renewed, and a single outage is forgotten.
    """
    if length >= record.pause or now > record.pause_until:
        record.pause = length
    if 2 * length >= record.pause:
        record.pause_until = now + min(_LENGTHS_REMEMBERED * record.pause, at_most)
