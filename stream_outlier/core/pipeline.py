"""The core: tables and the passing of time go in, results come out. No I/O and no clock."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from stream_outlier.batch import Batch, Ints, Key, Table, Text
from stream_outlier.config import Config, load_config
from stream_outlier.core.compatibility import changes, definitions_of, loss_of, resolve_abandoned
from stream_outlier.core.eviction import MemoryLimit
from stream_outlier.core.extract import ExtractedRows, extract, fields_for
from stream_outlier.core.key_index import KeyIndex
from stream_outlier.core.scoring import Scoring
from stream_outlier.errors import ConfigError
from stream_outlier.features.windowing.stage import Aggregation, Closed
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.kernels.watermark import Watermark
from stream_outlier.model.inputs import EndOfInput, Input, Tick
from stream_outlier.model.records import IncidentRecord, rfc3339
from stream_outlier.model.results import Results, join
from stream_outlier.model.state import State, is_lent, nest, pack, unnest, unpack


class Pipeline:
    """Scores events, judges them and manages their incidents, as a config describes.

    Any way of cutting a stream into calls gives the same results, and so does a `dump` and `load`
    between any two of them.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.fields = fields_for(config)
        self._keys = KeyIndex(config.key)
        self._clock = Watermark()
        self._windows = config.aggregate and Aggregation(
            config.aggregate, config.features, labelled=bool(config.label)
        )
        self._scoring = scoring = Scoring(config, self._keys)
        self.columns, self.scorer, self.threshold = (
            scoring.chains.columns,
            scoring.scorer,
            scoring.threshold,
        )
        self._incidents = scoring.incidents
        self._abandoned: list[IncidentRecord] = []
        self._stages = ({"windows": self._windows} if self._windows else {}) | scoring.stages
        first_window = self._windows.cell_bytes if self._windows else 0
        self._budget = MemoryLimit(
            config.memory, self._keys, [*self._stages.values()], first_window
        )
        self._definitions = definitions_of(config, scoring.chains)
        self._texts = config.entities + config.categories
        self._needs_times = config.first_to_need_times()

    @classmethod
    def from_yaml(cls, path: str | Path) -> Self:
        """The core of a config file. Its source, sinks, `train` file and state are left to you."""
        return cls(load_config(path))

    def process(self, events: Iterable[Mapping[str, Any]]) -> Results:
        """Score and learn events that are given as dicts."""
        return self.process_table(self._reader.decode_records(events))

    def apply(self, entry: Input) -> Results:
        """Take one input: a table of events, a tick of the wall clock, or the end of the input."""
        match entry:
            case Table():
                return self.process_table(entry)
            case Tick(now):
                return self.advance(now)
            case EndOfInput():
                return self.finish()

    def process_table(self, table: Table) -> Results:
        return self._run(table, training=False)

    def train(self, events: Table | Iterable[Mapping[str, Any]]) -> Results:
        """Learn from history, which opens no incident and takes no `seq`."""
        table = events if isinstance(events, Table) else self._reader.decode_records(events)
        return self._run(table, training=True)

    def advance(self, now: int) -> Results:
        """Tell the pipeline the wall clock, in microseconds, when no event is waiting."""
        first_seq, parts = self.seq, self._begin(training=False)
        if self._windows:
            parts.append(self._score_windows(self._windows.advance(now), training=False))
        else:
            self._clock.advance(now)
        parts.append(Results(self.seq, incidents=self._incidents.advance(self._now)))
        return join(first_seq, parts)

    def finish(self) -> Results:
        """Tell the pipeline that its input has ended, which closes every window."""
        first_seq, parts = self.seq, self._begin(training=False)
        if self._windows:
            parts.append(self._score_windows(self._windows.finish(), training=False))
        return join(first_seq, parts)

    @property
    def seq(self) -> int:
        """The number of the next row to be scored."""
        return self._scoring.seq

    @property
    def keys_held(self) -> int:
        return len(self._keys)

    @property
    def keys_warming(self) -> int:
        return int(self.scorer.warming(self._keys.held()).sum())

    def open_incidents(self) -> list[IncidentRecord]:
        return self._incidents.open_records()

    def dump(self, keys: Sequence[Key] | None = None, *, lend: bool = False) -> State:
        """The state of these keys, or of all. If lent, it holds only until the next input."""
        slots = self._keys.held() if keys is None else self._slots_of(keys)
        state = {
            "counts": np.array([self.seq, self._budget.rows, self._budget.due, self._now]),
            "definitions": pack(self._definitions),
            "stages": pack(list(self._stages)),
            "abandoned": pack(self._abandoned),
            **nest("keys", self._keys.dump(slots)),
            **nest("clock", self._clock.dump()),
        }
        for name, stage in self._stages.items():
            state |= nest(name, stage.dump(slots))
        return {
            name: np.array(entry) if is_lent(entry) and not lend else entry
            for name, entry in state.items()
        }

    def load(self, state: State) -> list[str]:
        """Take back what a dump still has to say under this config, and explain what it has not.

        Open incidents that cannot go on are resolved in the next results.
        """
        self._scoring.seq, rows, due, now = state["counts"].tolist()
        self._budget.resume(rows, due)
        self._clock.load(unnest("clock", state))
        before = unpack(state["definitions"])
        changed = changes(before, self._definitions)
        self._abandoned = unpack(state["abandoned"])
        if "key" in changed or loss_of("incidents", changed):
            self._abandoned += resolve_abandoned(unnest("incidents", state), before, now)
        if "key" in changed:
            return ["all models and open incidents start afresh, because `key` has changed"]
        slots = self._keys.restore(unnest("keys", state))
        self._budget.make_room()
        losses = {name: loss_of(name, changed) for name in unpack(state["stages"])}
        for name, stage in self._stages.items():
            if name in losses and losses[name] is None:
                stage.load(slots, unnest(name, state))
        return list(dict.fromkeys(filter(None, losses.values())))

    def drop(self, keys: Sequence[Key]) -> None:
        """Forget these keys."""
        self._budget.drop(self._slots_of(keys))

    @cached_property
    def _reader(self) -> ChunkReader:
        return ChunkReader(self.fields, None)

    @property
    def _now(self) -> int:
        return (self._windows or self._clock).now

    def _slots_of(self, keys: Sequence[Key]) -> Ints:
        slots = self._keys.find(keys)
        return slots[slots >= 0]

    def _begin(self, *, training: bool) -> list[Results]:
        """Settle what is left over from history, or from an earlier config."""
        if self._windows and self._windows.training != training:
            self._score_windows(self._windows.finish(training=training), training=True)
        if training or not self._abandoned:
            return []
        resolved, self._abandoned = self._abandoned, []
        return [Results(self.seq, incidents=resolved)]

    def _run(self, table: Table, *, training: bool) -> Results:
        if self._needs_times and table.times is None and table.size:
            raise ConfigError(
                f"{self._needs_times[1]} needs times, and this input has none; set `time`"
            )
        intake = extract(table, self.config)
        first_seq, parts = self.seq, self._begin(training=training)
        take = self._take_into_windows if self._windows else self._take_events
        for rows in self._budget.stretches(table.size if self._windows else len(intake.rows)):
            parts += take(table, intake, rows, training)
            if evicted := self._budget.spent(rows, self._incidents.open_slots):
                parts.append(Results(self.seq, evicted=evicted))
        if intake.late:
            parts += self._take_events(table, intake, slice(*[len(intake.rows)] * 2), training)
        results = join(first_seq, parts)
        results.rejected = [*intake.rejected, *results.rejected]
        results.filtered, results.blanks = intake.filtered, intake.blanks
        if not self._windows:
            results.read, results.positions = len(intake.rows), intake.positions
        return results

    def _admit(self, intake: ExtractedRows, rows: slice, *, stamp: bool = False) -> Batch:
        slots = self._keys.admit(intake.key_codes[rows], intake.keys, self._budget.rows)
        self._budget.make_room()
        times = None if intake.times is None else intake.times[rows]
        labels = None if intake.labels is None else intake.labels[rows]
        watermarks = self._clock.stamp(times) if stamp and times is not None else None
        return Batch(intake.values[rows], slots, times, watermarks, labels)

    def _take_events(
        self, table: Table, intake: ExtractedRows, rows: slice, training: bool
    ) -> list[Results]:
        batch, origins = self._admit(intake, rows, stamp=not training), intake.rows[rows]
        texts = {
            field: Text(table.texts[field].codes[origins], table.texts[field].values)
            for field in self._texts
        }
        late = intake.late and intake.late.within(rows)
        return [
            self._scoring.run(
                batch, texts, lambda row: table.origin.event(int(origins[row])), training, late
            )
        ]

    def _take_into_windows(
        self, table: Table, intake: ExtractedRows, span: slice, training: bool
    ) -> list[Results]:
        assert self._windows
        assert table.times is not None
        rows = slice(*np.searchsorted(intake.rows, (span.start, span.stop)).tolist())
        batch, origins = self._admit(intake, rows), intake.rows[rows]
        closed, late = self._windows.gather(table.times[span], origins - span.start, batch)
        cause = "its window had closed; raise `aggregate.lateness`, or sort the input by time"
        rejected = [table.origin.reject(row, "late", cause) for row in origins[late].tolist()]
        taken = Results(self.seq, read=len(batch) - len(rejected), rejected=rejected)
        return [taken, self._score_windows(closed, training)]

    def _score_windows(self, closed: Closed, training: bool) -> Results:
        if not len(closed.batch):
            return Results(self.seq, rejected=closed.rejected)
        event = partial(_window_event, self.config, self._keys.objects, closed)
        results = self._scoring.run(closed.batch, {}, event, training)
        results.rejected = closed.rejected
        return results


def _window_event(
    config: Config, keys: Sequence[dict[str, str]], closed: Closed, row: int
) -> dict[str, Any]:
    batch = closed.batch
    assert batch.times is not None
    values = zip(config.features, closed.values[row].tolist(), strict=True)
    return {
        config.time.field if config.time else "time": rfc3339(batch.times[row]),
        **keys[batch.slots[row]],
        **{feature.title: value if value == value else None for feature, value in values},
    }
