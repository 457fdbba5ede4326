"""The one state protocol, which serves checkpoints, eviction and the cluster alike."""

import math
import mmap
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_outlier.batch import Ints

State = dict[str, NDArray[Any]]
"""Named arrays of plain numbers or records, which numpy can store without pickling."""


_KEYS_WORTH_LENDING = 20_000
_BYTES_WORTH_MAPPING = 1 << 18


class _Lent(np.ndarray[Any, Any]):
    """A view of a stage's own array, which the next input will change."""


def is_lent(entry: NDArray[Any]) -> bool:
    return isinstance(entry, _Lent)


def pack(value: object) -> NDArray[np.uint8]:
    """Lists, dicts and text as an entry of a State."""
    return np.frombuffer(msgspec.msgpack.encode(value), np.uint8)


def unpack(entry: NDArray[np.uint8]) -> Any:
    return msgspec.msgpack.decode(entry.tobytes())


def nest(prefix: str, state: State) -> State:
    """Put one stage's state under a name, so that it can share a State with others."""
    return {f"{prefix}.{name}": entry for name, entry in state.items()}


def unnest(prefix: str, state: State) -> State:
    start = f"{prefix}."
    return {name[len(start) :]: entry for name, entry in state.items() if name.startswith(start)}


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Large arrays bypass the allocator, which would keep the memory of each one outgrown."""
    size = math.prod(shape) * dtype.itemsize
    if size < _BYTES_WORTH_MAPPING:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class KeyedState:
    """Keeps state for each key in arrays indexed by slot. All zeros is a key not seen yet.

    A subclass makes each array with `per_key` and reads it from `arrays` at each use, because
    growing replaces it. State of any other shape extends the five methods.
    """

    def __init__(self) -> None:
        self.arrays: State = {}
        self.capacity = 0

    def per_key(self, name: str, dtype: Any, *shape: int) -> None:
        """Declare an array with one entry of this type and shape for each key."""
        self.arrays[name] = np.zeros((self.capacity, *shape), dtype)

    def reserve(self, slots: int) -> None:
        """Make room for every slot below this number."""
        if slots <= self.capacity:
            return
        self.capacity = max(slots, self.capacity * 3 // 2)
        for name, array in self.arrays.items():
            self.arrays[name] = _zeros((self.capacity, *array.shape[1:]), array.dtype)
            # Pages that are never written take no memory, so zeros are not copied.
            if array.reshape(-1).view(np.uint8).any():
                self.arrays[name][: len(array)] = array

    def clear(self, name: str) -> None:
        """Make an array all zeros, which gives its memory back."""
        self.arrays[name] = _zeros(self.arrays[name].shape, self.arrays[name].dtype)

    def dump(self, slots: Ints) -> State:
        """These keys' state, and whatever the stage pools over all keys.

        A dump of very many keys may be `lent`, since a copy would double the process's memory.
        """
        if len(slots) > _KEYS_WORTH_LENDING and (slots == np.arange(len(slots))).all():
            return {name: array[: len(slots)].view(_Lent) for name, array in self.arrays.items()}
        return {name: array[slots] for name, array in self.arrays.items()}

    def load(self, slots: Ints, state: State) -> None:
        """Take back a dump, into slots that are reserved and may differ from those dumped."""
        for name, array in self.arrays.items():
            if state[name].shape != (len(slots), *array.shape[1:]):
                raise ValueError(f"the stored {name} do not fit these keys and options")
            array[slots] = state[name]

    def drop(self, slots: Ints) -> None:
        """Forget these keys, so that others can have their slots."""
        for array in self.arrays.values():
            array[slots] = 0

    def sizes(self, slots: Ints) -> Ints:
        """The bytes that each key holds. They depend on its events alone, never on batch cuts."""
        return np.full(len(slots), sum(array[:1].nbytes for array in self.arrays.values()))
