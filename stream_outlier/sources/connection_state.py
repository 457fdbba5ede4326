"""Whether a server can be reached. Each change is logged once."""

import logging

log = logging.getLogger(__name__)


class ConnectionState:
    """Whether a source's server is up, and if not, why."""

    def __init__(self, name: str) -> None:
        self.up = False
        self.problem: str | None = None
        """None until an attempt has failed, and again once one has succeeded."""
        self._name = name

    def works(self) -> None:
        if not self.up:
            log.info("%s: %s", self._name, "reading again" if self.problem else "reading")
        self.up, self.problem = True, None

    def fails(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s: %s; still trying", self._name, problem)
        self.up, self.problem = False, problem
