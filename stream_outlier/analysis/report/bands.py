"""Storage of each row's values and expected ranges, for the report's charts."""

import tempfile
from collections.abc import Sequence

import numpy as np

from stream_outlier.batch import Floats, Ints

_BANDS_IN_MEMORY = 1 << 27


class Bands:
    """Every row's `Results.bands`, spilled to a temporary file until the report picks its rows."""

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
