"""Sorts finite input by event time in bounded memory, through a temporary file."""

import os
import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from stream_outlier.batch import Chunk, Ints, Origin, Reason, Rejection, Table
from stream_outlier.runtime.ordering.piece import Decoded, Piece, SavedPiece

_RUN_BYTES = 1 << 24
"""How much input is sorted in memory at a time."""
_BLOCKS_IN_RUN = 64
_CHUNKS_CACHED = 64
_ROW_BITS = 32


class _Addresses(NamedTuple):
    """The Origin of sorted rows. Only anomalies and rejections need it, so it decodes again."""

    addresses: Ints
    """The number of each row's chunk in the high bits, and its row there in the low ones."""
    origin_of: Callable[[int], Origin]

    def event(self, row: int) -> dict[str, Any]:
        chunk, own = divmod(self.addresses.item(row), 1 << _ROW_BITS)
        return self.origin_of(chunk).event(own)

    def reject(self, row: int, reason: Reason, cause: str) -> Rejection:
        chunk, own = divmod(self.addresses.item(row), 1 << _ROW_BITS)
        return self.origin_of(chunk).reject(own, reason, cause)


class _Block(NamedTuple):
    """Rows with their addresses, which break ties of time."""

    table: Table
    addresses: Ints

    @classmethod
    def joined(cls, blocks: Collection["_Block"]) -> "_Block":
        tables, addresses = zip(*blocks, strict=True)
        return cls(Table.joined(tables), np.concatenate(addresses))

    def take(self, rows: Ints | slice) -> "_Block":
        return _Block(self.table.take(rows), self.addresses[rows])


class ExternalSort:
    """Writes sorted runs as the input is read, and merges them once it has ended."""

    def __init__(self, decode: Callable[[SavedPiece], Piece], *, newest_first: bool) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # Rows lead back to it for as long as they last.
        self._direction = -1 if newest_first else 1
        self._chunks: list[int] = []
        """Where each chunk lies in the file."""
        self._runs: list[deque[int]] = []
        self._unsorted: list[_Block] = []
        self._unsorted_bytes = 0
        self._headers: dict[str, bytes] = {}
        self._sorted: Iterator[Table] | None = None
        self._origin_of = lru_cache(_CHUNKS_CACHED)(
            lambda number: decode(self._read(self._chunks[number])).table.origin
        )

    @property
    def releasing(self) -> bool:
        """Whether rows have begun to go on, after which none can be added."""
        return self._sorted is not None

    def add(self, piece: Piece) -> None:
        addresses = (len(self._chunks) << _ROW_BITS) + np.arange(piece.table.size)
        self._chunks.append(self._write(piece.saved()))
        self._headers[piece.chunk.name] = piece.header
        self._unsorted.append(_Block(piece.table, addresses))
        self._unsorted_bytes += len(piece.chunk.data)
        if self._unsorted_bytes >= _RUN_BYTES:
            self._write_run()

    def release(self) -> Decoded | None:
        """The next of the sorted rows, or None after the last."""
        self._sorted = self._sorted or self._merge_runs()
        if (table := next(self._sorted, None)) is None:
            return None
        return Decoded(Chunk(b"", next(iter(self._headers))), table, self._headers)

    def _write_run(self) -> None:
        if self._unsorted:
            run = self._in_order(self._unsorted)
            size = -(-run.table.size // _BLOCKS_IN_RUN)
            blocks = (run.take(slice(at, at + size)) for at in range(0, run.table.size, size))
            self._runs.append(deque(map(self._write_block, blocks)))
        self._unsorted, self._unsorted_bytes = [], 0

    def _merge_runs(self) -> Iterator[Table]:
        self._write_run()
        heads = {number: self._read_block(run) for number, run in enumerate(self._runs)}
        while heads:
            horizon = min(self._rank(head, -1) for head in heads.values())
            due = []
            for number, head in list(heads.items()):
                count = self._count_through(head, horizon)
                due.append(head.take(slice(count)))
                if count < head.table.size:
                    heads[number] = self._rebased(head.take(slice(count, None)))
                elif self._runs[number]:
                    heads[number] = self._read_block(self._runs[number])
                else:
                    del heads[number]
            yield self._rebased(self._in_order(due)).table

    def _in_order(self, blocks: Collection[_Block]) -> _Block:
        whole = _Block.joined(blocks)
        assert whole.table.times is not None
        return whole.take(np.lexsort((self._direction * whole.addresses, whole.table.times)))

    def _rank(self, block: _Block, row: int) -> tuple[int, int]:
        assert block.table.times is not None
        return block.table.times.item(row), self._direction * block.addresses.item(row)

    def _count_through(self, block: _Block, rank: tuple[int, int]) -> int:
        return bisect_right(range(block.table.size), rank, key=partial(self._rank, block))

    def _rebased(self, block: _Block) -> _Block:
        origin = _Addresses(block.addresses, self._origin_of)
        return _Block(replace(block.table, origin=origin), block.addresses)

    def _write_block(self, block: _Block) -> int:
        table = Table.joined([block.table])  # Joining drops the texts that these rows do not use.
        return self._write((table.numbers, table.texts, table.times, block.addresses))

    def _read_block(self, run: deque[int]) -> _Block:
        numbers, texts, times, addresses = self._read(run.popleft())
        origin = _Addresses(addresses, self._origin_of)
        return _Block(Table(len(addresses), numbers, texts, times, origin), addresses)

    def _write(self, item: object) -> int:
        place = self._file.seek(0, os.SEEK_END)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def _read(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)
