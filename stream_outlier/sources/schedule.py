"""Which of a source's files is read next, so that a backlog of several can be merged by time."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

Queued = TypeVar("Queued")

_ROUND_BYTES = 1 << 25
"""What one read of each queued file may add up to, so that a merge has room for them all."""
_LEAST_BYTES = 1 << 12


class Schedule:
    """The runner's say in the order of a source's reads, and its view of what is left to read.

    A lane is input that keeps its own order: a file, with the generations that rotation makes.
    """

    def __init__(self) -> None:
        self.passed_over: set[str] = set()
        """The lanes to leave for later, as they are read far enough ahead."""
        self.lane: str | None = None
        """The lane that was last picked."""
        self.unread: Callable[[], set[str]] = set
        """Gives the lanes that have more to read."""

    def pick(self, queue: deque[Queued], lane_of: Callable[[Queued], str]) -> int:
        """Rotate a queue to the next lane that is wanted, and return how much of that to read.

        Each lane's entries must stand together.
        """
        for _ in range(len(queue)):
            if lane_of(queue[0]) not in self.passed_over:
                break
            queue.rotate(-1)
        self.lane = lane_of(queue[0])
        self.unread = lambda: set(map(lane_of, queue))
        return max(_ROUND_BYTES // len(queue), _LEAST_BYTES)
