"""The public data in STREAM_OUTLIER_DATA, read once and kept as arrays."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from stream_outlier.batch import SECOND, Floats, Ints

DATA_VARIABLE = "STREAM_OUTLIER_DATA"
TIME_COLUMNS = ("timestamp", "datetime")
LABEL_COLUMNS = ("label", "anomaly")
NOT_FEATURES = {*TIME_COLUMNS, *LABEL_COLUMNS, "changepoint"}


@dataclass(frozen=True)
class Recording:
    """The input of one pipeline."""

    name: str
    features: dict[str, Floats]
    times: Ints | None
    """In microseconds."""
    labels: Floats | None = None
    """One for an anomaly, zero for a normal row, NaN for unknown."""
    units: Ints | None = None
    """Each row's key, where there are several streams."""

    def __len__(self):
        return len(next(iter(self.features.values())))


def has_data():
    return bool(os.environ.get(DATA_VARIABLE))


def data_folder():
    return Path(os.environ[DATA_VARIABLE])


def recordings(pattern):
    """The files of the data folder that match a glob."""
    paths = sorted(data_folder().glob(pattern))
    if not paths:
        raise FileNotFoundError(f"{DATA_VARIABLE} is {data_folder()}, which holds no {pattern}")
    return [_read(path) for path in paths]


@cache
def turbofans():
    """The whole fleet, running side by side, with each cycle as a second."""
    frame = pl.read_parquet(data_folder() / "turbofan/fd001.parquet").sort("cycle", "unit")
    features = {column.name: _floats(column) for column in frame.drop("unit", "cycle")}
    times = frame["cycle"].to_numpy() * SECOND
    return Recording("turbofan", features, times, units=frame["unit"].to_numpy())


@cache
def _read(path):
    if path.suffix == ".parquet":
        frame = pl.read_parquet(path)
    else:
        with path.open() as file:
            separator = ";" if ";" in file.readline() else ","
        frame = pl.read_csv(path, separator=separator, infer_schema_length=None)
    return Recording(
        path.relative_to(data_folder()).as_posix(),
        {column.name: _floats(column) for column in frame if column.name not in NOT_FEATURES},
        next((_microseconds(frame[name]) for name in TIME_COLUMNS if name in frame), None),
        next((_floats(frame[name]) for name in LABEL_COLUMNS if name in frame), None),
    )


def _floats(column):
    return np.array(column.cast(pl.Float64).to_numpy())


def _microseconds(column):
    if column.dtype == pl.String:
        return np.array(column.str.to_datetime(time_unit="us").cast(pl.Int64).to_numpy())
    return column.to_numpy() * SECOND
