"""Delivery for every network sink: in the background, in order, and at least once."""

import logging
import math
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_outlier.clients.http import DeliveryError, Endpoint
from stream_outlier.clients.log_throttle import LogThrottle
from stream_outlier.model.records import Alert, IncidentRecord
from stream_outlier.model.results import Results
from stream_outlier.sinks.base import Sink
from stream_outlier.sinks.outbox import Outbox

log = logging.getLogger(__name__)

FIRST_RETRY = 0.5
LONGEST_RETRY = 30.0
CLOSING_TIME = 5.0
# A run that never catches up must still alert.
LONGEST_HOLD = 300.0


class Receiver(ABC):
    """Speaks one service's protocol. Requests are made only on its courier's thread."""

    most = 1
    """How many notices fit in a message."""
    pause = 0.0
    """Seconds to leave between messages."""
    upkeep_due = math.inf
    """When `upkeep` is next wanted, by the monotonic clock."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self.name = name
        self.endpoint = endpoint

    @abstractmethod
    def send(self, notices: Sequence[Alert]) -> None:
        """Deliver one message, or raise DeliveryError."""

    def upkeep(self, announced: Sequence[IncidentRecord]) -> None:  # noqa: B027
        """Do what the service needs between messages, given the incidents that it has open."""


class Courier:
    """Carries one outbox to one receiver. It never holds its lock during a request."""

    def __init__(self, receiver: Receiver) -> None:
        self.outbox = Outbox(receiver.name)
        self.changed = threading.Condition()
        """Guards the outbox."""
        self.failures = 0
        self.dropped = 0
        self._receiver = receiver
        self._backlog = True
        self._upkeep_went_last = False
        self._deadline = math.inf
        self._patient = False
        self._allowed_at = 0.0
        self._retry_at = 0.0
        self._delay = 0.0
        self._throttle = LogThrottle()
        self._singly = 0
        self._delivered = 0
        self._refused_after: dict[str, int] = {}
        self._thread = threading.Thread(target=self._run, name=receiver.name, daemon=True)

    def add(self, incidents: Sequence[IncidentRecord], *, backlog: bool) -> None:
        with self.changed:
            self._backlog = backlog
            self.outbox.add(incidents, backlog=backlog)
            self._wake()

    def load(self, saved: Any) -> None:
        with self.changed:
            self.outbox.load(saved)
            self._wake()

    def stop(self, *, retry: bool) -> None:
        """Give up after CLOSING_TIME or, `patiently`, after that long without a delivery."""
        with self.changed:
            self._patient = retry
            self._deadline, self._retry_at = time.monotonic() + CLOSING_TIME, 0.0
            self.add((), backlog=False)

    def join(self) -> None:
        while self._thread.is_alive() and (left := self._deadline - time.monotonic()) > 0:
            self._thread.join(left)
            if self._deadline > time.monotonic() and self._thread.is_alive():
                log.info("%s: alerts still to send: %d", self._receiver.name, len(self.outbox))
        if undelivered := len(self.outbox):
            log.warning("%s: stopping. Alerts undelivered: %d", self._receiver.name, undelivered)

    def _wake(self) -> None:
        """The thread starts late, so that its first upkeep knows what a checkpoint held."""
        if self._thread.ident is None:
            self._thread.start()
        self.changed.notify()

    def _run(self) -> None:
        while (notices := self._wait_for_work()) is not None:
            try:
                self._attempt(notices)
            except DeliveryError as error:
                self._note_failure(error, notices)
            except Exception as error:  # noqa: BLE001
                # The thread must outlive a bug, and a traceback could quote a secret.
                self._note_failure(DeliveryError(type(error).__name__, "either"), notices)
        self._receiver.endpoint.close()

    def _wait_for_work(self) -> list[Alert] | None:
        """The next message's notices, none when it is time for upkeep, or None to stop."""
        with self.changed:
            while True:
                now, closing = time.monotonic(), self._deadline < math.inf
                notices = self.outbox.peek(1 if self._singly else self._receiver.most)
                # They take turns, so that neither starves while the other keeps failing.
                if self._receiver.upkeep_due <= now and not (closing or self._upkeep_went_last):
                    notices = []
                due = now if notices else self._receiver.upkeep_due
                due = max(due, self._allowed_at, self._retry_at)
                if closing and (not notices or due >= self._deadline):
                    return None
                if due <= now:
                    return notices
                self.changed.wait(due - now if due < math.inf else None)

    def _attempt(self, notices: list[Alert]) -> None:
        self._upkeep_went_last = not notices
        if notices:
            self._receiver.send(notices)
            self._delivered += 1
            if self._patient:
                self._deadline = time.monotonic() + CLOSING_TIME
            self._allowed_at = time.monotonic() + self._receiver.pause
            self._settle(notices)
        else:
            self._receiver.upkeep(list(self.outbox.announced.values()))
        if self._delay and (notices or not self.outbox):
            log.info("%s: delivering again", self._receiver.name)
            self._delay = 0.0
            self._throttle.reset()

    def _settle(self, notices: list[Alert]) -> None:
        self._singly = max(self._singly - 1, 0)
        for notice in notices:
            self._refused_after.pop(notice["id"], None)
        with self.changed:
            self.outbox.settle(len(notices))
            if not self._backlog:
                self.outbox.release()

    def _note_failure(self, error: DeliveryError, notices: list[Alert]) -> None:
        self.failures += 1
        now = time.monotonic()
        self._allowed_at = now + max(error.retry_after, self._receiver.pause)
        if error.fault != "receiver" and len(notices) > 1:
            self._singly = len(notices)  # To find the one at fault.
            return
        if error.fault != "receiver" and notices:
            if self._is_hopeless(notices[0], error):
                self.dropped += 1
                log.error(
                    "%s: giving up on the %s alert of incident %s: %s",
                    self._receiver.name,
                    notices[0]["status"],
                    notices[0]["id"],
                    error,
                )
                self._settle(notices)
                return
            with self.changed:
                self.outbox.postpone()
        self._delay = min(max(2 * self._delay, FIRST_RETRY), LONGEST_RETRY)
        self._retry_at = now + self._delay * random.uniform(0.75, 1)
        if self._throttle.allows():
            log.warning(
                "%s: cannot deliver (%s); still trying. Alerts waiting: %d",
                self._receiver.name,
                error,
                len(self.outbox),
            )

    def _is_hopeless(self, notice: Alert, error: DeliveryError) -> bool:
        """A 403 or 404 is the message's fault only if others get through between its refusals."""
        delivered_then = self._refused_after.get(notice["id"], math.inf)
        self._refused_after[notice["id"]] = self._delivered
        return error.fault == "message" or (delivered_then < self._delivered and not self._delay)


