"""Late labels: a stream join of events with labels that come later, as chargebacks do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_outlier.batch import Batch, Floats, Ints, Structs
from stream_outlier.features.labels import LateLabels
from stream_outlier.features.transforms.entity_table import ENTRY, WAYS, claim, find
from stream_outlier.kernels.jit import kernel
from stream_outlier.model.results import InputReport
from stream_outlier.model.state import KeyedState, State

_WAITING = np.dtype([("seq", "i8"), ("slot", "i8"), ("anomalous", "?")])
_MATCH = np.dtype([("found", "?"), ("changed", "?"), ("seq", "i8"), ("slot", "i8")])
_NO_SLOT = -1


class Relabel(NamedTuple):
    """A changed label of an event that was learned, which takes effect before a row of a batch."""

    before: int
    slot: int
    values: Floats
    anomalous: bool


class _Buffer(NamedTuple):
    """The state of `LabelJoinBuffer`, as its kernel takes it."""

    added: Ints
    """How many events have ever been added."""
    events: Structs
    values: Floats
    ids: Structs


class LabelJoin(KeyedState):
    """Finds the events that late labels belong to. This base keeps no events, so it finds none."""

    def match(
        self, batch: Batch, late: LateLabels | None, first_seq: int, report: InputReport
    ) -> Sequence[Relabel]:
        """Add a batch's events, report its late labels, and return those that change a label.

        History, which has no seq, comes with a negative `first_seq`.
        """
        return ()


class LabelJoinBuffer(LabelJoin):
    """Keeps the latest events of all keys in one ring buffer, with an index of their ids."""

    def __init__(self, events: int, features: int) -> None:
        super().__init__()
        self._count = np.zeros(1, np.int64)
        self._events = np.zeros(events, _WAITING)
        self._values = np.zeros((events, features))
        # So roomy that a bucket hardly ever overflows with events that are still waiting.
        self._index = np.zeros(max(1 << (4 * events - 1).bit_length(), WAYS), ENTRY)

    def match(
        self, batch: Batch, late: LateLabels | None, first_seq: int, report: InputReport
    ) -> Sequence[Relabel]:
        assert late
        assert batch.labels is not None
        matches = np.zeros(len(late.ids), _MATCH)
        values = np.empty((len(late.ids), batch.values.shape[1]))
        buffer = _Buffer(self._count, self._events, self._values, self._index)
        _match(buffer, batch.values, batch.slots, batch.labels, first_seq, late, matches, values)
        own = matches["found"] & (matches["seq"] >= 0)
        report.late_labels.update(
            zip(matches["seq"][own].tolist(), late.labels[own].tolist(), strict=True)
        )
        report.unmatched_labels += int(np.count_nonzero(~matches["found"]))
        return [
            Relabel(late.before[each], matches["slot"][each], values[each], late.labels[each] == 1)
            for each in np.flatnonzero(matches["changed"]).tolist()
        ]

    def map_columns(self, state: State, columns: Ints) -> State | None:
        # A scorer finds the event to relabel by its values, so all of them must be known.
        return None if (columns < 0).any() else state | {"values": state["values"][:, columns]}

    def dump(self, slots: Ints) -> State:
        held = min(int(self._count[0]), len(self._events))
        place_of = np.full(self.capacity + 1, _NO_SLOT)
        place_of[slots] = np.arange(len(slots))
        events, places = self._events[:held].copy(), np.flatnonzero(self._index["used"])
        events["slot"] = place_of[events["slot"]]
        ring = {"count": self._count.copy(), "events": events, "values": self._values[:held].copy()}
        return ring | {"places": places, "entries": self._index[places]}

    def load(self, slots: Ints, state: State) -> None:
        held = len(state["events"])
        self._count[:] = state["count"]
        self._events[:held], self._values[:held] = state["events"], state["values"]
        self._events["slot"][:held] = np.append(slots, _NO_SLOT)[state["events"]["slot"]]
        self._index[state["places"]] = state["entries"]

    def drop(self, slots: Ints) -> None:
        held = self._events["slot"][: self._count[0]]
        held[np.isin(held, slots)] = _NO_SLOT


@kernel
def _match(
    buffer: _Buffer,
    values: Floats,
    slots: Ints,
    labels: Floats,
    first_seq: int,
    late: LateLabels,
    matches: Structs,
    matched_values: Floats,
) -> None:
    """Go through events and labels in their order, so that a label finds only earlier events."""
    count, ring, ring_values, index = buffer.added, buffer.events, buffer.values, buffer.ids
    ids = late.event_ids
    label = 0
    for row in range(len(slots) + 1):
        while label < len(late.ids) and late.before[label] == row:
            entry = find(index, int(late.ids[label]))
            if entry >= 0 and index[entry].used > count[0] - len(ring):
                place = (index[entry].used - 1) % len(ring)
                event, match, anomalous = ring[place], matches[label], late.labels[label] == 1
                match.found, match.seq, match.slot = True, event.seq, event.slot
                match.changed = event.anomalous != anomalous and event.slot != _NO_SLOT
                event.anomalous = anomalous
                for column in range(values.shape[1]):
                    matched_values[label, column] = ring_values[place, column]
            label += 1
        if row < len(slots) and not math.isnan(ids[row]):
            place = count[0] % len(ring)
            count[0] += 1
            claim(index, int(ids[row]), count[0])
            event = ring[place]
            event.seq = first_seq + row if first_seq >= 0 else -1
            event.slot, event.anomalous = slots[row], labels[row] == 1
            for column in range(values.shape[1]):
                ring_values[place, column] = values[row, column]
