"""Events that wait for a label which comes later, as a chargeback does."""

import math

import numpy as np

from stream_outlier.batch import Batch, Floats, Ints, Structs
from stream_outlier.features.labels import LateLabels
from stream_outlier.features.transforms.entity_table import ENTRY, WAYS, claim, find
from stream_outlier.kernels.jit import kernel
from stream_outlier.model.state import KeyedState, State
from stream_outlier.scorers.base import Scored, Scorer

_WAITING = np.dtype([("seq", "i8"), ("slot", "i8"), ("anomalous", "?")])
_MATCH = np.dtype([("found", "?"), ("changed", "?"), ("seq", "i8"), ("slot", "i8")])
_NO_SLOT = -1


class LabelJoinBuffer(KeyedState):
    """The latest events of all keys together, in a ring, with an index of their ids."""

    def __init__(self, events: int, features: int) -> None:
        super().__init__()
        self._count = np.zeros(1, np.int64)
        self._events = np.zeros(events, _WAITING)
        self._values = np.zeros((events, features))
        # So roomy that a bucket hardly ever overflows with events that are still waiting.
        self._index = np.zeros(max(1 << (4 * events - 1).bit_length(), WAYS), ENTRY)

    def score(
        self, scorer: Scorer, batch: Batch, first_seq: int, late: LateLabels, learn: bool
    ) -> tuple[Scored, dict[int, float], int]:
        """Score a batch and let it wait, with each late label taking effect where it stands.

        Also returns the labels by their events' `seq`, and how many found no event. History, which
        has no seq, comes with a negative `first_seq`.
        """
        matches = np.zeros(len(late.ids), _MATCH)
        values = np.empty((len(late.ids), batch.values.shape[1]))
        assert batch.labels is not None
        events = (batch.values, batch.slots, batch.labels, late.event_ids, first_seq)
        _match(
            events, late, (self._count, self._events, self._values, self._index), matches, values
        )
        scored, start = Scored.blank(len(batch), values.shape[1], explain=True), 0
        for label in [*np.flatnonzero(matches["changed"] & learn).tolist(), None]:
            rows = slice(start, len(batch) if label is None else late.before[label])
            piece = Batch(batch.values[rows], batch.slots[rows], labels=batch.labels[rows])
            scorer.run(piece, Scored._make(array[rows] for array in scored), True, learn)
            if label is not None:
                scorer.relabel(matches["slot"][label], values[label], late.labels[label] == 1)
            start = rows.stop
        own = matches["found"] & (matches["seq"] >= 0)
        labels = dict(zip(matches["seq"][own].tolist(), late.labels[own].tolist(), strict=True))
        return scored, labels, int(np.count_nonzero(~matches["found"]))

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
    events: tuple[Floats, Ints, Floats, Floats, int],
    late: LateLabels,
    waiting: tuple[Ints, Structs, Floats, Structs],
    matches: Structs,
    matched_values: Floats,
) -> None:
    values, slots, labels, ids, first_seq = events
    count, ring, ring_values, index = waiting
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
