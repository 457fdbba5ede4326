"""Dictionary encoding of keys over many results."""

from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Ints


class KeyCodes:
    """Numbers keys for good, unlike the slots in `Results`, which eviction gives to other keys."""

    def __init__(self) -> None:
        self.keys: list[dict[str, str]] = []
        """Every key so far, by its lasting code."""
        self._codes: dict[tuple[str, ...], int] = {}
        self._by_slot: Sequence[dict[str, str]] = ()
        self._code_of_slot = np.empty(0, np.int64)

    def of(self, slots: Ints, by_slot: Sequence[dict[str, str]]) -> Ints:
        """The lasting code of each row, from the `key_codes` and `keys` of its results."""
        # The core only adds keys to a list, and makes a new list whenever it drops one.
        if by_slot is not self._by_slot:
            self._by_slot, self._code_of_slot = by_slot, np.empty(0, np.int64)
        if added := len(by_slot) - len(self._code_of_slot):
            self._code_of_slot = np.append(self._code_of_slot, np.full(added, -1))
        for slot in np.unique(slots[self._code_of_slot[slots] < 0]).tolist():
            key = by_slot[slot]
            code = self._codes.setdefault(tuple(key.values()), len(self.keys))
            self._code_of_slot[slot] = code
            if code == len(self.keys):
                self.keys.append(key)
        return self._code_of_slot[slots]
