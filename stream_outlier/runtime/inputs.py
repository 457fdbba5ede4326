"""Finite input for a config: INPUT on the command line, and `train`."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from stream_outlier.batch import Rejection, Table
from stream_outlier.config import Config
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import ChunkReader, type_by_extension
from stream_outlier.render.text import count
from stream_outlier.runtime.summary import Summary
from stream_outlier.sources.base import Source
from stream_outlier.sources.finite_files import FileSequence

log = logging.getLogger(__name__)


def input_format(paths: Sequence[Path], config: Config) -> FormatOptions | None:
    """The source's format. None leaves it to each file's extension."""
    source = config.source
    if source is None:
        return None
    told = {type_by_extension(path.name) for path in paths}
    if source.format:
        # History is often kept in another format than the feed. But access.json may be either.
        other = None not in told and not told & {source.format.type, "jsonl"}
        usual = type_by_extension(source.usual_name)
        return None if other and usual not in told else source.format
    implied = type_by_extension(source.usual_name)
    return FormatOptions.model_validate(implied) if implied and None in told else None


def open_inputs(paths: Sequence[Path], config: Config) -> Source:
    encoding = config.source.text_encoding if config.source else "utf-8"
    return FileSequence(paths, input_format(paths, config), encoding)


def read_tables(paths: Sequence[Path], config: Config, fields: Fields) -> Iterator[Table]:
    """The rows of files, globs or `-`, read as the config's source would read them.

    `fields` is `Pipeline.fields`. A field that no row had is an error, after the last table.
    """
    reader = ChunkReader(fields, input_format(paths, config))
    skipped: list[Rejection] = []
    with contextlib.closing(open_inputs(paths, config)) as source:
        while not source.ended:
            delivery = source.read(timeout=1.0)
            skipped += delivery.rejected
            for chunk in delivery.chunks:
                table = reader.decode(chunk)
                table.rejected[:0], skipped = skipped, []
                yield table
    if missing := reader.missing_fields():
        raise StreamOutlierError(f"{', '.join(map(str, paths))}: {missing}")


def learn_tables(
    pipelines: Sequence[Pipeline],
    tables: Iterable[Table],
    path: Path,
    should_stop: Callable[[], bool] = lambda: False,
) -> Summary | None:
    """Train each on the tables of a file. Returns the first one's summary, or None if stopped."""
    summary, (first, *others) = Summary(), pipelines
    for table in tables:
        summary.add(first.train(table))
        for other in others:
            other.train(table)
        if should_stop():
            return None
    if not summary.events:
        raise StreamOutlierError(f"{path}: no row was usable, so nothing was learned")
    return summary


def learn_history(pipeline: Pipeline, path: Path, should_stop: Callable[[], bool]) -> bool:
    """Returns whether it got to the end."""
    tables = read_tables([path], pipeline.config, pipeline.fields)
    if (summary := learn_tables([pipeline], tables, path, should_stop)) is None:
        return False
    rejected = f"; {summary.rejected.total():,} rejected" if summary.rejected else ""
    learned = count(summary.events, "window" if pipeline.config.aggregate else "event")
    log.info("learned %s from %s%s", learned, path, rejected)
    return True
