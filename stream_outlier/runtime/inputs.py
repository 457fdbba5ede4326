"""Reads finite files for a config: INPUT on the command line, and `train`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from stream_outlier.batch import Rejection, Table
from stream_outlier.config import Config
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.base import FormatOptions
from stream_outlier.formats.fields import Fields
from stream_outlier.formats.reader import type_by_extension
from stream_outlier.runtime.batch_reader import SORTED_ROWS, BatchReader
from stream_outlier.runtime.ordering.probe import marked_for_sorting
from stream_outlier.sources.base import Source, SourceBatch
from stream_outlier.sources.finite_files import FileSequence

Progress = Callable[[int], None]
"""A callback that is told how many rows have been read."""


def input_format(paths: Sequence[Path], config: Config) -> FormatOptions | None:
    """The format in which to read these files, or None to go by each one's extension."""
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


def read_tables(
    paths: Sequence[Path], config: Config, fields: Fields, progress: Progress | None = None
) -> Iterator[Table]:
    """The rows of files, globs or `-`, read as the config's source would read them.

    `fields` is `Pipeline.fields`. A field that no row had is an error, after the last table.
    """
    format = input_format(paths, config)
    reader, total = BatchReader(fields, format), 0
    skipped: list[Rejection] = []
    with contextlib.closing(open_inputs(paths, config)) as source:
        first = [marked_for_sorting(SourceBatch(), source, config, format)]
        while not source.ended or reader.sort:
            batch = SORTED_ROWS if source.ended else first.pop() if first else source.read(1.0)
            for _, rows, _ in reader.read(batch):
                if isinstance(rows, list):
                    skipped += rows
                    continue
                rows.rejected[:0], skipped = skipped, []
                yield rows
                total += rows.size
                if progress:
                    progress(total)
    if missing := reader.missing_fields():
        raise StreamOutlierError(f"{', '.join(map(str, paths))}: {missing}")
