"""Decodes what a source has read into tables, for live runs and offline replays alike."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from stream_outlier.batch import Chunk, Rejection, Table
from stream_outlier.errors import StreamOutlierError
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.sources.base import SourceBatch


class BatchReader(ChunkReader):
    """A ChunkReader that takes a whole SourceBatch at a time."""

    def read(
        self, batch: SourceBatch, skips_undecodable: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[Chunk | None, Table | list[Rejection]]]:
        """Yield the source's own rejections, and then each chunk with its table.

        A chunk that cannot be decoded raises or, if `skips_undecodable`, gives its lines rejected.
        """
        if batch.rejected or not batch.chunks:
            yield None, batch.rejected
        for chunk in batch.chunks:
            try:
                table = self.decode(chunk)
                if batch.finite and chunk.first_line == 1 and not table.size:
                    # A decoder that finds no header raises only at the end of its stream.
                    ChunkReader(self._fields, self._format).decode(replace(chunk, last=True))
            except StreamOutlierError as error:
                if not skips_undecodable():
                    raise
                yield chunk, _reject_lines(chunk, str(error))
            else:
                yield chunk, table


def _reject_lines(chunk: Chunk, cause: str) -> list[Rejection]:
    lines = enumerate(chunk.data.splitlines(), chunk.first_line)
    cause = cause.removeprefix(f"{chunk.name}: ")
    return [Rejection("malformed", chunk.name, cause, line, n) for n, line in lines if line]
