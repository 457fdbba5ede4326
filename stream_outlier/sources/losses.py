"""The record of the times that input may have been lost before it could be read."""

import logging
import time
from collections.abc import Sequence

log = logging.getLogger(__name__)

_MOST_NAMED = 5


class Losses:
    """A log and a count of losses, which the metrics export."""

    def __init__(self) -> None:
        self.count = 0
        self.latest = 0.0
        """When the latest was noticed, by the wall clock."""

    def report(self, places: Sequence[str], cause: str) -> None:
        if not places:
            return
        self.count, self.latest = self.count + len(places), time.time()
        more = f" and {len(places) - _MOST_NAMED:,} more" if places[_MOST_NAMED:] else ""
        named = ", ".join(places[:_MOST_NAMED])
        log.warning("input may have been lost from %s%s: %s", named, more, cause)


LOSSES = Losses()
"""Those of this process, which runs one source."""
