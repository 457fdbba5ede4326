"""Run finite input through the core and keep what came out, with no state and no sinks."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stream_outlier.batch import SECOND, Bools, Floats, Ints, Table
from stream_outlier.config import Config
from stream_outlier.errors import ConfigError, StreamOutlierError
from stream_outlier.labels import read_labels
from stream_outlier.options import STANDARD_STREAM
from stream_outlier.pipeline import Pipeline
from stream_outlier.records import IncidentRecord
from stream_outlier.results import Results
from stream_outlier.runtime.inputs import read_tables
from stream_outlier.runtime.summary import Summary, count
from stream_outlier.sinks.wording import printable
from stream_outlier.sources.file import FileOptions

Progress = Callable[[int], None]
"""Is told how many rows have been read."""

_BANDS_IN_MEMORY = 1 << 27
_WRONG_STAMPS = 0.01
_SPELLINGS_SHOWN = 5


class Bands:
    """Every row's `Results.bands`. Which will be drawn is known only at the end, so they spill."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BANDS_IN_MEMORY)  # noqa: SIM115
        self._shapes: list[tuple[int, ...]] = []

    def __del__(self) -> None:
        self._file.close()

    def append(self, bands: Floats) -> None:
        self._file.write(bands.tobytes())
        self._shapes.append(bands.shape)

    def take(self, rows: Ints, features: Sequence[int]) -> Floats:
        """The bands of these rows, which are in rising order."""
        self._file.seek(0)
        start, parts = 0, []
        for shape in self._shapes:
            bands = np.frombuffer(self._file.read(8 * int(np.prod(shape)))).reshape(shape)
            first, end = np.searchsorted(rows, (start, start + shape[1]))
            parts.append(bands[:, rows[first:end] - start][:, :, features])
            start += shape[1]
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Replay:
    """The arrays have an entry for each row that reached the scorer, so a row is its `seq`."""

    pipeline: Pipeline
    """As it stood at the end."""
    scores: Floats
    cutoffs: Floats
    anomalous: Bools
    labels: Floats
    """NaN where there is none."""
    taken_as_normal: int
    """Where only anomalies are marked, the events without a label."""
    times: Ints | None
    key_codes: Ints
    keys: list[dict[str, str]]
    records: list[IncidentRecord]
    """Every incident record, as `run` would print them."""
    fired: list[IncidentRecord]
    """Each incident as it fired."""
    incidents: list[IncidentRecord]
    """The same incidents, as they resolved or as they stood at the end."""
    rejected: int
    filtered: int
    """Input rows that `where` left out."""
    unknown_labels: Counter[str]
    bands: Bands | None

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def scored_labels(self) -> Floats:
        """The labels that verdicts are judged by, which leaves out warm-up."""
        return np.where(np.isnan(self.scores), np.nan, self.labels)

    @property
    def judged(self) -> Bools:
        """Which rows had both a score and a cut-off."""
        judged: Bools = np.isfinite(self.scores) & np.isfinite(self.cutoffs)
        return judged

    @cached_property
    def seconds(self) -> float:
        """How long the input lasts; zero without times."""
        return 0.0 if self.times is None else seconds_of(self.times)


