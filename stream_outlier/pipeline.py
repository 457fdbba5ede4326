"""The core: tables and the passing of time go in, results come out. No I/O and no clock."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_outlier.batch import Batch, Column, Ints, Key, Table
from stream_outlier.config import Config, load_config
from stream_outlier.features.clock import FeedClock
from stream_outlier.features.explanation import bands, explain
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.incidents.tracker import Incidents
from stream_outlier.intake import Intake, take_in
from stream_outlier.keys import Keys
from stream_outlier.records import FeatureRecord, IncidentRecord
from stream_outlier.results import Results, join
from stream_outlier.state import Stage, State, nest, pack, unnest, unpack

# Between two looks at the memory budget, new keys can add at most this share of it.
_OVERSHOOT = 1 / 16
_KEPT_AFTER_EVICTION = 0.9


class Pipeline:
    """Scores events, judges them and manages their incidents, as a config describes.

    Any way of cutting a stream into calls gives the same results, and so does a `dump` and `load`
    between any two of them.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.columns = [
            Column(feature.title, feature.direction, feature.min_deviation)
            for feature in config.features
        ]
        numbers = tuple(dict.fromkeys(feature.field for feature in config.features))
        label = (config.label.field,) if config.label else ()
        self.fields = Fields(numbers, config.key + label, config.time, frozenset(label))
        self.seq = 0
        self._rows_taken = 0
        self._keys = Keys(config.key)
        self._clock = FeedClock()
        self.scorer = config.scorer.build(self.columns)
        self._threshold = config.threshold.build(self.columns)
        self._incidents = Incidents(
            config.incidents, pipeline=config.name, columns=self.columns, keys=self._keys
        )
        self._stages: dict[str, Stage] = {
            "scorer": self.scorer,
            "threshold": self._threshold,
            "incidents": self._incidents,
        }
        self._reserve(1)
        fresh_key = int(self._sizes(np.zeros(1, np.int64))[0])
        self._evict_every = max(int(config.memory * _OVERSHOOT / max(fresh_key, 1)), 1)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        """The core of a config file. Its source, sinks, `train` file and state are left to you."""
        return cls(load_config(path))

    def process(self, events: Iterable[Mapping[str, Any]]) -> Results:
        """Score and learn events that are given as dicts."""
        return self.process_table(self._reader.decode_records(events))

    def process_table(self, table: Table) -> Results:
        return self._run(table, training=False)

    def train(self, events: Table | Iterable[Mapping[str, Any]]) -> Results:
        """Learn from history, which opens no incident and takes no `seq`."""
        table = events if isinstance(events, Table) else self._reader.decode_records(events)
        return self._run(table, training=True)

    def advance(self, now: int) -> Results:
        """Tell the pipeline the wall clock, in microseconds, when no event is waiting."""
        self._clock.advance(now)
        return Results(self.seq, incidents=self._incidents.advance(self._clock.now))

    def finish(self) -> Results:
        """Tell the pipeline that its input has ended."""
        return Results(self.seq)

    @property
    def keys_held(self) -> int:
        return len(self._keys)

    @property
    def keys_warming(self) -> int:
        return int(self.scorer.warming(self._keys.held()).sum())

    def open_incidents(self) -> list[IncidentRecord]:
        return self._incidents.open_records()

    def dump(self, keys: Sequence[Key] | None = None) -> State:
        """The state of these keys, or of all."""
        slots = self._keys.held() if keys is None else self._slots_of(keys)
        state = {
            "counts": np.array([self.seq, self._rows_taken]),
            "definitions": pack(self._definitions),
            **nest("keys", self._keys.dump(slots)),
            **nest("clock", self._clock.dump()),
        }
        for name, stage in self._stages.items():
            state |= nest(name, stage.dump(slots))
        return state

    def load(self, state: State) -> list[str]:
        """Take back what a dump still has to say under this config, and explain what it has not."""
        self.seq, self._rows_taken = state["counts"].tolist()
        self._clock.load(unnest("clock", state))
        before = unpack(state["definitions"])
        changed = {name for name, now in self._definitions.items() if before.get(name) != now}
        if "key" in changed:
            return ["all models and open incidents start afresh, because `key` has changed"]
        slots = self._keys.restore(unnest("keys", state))
        self._reserve(self._keys.capacity)
        discarded = []
        for name, stage in self._stages.items():
            what, sections = _DEPENDENCIES[name]
            if causes := [f"`{section}`" for section in sections if section in changed]:
                discarded.append(f"{what} start afresh, because {' and '.join(causes)} changed")
            else:
                stage.load(slots, unnest(name, state))
        return discarded

    def drop(self, keys: Sequence[Key]) -> None:
        """Forget these keys."""
        self._drop(self._slots_of(keys))

    @cached_property
    def _reader(self) -> ChunkReader:
        return ChunkReader(self.fields, None)

    @cached_property
    def _definitions(self) -> dict[str, Any]:
        """The options that give stored state its meaning."""
        config = self.config
        return {
            "key": list(config.key),
            "features": [feature.field for feature in config.features],
            "scorer": config.scorer.definition(),
            "threshold": config.threshold.definition(),
        }

    def _run(self, table: Table, *, training: bool) -> Results:
        intake = take_in(table, self.config)
        first_seq, parts = self.seq, []
        for rows in self._stretches(len(intake.rows)):
            parts.append(self._score(table, intake, rows, training))
            self._rows_taken += rows.stop - rows.start
            if self._rows_taken % self._evict_every == 0:
                parts.append(Results(self.seq, evicted=self._evict()))
        return replace(join(first_seq, parts), rejected=intake.rejected, blanks=intake.blanks)

    def _stretches(self, size: int) -> Iterator[slice]:
        """Cut rows where the memory budget is due, so that batch cuts cannot move an eviction."""
        start = 0
        while start < size:
            stop = min(start + self._evict_every - self._rows_taken % self._evict_every, size)
            yield slice(start, stop)
            start = stop

    def _score(self, table: Table, intake: Intake, rows: slice, training: bool) -> Results:
        slots = self._keys.admit(intake.key_codes[rows], intake.keys, self._rows_taken)
        self._reserve(self._keys.capacity)
        times = None if intake.times is None else intake.times[rows]
        feed_times = None if times is None or training else self._clock.stamp(times)
        labels = None if intake.labels is None else intake.labels[rows]
        batch = Batch(intake.values[rows], slots, times, feed_times, labels)
        learn = training or self.config.learn
        scores, resolutions, accounts = self.scorer.process(batch, learn=learn)
        cutoffs = self._threshold.cutoffs(batch, scores, resolutions, learn)
        anomalous = scores > cutoffs

        def features_of(row: int) -> list[FeatureRecord]:
            if np.isnan(scores[row]):
                return []
            return explain(self.columns, batch.values[row], accounts[row])

        first_seq, incidents = self.seq, []
        if not training:
            incidents = self._incidents.process(batch, scores, anomalous, first_seq, features_of)
            self.seq += len(batch)
        return Results(
            first_seq,
            scores,
            cutoffs,
            anomalous,
            times,
            key_codes=slots,
            keys=self._keys.objects,
            explain=features_of,
            event=lambda row: table.origin.event(int(intake.rows[rows.start + row])),
            labels=labels,
            bands=lambda: bands(batch.values, scores, accounts),
            incidents=incidents,
        )

    def _evict(self) -> int:
        """Past the budget, forget the keys unseen for longest, except those with an incident."""
        slots = self._keys.held()
        total = self._sizes(slots).sum()
        if total <= self.config.memory:
            return 0
        slots = slots[np.argsort(self._keys.arrays["last_seen"][slots])][:-1]
        slots = slots[~np.isin(slots, self._incidents.open_slots())]
        excess = total - _KEPT_AFTER_EVICTION * self.config.memory
        slots = slots[: np.searchsorted(np.cumsum(self._sizes(slots)), excess) + 1]
        self._drop(slots)
        return len(slots)

    def _sizes(self, slots: Ints) -> Ints:
        return np.sum([stage.sizes(slots) for stage in (self._keys, *self._stages.values())], 0)  # type: ignore[no-any-return]

    def _reserve(self, slots: int) -> None:
        for stage in (self._keys, *self._stages.values()):
            stage.reserve(slots)

    def _drop(self, slots: Ints) -> None:
        for stage in (*self._stages.values(), self._keys):
            stage.drop(slots)

    def _slots_of(self, keys: Sequence[Key]) -> Ints:
        slots = self._keys.find(keys)
        return slots[slots >= 0]


_DEPENDENCIES = {
    "scorer": ("the models", ["features", "scorer"]),
    "threshold": ("the cut-offs", ["features", "scorer", "threshold"]),
    "incidents": ("open incidents", ["features"]),
}
