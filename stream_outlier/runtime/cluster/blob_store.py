"""Storage of large values in Quix's state, whose changelog takes only small messages."""

import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO

from stream_outlier.errors import StreamOutlierError

_PIECE_BYTES = 1 << 19
# Quix can take a value that starts with raw numbers for one with an expiry stamp.
_MAGIC = b"outlier1"


class BlobStore:
    """Named values of any size in one state partition, stored as pieces and an index.

    Pieces get names that are never used again, and the index is written after them. The changelog
    keeps that order, so neither a crash nor a second writer can tear a value.
    """

    def __init__(self, transaction: Callable[[], Any]) -> None:
        self._transaction = transaction

    def write(self, name: str, file: BinaryIO) -> None:
        store, former = self._transaction(), self._pieces(name)
        version, count = secrets.token_hex(8), 0
        for count, piece in enumerate(iter(partial(file.read, _PIECE_BYTES), b""), 1):
            store.set_bytes(f"{version} {count}", _MAGIC + piece, prefix=b"")
        store.set(name, {"version": version, "pieces": count}, prefix=b"")
        for key in former:
            store.delete(key, prefix=b"")

    def read(self, name: str) -> Iterator[bytes]:
        """Yield a value's pieces, or none if there is no such value."""
        for key in self._pieces(name):
            piece = self._transaction().get_bytes(key, prefix=b"")
            if piece is None:
                raise StreamOutlierError(
                    f"part of a saved {name} is missing; the changelog topic must have "
                    "cleanup.policy=compact. Set a new `group` to start afresh"
                )
            yield piece.removeprefix(_MAGIC)

    def _pieces(self, name: str) -> list[str]:
        index = self._transaction().get(name, prefix=b"", default={"pieces": 0})
        return [f"{index['version']} {number + 1}" for number in range(index["pieces"])]