def extent(times: Ints) -> tuple[int, int]:
    """The first and the last time, apart from a few stamps far from all the others."""
    strays = min(max(int(_WRONG_STAMPS * len(times)), 7), len(times) // 10)
    early, late = np.partition(times, (strays, -1 - strays))[[strays, -1 - strays]]
    near = times[(times >= early - (late - early)) & (times <= late + (late - early))]
    return int(near.min()), int(near.max())


def seconds_of(times: Ints) -> float:
    first, last = extent(times) if len(times) else (0, 0)
    return (last - first) / SECOND


def input_paths(config: Config, given: Sequence[Path] | None) -> Sequence[Path]:
    """INPUT or, without it, what the config's source reads, as far as it goes now."""
    if given:
        return given
    if isinstance(config.source, FileOptions):
        return config.source.path
    if config.source and config.source.type == "stdin":
        return [STANDARD_STREAM]
    raise ConfigError("there is nothing to replay: name input files after the config")


def replay(
    config: Config, paths: Sequence[Path], *, bands: bool = False, progress: Progress | None = None
) -> Replay:
    """What `run` would make of these files. A report needs `bands`."""
    return replay_each([config], paths, bands=bands, progress=progress)[0]


def replay_each(
    configs: Sequence[Config],
    paths: Sequence[Path],
    *,
    bands: bool = False,
    progress: Progress | None = None,
) -> list[Replay]:
    """Replay configs that differ only in how they score. The input is read only once."""
    config = configs[0]
    pipelines = [Pipeline(each) for each in configs]
    fields = pipelines[0].fields
    if config.train:
        tables = reporting(read_tables([config.train], config, fields), progress)
        if not train(pipelines, tables, Summary()):
            raise StreamOutlierError(f"{config.train}: no row was usable, so nothing was learned")
    recorders = [Recorder(pipeline, bands=bands) for pipeline in pipelines]
    summary = Summary()
    for table in reporting(read_tables(paths, config, fields), progress):
        summary.add(recorders[0].process(table))
        for recorder in recorders[1:]:
            recorder.process(table)
    replays = [recorder.finish() for recorder in recorders]
    if not len(replays[0]):
        left_out = f"; `where` left out {summary.filtered:,}" if summary.filtered else ""
        raise StreamOutlierError(f"{', '.join(map(str, paths))}: no row was usable{left_out}")
    return replays


def train(pipelines: Sequence[Pipeline], tables: Iterable[Table], summary: Summary) -> int:
    """Returns how many events were learned."""
    for table in tables:
        summary.add(pipelines[0].train(table))
        for pipeline in pipelines[1:]:
            pipeline.train(table)
    return summary.events


def reporting(tables: Iterable[Table], progress: Progress | None) -> Iterator[Table]:
    rows = 0
    for table in tables:
        yield table
        rows += table.size
        if progress:
            progress(rows)


def unknown_labels(table: Table, config: Config) -> Counter[str]:
    """How often each label occurs that is neither blank nor of a known spelling."""
    if not config.label:
        return Counter()
    column = table.texts[config.label.field]
    unread = column.codes[np.isnan(read_labels(column)) & (column.codes >= 0)]
    spellings: Counter[str] = Counter()
    for code, rows in zip(*np.unique(unread, return_counts=True), strict=True):
        spellings[column.values[code].strip()] += int(rows)
    del spellings[""]
    return spellings


def describe_unknown(spellings: Counter[str]) -> str:
    common = spellings.most_common(_SPELLINGS_SHOWN)
    shown = ", ".join(f"'{printable(text[:40])}' ({rows:,})" for text, rows in common)
    return (
        f"Left out for an unknown spelling: {count(spellings.total(), 'label')}, such as {shown}. "
        "Write 1, true or yes for an anomaly, and 0, false or no for a normal event."
    )


class Recorder:
    """Drives a pipeline, and copies what a Replay needs so that each Results can be let go."""

    def __init__(self, pipeline: Pipeline, *, bands: bool = False) -> None:
        self._pipeline = pipeline
        self._bands = Bands() if bands else None
        self._parts: list[tuple[Any, ...]] = []
        self._records: list[IncidentRecord] = []
        self._fired: list[IncidentRecord] = []
        self._latest: list[IncidentRecord] = []
        self._open: dict[str, int] = {}
        self._codes: dict[tuple[tuple[str, str], ...], int] = {}
        self._keys: Sequence[dict[str, str]] = ()
        self._code_of = np.empty(0, np.int64)
        self._late: dict[int, float] = {}
        self._rejected = self._filtered = 0
        self._unknown: Counter[str] = Counter()

    def process(self, table: Table) -> Results:
        self._unknown.update(unknown_labels(table, self._pipeline.config))
        results = self._pipeline.process_table(table)
        self._keep(results)
        return results

    def finish(self) -> Replay:
        self._keep(self._pipeline.finish())
        for incident in self._pipeline.open_incidents():
            self._latest[self._open[incident["id"]]] = incident
        parts = self._parts or [self._columns(Results())]
        columns: list[Any] = [
            None if column[0] is None else np.concatenate(column)
            for column in zip(*parts, strict=True)
        ]
        scores, cutoffs, anomalous, labels, times, key_codes = columns
        labels[list(self._late)] = list(self._late.values())
        only_marks = (labels == 1).any() and not (labels == 0).any() and not self._unknown
        unmarked = np.isnan(labels) & only_marks
        return Replay(
            self._pipeline,
            scores,
            cutoffs,
            anomalous,
            np.where(unmarked, 0.0, labels),
            int(unmarked.sum()),
            times,
            key_codes,
            [dict(key) for key in self._codes],
            self._records,
            self._fired,
            self._latest,
            self._rejected,
            self._filtered,
            self._unknown,
            self._bands,
        )

    def _keep(self, results: Results) -> None:
        self._rejected += len(results.rejected)
        self._filtered += results.filtered
        self._late.update(results.late_labels)
        self._records += results.incidents
        for incident in results.incidents:
            if incident["status"] == "firing":
                self._open[incident["id"]] = len(self._fired)
                self._fired.append(incident)
                self._latest.append(incident)
            else:
                self._latest[self._open[incident["id"]]] = incident
        if len(results):
            self._parts.append(self._columns(results))
            if self._bands:
                self._bands.append(results.bands())

    def _columns(self, results: Results) -> tuple[Any, ...]:
        labels = np.full(len(results), np.nan) if results.labels is None else results.labels
        verdicts = (results.scores, results.cutoffs, results.anomalous)
        return *verdicts, labels, results.times, self._lasting_codes(results)

    def _lasting_codes(self, results: Results) -> Ints:
        """Number keys for the whole replay. The core's codes last only as long as their list."""
        if results.keys is not self._keys:
            self._keys, self._code_of = results.keys, np.empty(0, np.int64)
        added = len(results.keys) - len(self._code_of)
        code_of = self._code_of = np.append(self._code_of, np.full(added, -1))
        for new in np.unique(results.key_codes[code_of[results.key_codes] < 0]).tolist():
            key = tuple(results.keys[new].items())
            code_of[new] = self._codes.setdefault(key, len(self._codes))
        return code_of[results.key_codes]
