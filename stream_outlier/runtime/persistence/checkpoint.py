"""A checkpoint: all that a restart needs, in one atomic, checksummed and versioned file.

The file is an uncompressed .npz, so each member has a CRC-32 and numpy reads it without pickles.
Its member `about` is a MessagePack header, and the others are the pipeline's arrays. Every release
looks for the header's `format` first, so those two names never change.
"""

import io
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy

from stream_outlier.errors import StreamOutlierError
from stream_outlier.model.state import State, is_borrowed, nest, pack, unpack
from stream_outlier.runtime.ordering.merge import SavedLane
from stream_outlier.runtime.persistence.journal import sync_path
from stream_outlier.sources.base import SourceBatch
from stream_outlier.sources.positions import Positions

FORMAT = 2
"""Raise it whenever an earlier release would misread what is written, and migrate the header."""
_PIECE_BYTES = 1 << 18


class DamagedError(Exception):
    """A checkpoint file is torn, or fails its checksums."""


class SavedSink(msgspec.Struct):
    """A sink's saved state, and what identifies the sink after a change of config."""

    kind: str
    """Its type, and the name of its file if it has one."""
    digest: str
    """Tells sinks of one kind apart, without keeping their secrets."""
    pending: int
    state: Any


class InputMark(msgspec.Struct):
    """Where reading stood before input of which nothing has been usable."""

    positions: Positions
    reader: Any
    held: dict[str, SavedLane]
    messages: list[SourceBatch]
    """What has come since from a broker that cannot give it again."""


class CheckpointMeta(msgspec.Struct):
    """All of a checkpoint but the pipeline's arrays."""

    settings: dict[str, Any]
    """The part of the config that decides results, under which the journal is to be replayed."""
    positions: Positions
    reader: Any
    sinks: list[SavedSink]
    rows_taken: int = 0
    held: dict[str, SavedLane] = {}
    """The input that waits to be merged by time."""
    mark: InputMark | None = None
    retries: list[SourceBatch] = []
    """Messages that were of no use under the last config, and are yet to be tried under this."""


@dataclass(frozen=True)
class Checkpoint:
    """An engine's state between two journal entries."""

    meta: CheckpointMeta
    pipeline: State

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.pipeline.values())

    @property
    def borrowed(self) -> bool:
        """Whether it views a pipeline's live arrays, and so must be written before more input."""
        return any(map(is_borrowed, self.pipeline.values()))


class _SparseFile(io.BufferedWriter):
    """A file that leaves holes for long runs of zeros. Its last write must not be one.

    With 100,000 keys that halves both a checkpoint's disk space and the pause for it, against
    `np.savez`. `python -m benchmarks.runtime pause` measures the pause.
    """

    def write(self, data: Any) -> int:
        if len(data) < _PIECE_BYTES or np.frombuffer(data, np.uint8).max():
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def write_checkpoint(
    path: Path, checkpoint: Checkpoint, copied: Callable[[], None] = lambda: None
) -> None:
    """Write a checkpoint atomically. `copied` is called once its arrays may change."""
    header = {"format": FORMAT, "arrays": list(checkpoint.pipeline), "meta": checkpoint.meta}
    arrays = {"about": pack(header), **nest("pipeline", checkpoint.pipeline)}
    draft = path.with_name("draft")
    try:
        with _SparseFile(io.FileIO(draft, "w", opener=partial(os.open, mode=0o600))) as file:
            _write_arrays(file, arrays)
            copied()
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync_path(path.parent)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def _write_arrays(file: _SparseFile, arrays: State) -> None:
    """Write an .npz in pieces small enough to be holes, and without copying them."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, given in arrays.items():
            array = np.asarray(given, order="C")
            data = array.reshape(-1).view(np.uint8).data
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_2_0(member, npy.header_data_from_array_1_0(array))
                for start in range(0, len(data), _PIECE_BYTES):
                    member.write(data[start : start + _PIECE_BYTES])


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of this or an older format."""
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():
                raise DamagedError("a checksum is wrong")
            file.seek(0)
            members = np.load(file, allow_pickle=False)
            header = unpack(members["about"])
            if header["format"] > FORMAT:
                raise StreamOutlierError(
                    f"{path} has format {header['format']}, from a newer stream-outlier; "
                    "upgrade, or move the state folder away to start afresh"
                )
            if header["format"] == 1:  # The pipeline's parts migrate their own arrays.
                header["meta"] = meta = header.pop("about")
                meta["rows_taken"] = meta.pop("taken", 0)
            pipeline = {name: members[f"pipeline.{name}"] for name in header["arrays"]}
            return Checkpoint(msgspec.convert(header["meta"], CheckpointMeta), pipeline)
        except (StreamOutlierError, DamagedError, MemoryError):
            raise
        except Exception as error:  # zipfile and numpy raise a dozen kinds
            raise DamagedError("it is incomplete or overwritten") from error


def check_layout(loaded: State, empty: State) -> None:
    """Raise unless a dump has the types and shapes of a new pipeline's. Kernels check no bounds."""
    for name, expected in empty.items():
        array = loaded[name]
        # The first axis of an empty array, or of packed bytes, may have any length.
        grows = expected.ndim > 0 and (len(expected) == 0 or expected.dtype == np.uint8)
        if (array.dtype, array.ndim) != (expected.dtype, expected.ndim):
            raise ValueError(f"{name} has another type")
        if array.shape[grows:] != expected.shape[grows:]:
            raise ValueError(f"{name} has another shape")
