"""The stage that turns anomalies, silences and frozen values into incident records."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Literal, Protocol

import msgspec
import numpy as np

from stream_outlier.batch import SECOND, Batch, Bools, Column, Floats, Ints, Structs
from stream_outlier.incidents import rules
from stream_outlier.incidents.options import IncidentOptions
from stream_outlier.incidents.stuck import REPEATS
from stream_outlier.incidents.timers import ring, ringing_timers
from stream_outlier.incidents.transitions import (
    ANOMALY,
    FIRED,
    FROZE,
    LAPSED,
    PEAKED,
    SILENCE,
    STUCK,
    WHOLE_FEED,
    Notices,
    Transition,
)
from stream_outlier.model.records import FeatureRecord, IncidentRecord, rfc3339
from stream_outlier.model.state import KeyedState, State, pack, unpack
from stream_outlier.options import Length

Explain = Callable[[int], list[FeatureRecord]]

_KINDS: tuple[Literal["anomaly", "silence", "stuck"], ...] = ("anomaly", "silence", "stuck")
_NO_TIMES = np.empty(0, np.int64)
_RECORD_BYTES = 800
_FEATURE_BYTES = 400


class KeyNames(Protocol):
    def as_object(self, slot: int) -> dict[str, str]:
        """A key as records show it."""


class Incidents(KeyedState):
    """Kernels decide what opens and closes. This class keeps the records of what is open."""

    def __init__(
        self, options: IncidentOptions, *, pipeline: str, columns: Sequence[Column], keys: KeyNames
    ) -> None:
        super().__init__()
        self._pipeline = pipeline
        self._columns = columns
        self._keys = keys
        opens, closes = options.open_after, options.close_after or Length()
        spans = (opens.events, _microseconds(opens), closes.events, _microseconds(closes))
        self._rules = np.array([(*spans, options.silence, options.stuck)], rules.RULES)
        self._feed = np.zeros(1, rules.FEED)
        self._timers = ringing_timers(0)
        self._open: dict[tuple[int, int], IncidentRecord] = {}
        self._peak_features: dict[int, list[FeatureRecord]] = {}
        self.per_key("keys", rules.KEY)
        self.per_key("repeats", REPEATS, len(columns))

    def process(
        self, batch: Batch, scores: Floats, anomalous: Bools, first_seq: int, explain: Explain
    ) -> list[IncidentRecord]:
        """The incidents that fire or resolve during these rows, in the order in which they do."""
        keys = self.arrays["keys"]
        stamps = _NO_TIMES if batch.times is None else batch.times
        watermarks = stamps if batch.watermarks is None else batch.watermarks
        rows = (batch.values, batch.slots, stamps, watermarks, scores, anomalous)
        notices = rules.track_rows(
            self._rules, self._feed, keys, self.arrays["repeats"], self._timers, rows, first_seq
        )
        return self._records(notices, batch, first_seq, cache(explain)) if notices else []

    def advance(self, now: int) -> list[IncidentRecord]:
        """The incidents that fire or resolve because feed time has moved on with no event."""
        if not self.capacity:
            return []
        return self._records(rules.track_time(self._feed, self.arrays["keys"], self._timers, now))

    def open_records(self) -> list[IncidentRecord]:
        """The open incidents, oldest first, with their peak and count so far."""
        slots = [slot for slot, _ in self._open]
        keys = self.arrays["keys"][slots][["peak", "anomalies", "stuck_events"]].tolist()
        records = []
        for ((slot, kind), fired), (peak, anomalies, stuck) in zip(
            self._open.items(), keys, strict=True
        ):
            record = fired.copy()
            if kind == ANOMALY:
                record["peak"], record["count"] = peak, anomalies
                record["features"] = self._peak_features[slot]
            elif kind == STUCK:
                record["count"] = stuck
            records.append(record)
        return records

    def open_slots(self) -> Ints:
        """The keys that have an open incident."""
        return np.flatnonzero(_open_count(self.arrays["keys"]))

    def reserve(self, slots: int) -> None:
        if slots > self.capacity:
            super().reserve(slots)
            self._timers = ringing_timers(self.capacity)

    def dump(self, slots: Ints) -> State:
        places = {slot: place for place, slot in enumerate(slots.tolist())}
        peaks = [(places[s], peak) for s, peak in self._peak_features.items() if s in places]
        places[WHOLE_FEED] = WHOLE_FEED
        fired = [(places[s], kind, each) for (s, kind), each in self._open.items() if s in places]
        pooled = {"feed": self._feed.copy(), "open": pack(fired), "peaks": pack(sorted(peaks))}
        return super().dump(slots) | pooled

    def load(self, slots: Ints, state: State) -> None:
        self.drop(slots)
        super().load(slots, state)
        self.arrays["keys"]["watched"][slots] &= self._rules["silence"]
        ring(self._timers, slots)
        self._feed = state["feed"].copy()
        self._open.pop((WHOLE_FEED, SILENCE), None)
        for place, kind, record in unpack(state["open"]):
            self._open[WHOLE_FEED if place == WHOLE_FEED else int(slots[place]), kind] = record
        for place, features in unpack(state["peaks"]):
            self._peak_features[int(slots[place])] = features

    def drop(self, slots: Ints) -> None:
        keys = self.arrays["keys"][slots]
        for slot in slots[(keys["anomalies"] > 0) | (_open_count(keys) > 0)].tolist():
            self._peak_features.pop(slot, None)
            for kind in range(len(_KINDS)):
                self._open.pop((slot, kind), None)
        super().drop(slots)

    def sizes(self, slots: Ints) -> Ints:
        keys = self.arrays["keys"][slots]
        explanations = (keys["anomalies"] > 0) * _FEATURE_BYTES * len(self._columns)
        held: Ints = super().sizes(slots) + _open_count(keys) * _RECORD_BYTES + explanations
        return held

    def _records(
        self,
        notices: Notices,
        batch: Batch | None = None,
        first_seq: int = 0,
        explain: Explain | None = None,
    ) -> list[IncidentRecord]:
        records = []
        frozen: list[Transition] = []
        for notice in map(Transition._make, sorted(notices, key=itemgetter(0, 1))):
            if notice.change == FROZE:
                frozen.append(notice)
            elif notice.change == LAPSED:
                self._peak_features.pop(notice.slot, None)
            elif notice.change == PEAKED and explain:
                self._peak_features[notice.slot] = explain(notice.row)
            elif notice.change == FIRED:
                record = self._fire(notice, batch, first_seq)
                if notice.kind == STUCK:
                    record["features"], frozen = self._name_frozen(frozen), []
                elif notice.kind == ANOMALY and explain:
                    record["features"] = explain(notice.row)
                self._open[notice.slot, notice.kind] = record
                records.append(record.copy())
            else:
                record = self._resolve(notice)
                if notice.kind == ANOMALY:
                    earlier = self._peak_features.pop(notice.slot, [])
                    row = notice.peak_seq - first_seq
                    record["features"] = explain(row) if explain and row >= 0 else earlier
                records.append(record)
        return records

    def _fire(self, notice: Transition, batch: Batch | None, first_seq: int) -> IncidentRecord:
        slot = notice.tally if notice.slot == WHOLE_FEED else notice.slot
        key = {} if slot == WHOLE_FEED else self._keys.as_object(slot)
        kind = _KINDS[notice.kind]
        identity = msgspec.json.encode([self._pipeline, key, kind, notice.events, notice.time])
        timed = batch is None or batch.times is not None
        if batch is not None and not timed:
            # Counts start again when a key is forgotten, so the values stand in for the time.
            identity += msgspec.json.encode(batch.values[notice.row].tolist())
        return {
            "id": hashlib.blake2b(identity, digest_size=8).hexdigest(),
            "status": "firing",
            "kind": kind,
            "seq": None if notice.kind == SILENCE else first_seq + notice.row,
            "key": key,
            "started": rfc3339(notice.time) if timed else None,
            "ended": None,
            "peak": notice.peak if notice.kind == ANOMALY else None,
            "count": 0 if notice.kind == SILENCE else notice.tally,
            "features": [],
        }

    def _resolve(self, notice: Transition) -> IncidentRecord:
        record = self._open.pop((notice.slot, notice.kind))
        record["status"], record["count"] = "resolved", notice.tally
        if started := record["started"]:
            # Without its Z, the text of a time sorts as the time does, fraction or none.
            record["ended"] = max(started[:-1], rfc3339(notice.time)[:-1]) + "Z"
        if notice.kind == ANOMALY:
            record["peak"] = notice.peak
        return record

    def _name_frozen(self, frozen: list[Transition]) -> list[FeatureRecord]:
        return [
            {
                "name": self._columns[each.tally].name,
                "value": each.peak,
                "expected": [each.peak, each.peak],
                "share": 1 / len(frozen),
            }
            for each in frozen
        ]


def _microseconds(span: Length) -> int:
    return math.ceil(round(span.seconds * SECOND, 3))


def _open_count(keys: Structs) -> Ints:
    count: Ints = keys["firing"].astype(np.int64) + keys["silent"] + (keys["stuck_events"] > 0)
    return count