class NetworkSink(Sink):
    """Sends every incident to each receiver. One that is down delays no other."""

    def __init__(self, receivers: Sequence[Receiver]) -> None:
        self._couriers = [Courier(receiver) for receiver in receivers]
        self._holding_since: float | None = None
        self._checkpointed = False
        self._written = False

    @property
    def failures(self) -> int:  # type: ignore[override]
        return sum(courier.failures for courier in self._couriers)

    @property
    def dropped(self) -> int:  # type: ignore[override]
        return sum(courier.dropped for courier in self._couriers)

    @property
    def summarised(self) -> int:  # type: ignore[override]
        return max(courier.outbox.summarised for courier in self._couriers)

    @property
    def pending(self) -> int:
        return max(len(courier.outbox) for courier in self._couriers)

    def write(self, results: Results, *, backlog: bool) -> None:
        was_holding = self._holding_since is not None
        if backlog:
            self._holding_since = self._holding_since or time.monotonic()
            backlog = time.monotonic() - self._holding_since < LONGEST_HOLD
        if not backlog:
            self._holding_since = None
        if results.incidents or backlog != was_holding or not self._written:
            self._written = True
            for courier in self._couriers:
                courier.add(results.incidents, backlog=backlog)

    def dump(self) -> Any:
        self._checkpointed = True
        saved = []
        for courier in self._couriers:
            with courier.changed:
                saved.append(courier.outbox.dump())
        return msgspec.msgpack.encode(saved)  # As bytes, a full queue costs nothing to copy.

    def load(self, saved: Any) -> None:
        saved = msgspec.msgpack.decode(saved)
        if len(saved) != len(self._couriers):
            # The receivers have changed, so each gets whatever the one furthest behind was owed.
            saved = [max(saved, key=lambda outbox: len(outbox["queue"]))] * len(self._couriers)
        for courier, outbox in zip(self._couriers, saved, strict=True):
            courier.load(outbox)

    def resume(self, incidents: Sequence[IncidentRecord]) -> None:
        self._written = False
        for courier in self._couriers:
            with courier.changed:
                courier.outbox.reconcile(incidents)

    def close(self) -> None:
        for courier in self._couriers:
            # Without checkpoints, no later run could send what is left.
            courier.stop(retry=not self._checkpointed)
        for courier in self._couriers:
            courier.join()
