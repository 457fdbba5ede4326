"""Two register-blocked matrix products, four rows by four, for the robust covariance fit.

BLAS would cost every run a fifth of a second to load, and its sums vary with its threads.
"""

import numpy as np

from stream_outlier.batch import Bools, Floats
from stream_outlier.kernels.jit import inlined, lean, summing

BLOCK = 4
"""The number of rows is a multiple of this."""
TILE = 256

_Four = tuple[float, float, float, float]
_ZEROS = (0.0, 0.0, 0.0, 0.0)


@inlined
def _down(matrix: Floats, row: int, column: int | np.uint64) -> _Four:
    return (
        matrix[row, column],
        matrix[row + 1, column],
        matrix[row + 2, column],
        matrix[row + 3, column],
    )


@summing
def _plus(totals: _Four, values: _Four, factor: float) -> _Four:
    a, b, c, d = totals
    return (
        a + values[0] * factor,
        b + values[1] * factor,
        c + values[2] * factor,
        d + values[3] * factor,
    )


@lean
def squared_lengths(
    lower: Floats, offsets: Floats, points: Floats, held: int, spare: Floats, lengths: Floats
) -> None:
    """The squared length of each column of `lower @ points - offsets`.

    `spare` holds BLOCK * TILE values.
    """
    lengths[:held] = 0.0
    for start in range(0, held, TILE):
        size = min(TILE, held - start)
        for row in range(0, len(points), BLOCK):
            for column in range(0, row + 1, BLOCK):
                _add_block(lower, offsets, row, column, points, start, size, spare)
            for at in range(size):
                a, b, c, d = spare[at], spare[TILE + at], spare[2 * TILE + at], spare[3 * TILE + at]
                lengths[np.uint64(start + at)] += a * a + b * b + c * c + d * d


@summing
def _add_block(
    lower: Floats,
    offsets: Floats,
    row: int,
    column: int,
    points: Floats,
    start: int,
    size: int,
    totals: Floats,
) -> None:
    """Add one block's products to `totals`: four rows in one array, so that none can alias."""
    a, b = _down(lower, row, column), _down(lower, row, column + 1)
    c, d = _down(lower, row, column + 2), _down(lower, row, column + 3)
    first = (-offsets[row], -offsets[row + 1], -offsets[row + 2], -offsets[row + 3])
    for at in range(size):
        point = _down(points, column, np.uint64(start + at))
        sums = (
            (totals[at], totals[TILE + at], totals[2 * TILE + at], totals[3 * TILE + at])
            if column
            else first
        )
        sums = _plus(_plus(_plus(_plus(sums, a, point[0]), b, point[1]), c, point[2]), d, point[3])
        totals[at], totals[TILE + at], totals[2 * TILE + at], totals[3 * TILE + at] = sums


@summing
def sum_products(points: Floats, members: Bools, sums: Floats) -> None:
    """Fill the lower triangle of `chosen @ chosen.T`, where the members' columns are chosen."""
    for row in range(0, len(points), BLOCK):
        for column in range(0, row + 1, BLOCK):
            a = b = c = d = _ZEROS
            for position, member in enumerate(members):
                left = _down(points, row, position)
                right = _plus(_ZEROS, _down(points, column, position), np.float64(member))
                a, b = _plus(a, left, right[0]), _plus(b, left, right[1])
                c, d = _plus(c, left, right[2]), _plus(d, left, right[3])
            for down in range(BLOCK):
                sums[row + down, column], sums[row + down, column + 1] = a[down], b[down]
                sums[row + down, column + 2], sums[row + down, column + 3] = c[down], d[down]
