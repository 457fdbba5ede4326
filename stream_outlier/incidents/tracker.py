"""The incident tracker, which turns anomalies, silences and frozen values into incident records."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import ClassVar, Literal, Protocol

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
    Transition,
    Transitions,
)
from stream_outlier.kernels.watermark import NEVER
from stream_outlier.model.records import FeatureRecord, IncidentRecord, rfc3339
from stream_outlier.model.state import KeyedState, PerColumn, State, pack, unpack
from stream_outlier.options import Length

Explain = Callable[[int], list[FeatureRecord]]

_KINDS: tuple[Literal["anomaly", "silence", "stuck"], ...] = ("anomaly", "silence", "stuck")
_NO_TIMES = np.empty(0, np.int64)
_RECORD_BYTES = 800
_FEATURE_BYTES = 400


class KeyNames(Protocol):
    """Whatever can name the key in a slot."""

    def as_object(self, slot: int) -> dict[str, str]:
        """A key as records show it."""


class Incidents(KeyedState):
    """Keeps the records of open incidents. The kernels of `rules` decide what opens and closes.

    `columns` names the values that are watched for getting stuck.
    """

    renamed_fields: ClassVar = {
        "heard": "last_seen",
        "beats": "regularity",
        "rest": "daily_gap",
        "rest_began": "daily_gap_began",
        "rests_daily": "gap_recurs",
    }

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
        self.per_key("repeats", REPEATS, PerColumn(len(columns)))

    def process(
        self,
        batch: Batch,
        scores: Floats,
        anomalous: Bools,
        first_seq: int,
        explain: Explain,
        evidence: tuple[Floats, Structs] | None = None,
    ) -> list[IncidentRecord]:
        """The incidents that fire or resolve during these rows, in the order in which they do.

        `evidence` is the values that were scored, and the scorer's attributions of them.
        """
        stamps = _NO_TIMES if batch.times is None else batch.times
        watermarks = stamps if batch.watermarks is None else batch.watermarks
        rows = (batch.values, batch.slots, stamps, watermarks, scores, anomalous)
        transitions = rules.track_rows(self._state(), rows, first_seq)
        return self._records(transitions, batch, first_seq, cache(explain)) if transitions else []

    def advance(self, now: int) -> list[IncidentRecord]:
        """The incidents that fire or resolve because the watermark has moved on with no event."""
        if not self.capacity:
            return []
        return self._records(rules.track_time(self._state(), now))

    def open_records(self) -> list[IncidentRecord]:
        """The open incidents, oldest first, with their peak and count so far."""
        return _up_to_date(self._open, self.arrays["keys"], self._peak_features)

    def resolve_unless(self, goes_on: Callable[[str], bool], now: int) -> list[IncidentRecord]:
        """End each run of anomalies for whose leading feature, by name, `goes_on` is false."""
        keys, peaks = self.arrays["keys"], self._peak_features
        slots = [slot for slot, peak in peaks.items() if peak and not goes_on(peak[0]["name"])]
        ids = [(slot, ANOMALY) for slot in slots]
        fired = {each: self._open.pop(each) for each in ids if each in self._open}
        records = [_resolved(record, now) for record in _up_to_date(fired, keys, peaks)]
        keys["anomalies"][slots], keys["firing"][slots] = 0, False
        for slot in slots:
            del peaks[slot]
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

    def _state(self) -> rules.TrackerState:
        keys, repeats = self.arrays["keys"], self.arrays["repeats"]
        return rules.TrackerState(self._rules, self._feed, keys, repeats, self._timers)

    def _records(
        self,
        transitions: Transitions,
        batch: Batch | None = None,
        first_seq: int = 0,
        explain: Explain | None = None,
    ) -> list[IncidentRecord]:
        records = []
        frozen: list[Transition] = []
        for transition in map(Transition._make, sorted(transitions, key=itemgetter(0, 1))):
            if transition.change == FROZE:
                frozen.append(transition)
            elif transition.change == LAPSED:
                self._peak_features.pop(transition.slot, None)
            elif transition.change == PEAKED and explain:
                self._peak_features[transition.slot] = explain(transition.row)
            elif transition.change == FIRED:
                record = self._fire(transition, batch, first_seq)
                if transition.kind == STUCK:
                    record["features"], frozen = self._name_frozen(frozen), []
                elif transition.kind == ANOMALY and explain:
                    record["features"] = explain(transition.row)
                self._open[transition.slot, transition.kind] = record
                records.append(record.copy())
            else:
                record = self._resolve(transition)
                if transition.kind == ANOMALY:
                    earlier = self._peak_features.pop(transition.slot, [])
                    row = transition.peak_seq - first_seq
                    record["features"] = explain(row) if explain and row >= 0 else earlier
                records.append(record)
        return records

    def _fire(self, transition: Transition, batch: Batch | None, first_seq: int) -> IncidentRecord:
        slot = transition.number if transition.slot == WHOLE_FEED else transition.slot
        key = {} if slot == WHOLE_FEED else self._keys.as_object(slot)
        kind = _KINDS[transition.kind]
        identity = msgspec.json.encode(
            [self._pipeline, key, kind, transition.events, transition.time]
        )
        timed = batch is None or batch.times is not None
        if batch is not None and not timed:
            # Counts start again when a key is forgotten, so the values stand in for the time.
            identity += msgspec.json.encode(batch.values[transition.row].tolist())
        return {
            "id": hashlib.blake2b(identity, digest_size=8).hexdigest(),
            "status": "firing",
            "kind": kind,
            "seq": None if transition.kind == SILENCE else first_seq + transition.row,
            "key": key,
            "started": rfc3339(transition.time) if timed else None,
            "ended": None,
            "peak": transition.peak if transition.kind == ANOMALY else None,
            "count": 0 if transition.kind == SILENCE else transition.number,
            "features": [],
        }

    def _resolve(self, transition: Transition) -> IncidentRecord:
        record = _resolved(self._open.pop((transition.slot, transition.kind)), transition.time)
        record["count"] = transition.number
        if transition.kind == ANOMALY:
            record["peak"] = transition.peak
        return record

    def _name_frozen(self, frozen: list[Transition]) -> list[FeatureRecord]:
        return [
            {
                "name": self._columns[each.number].name,
                "value": each.peak,
                "expected": [each.peak, each.peak],
                "share": 1 / len(frozen),
            }
            for each in frozen
        ]


def resolve_stored(state: State, now: int) -> list[IncidentRecord]:
    """The closing records of all the open incidents in a dump that cannot be carried on."""
    fired = {(place, kind): record for place, kind, record in unpack(state["open"])}
    records = _up_to_date(fired, state["keys"], dict(unpack(state["peaks"])))
    return [_resolved(record, now) for record in records]


def _up_to_date(
    fired: Mapping[tuple[int, int], IncidentRecord],
    keys: Structs,
    peak_features: Mapping[int, list[FeatureRecord]],
) -> list[IncidentRecord]:
    """Copies of the records that fired, by slot and kind, with their peak and count so far."""
    progress = keys[[slot for slot, _ in fired]][["peak", "anomalies", "stuck_events"]].tolist()
    records = [record.copy() for record in fired.values()]
    for (slot, kind), record, (peak, anomalies, stuck) in zip(
        fired, records, progress, strict=True
    ):
        if kind == ANOMALY:
            record["peak"], record["count"] = peak, anomalies
            record["features"] = peak_features[slot]
        elif kind == STUCK:
            record["count"] = stuck
    return records


def _resolved(record: IncidentRecord, time: int) -> IncidentRecord:
    record["status"] = "resolved"
    if started := record["started"]:
        ended = started if time <= NEVER else rfc3339(time)
        # Without its Z, the text of a time sorts as the time does, fraction or none.
        record["ended"] = max(started[:-1], ended[:-1]) + "Z"
    return record


def _microseconds(span: Length) -> int:
    return math.ceil(round(span.seconds * SECOND, 3))


def _open_count(keys: Structs) -> Ints:
    count: Ints = keys["firing"].astype(np.int64) + keys["silent"] + (keys["stuck_events"] > 0)
    return count
