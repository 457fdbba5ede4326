"""A checkpoint: all that a restart needs, in one atomic, checksummed and versioned file.

The file is an uncompressed .npz, so each member has a CRC-32 and numpy reads it without pickles.
Its member `about` is MessagePack, and the others are the pipeline's arrays.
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
from stream_outlier.model.state import State, nest, pack, unpack
from stream_outlier.runtime.persistence.journal import sync_path
from stream_outlier.sources.base import Positions

FORMAT = 1
_PIECE_BYTES = 1 << 18


class DamagedError(Exception):
    """The file is not what was written."""


class SavedSink(msgspec.Struct):
    kind: str
    """Its type, and the name of its file if it has one."""
    digest: str
    """Tells sinks of one kind apart, without keeping their secrets."""
    pending: int
    state: Any


class CheckpointMeta(msgspec.Struct):
    settings: dict[str, Any]
    """The part of the config that decides results, under which the journal is to be replayed."""
    positions: Positions
    reader: Any
    sinks: list[SavedSink]
    taken: int = 0


@dataclass(frozen=True)
class Checkpoint:
    about: CheckpointMeta
    pipeline: State

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.pipeline.values())


class _SparseFile(io.BufferedWriter):
    """Leaves holes for zeros, which are much of the state of many keys. It must end in data."""

    def write(self, data: Any) -> int:
        if len(data) < _PIECE_BYTES or np.frombuffer(data, np.uint8).max():
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def write_checkpoint(
    path: Path, checkpoint: Checkpoint, copied: Callable[[], None] = lambda: None
) -> None:
    """`copied` is called once the arrays may change, which is before the wait for the disk."""
    about = {"format": FORMAT, "arrays": list(checkpoint.pipeline), "about": checkpoint.about}
    arrays = {"about": pack(about), **nest("pipeline", checkpoint.pipeline)}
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
    """As `np.savez` does, but without its copy of each 16 MiB."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, given in arrays.items():
            array = np.asarray(given, order="C")
            data = array.reshape(-1).view(np.uint8).data
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_2_0(member, npy.header_data_from_array_1_0(array))
                for start in range(0, len(data), _PIECE_BYTES):
                    member.write(data[start : start + _PIECE_BYTES])


def read_checkpoint(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():
                raise DamagedError("a checksum is wrong")
            file.seek(0)
            members = np.load(file, allow_pickle=False)
            about = unpack(members["about"])
            if about["format"] > FORMAT:
                raise StreamOutlierError(
                    f"{path} has format {about['format']}, from a newer stream-outlier; "
                    "upgrade, or move the state folder away to start afresh"
                )
            pipeline = {name: members[f"pipeline.{name}"] for name in about["arrays"]}
            return Checkpoint(msgspec.convert(about["about"], CheckpointMeta), pipeline)
        except (StreamOutlierError, DamagedError, MemoryError):
            raise
        except Exception as error:  # zipfile and numpy raise a dozen kinds
            raise DamagedError("it is incomplete or overwritten") from error
