"""The short forecast: an autoregression on a feature's changes, fitted by Yule-Walker."""

import numpy as np

from stream_outlier.batch import Floats, Struct
from stream_outlier.kernels.jit import summing

LAGS = 32
_MEMORY = 4_096
_RIDGE = 1e-3
_VALUES_A_WEIGHT = 6

# Each list of lags is a ring written twice over, so that the latest are always side by side.
FORECAST_TRACK_FIELDS = [("changes", "f8", 2 * LAGS), ("newest", "i8"), ("offset", "f8")]
FORECAST_FIELDS = [
    ("weights", "f8", LAGS),
    ("autocovariance", "f8", LAGS),  # at the lags from 1
    ("power", "f8"),  # at lag 0
    ("clipped", "f8", 2 * LAGS),
    ("fitted", "i8"),  # how many changes it has learned
]


@summing
def forecast_change(model: Struct, track: Struct, change: float) -> float:
    """The change that was to be expected. The real one then joins the lags."""
    weights, changes, expected = model.weights, track.changes[track.newest :], 0.0
    for lag in range(LAGS):
        expected += weights[lag] * changes[lag]
    track.newest = (track.newest - 1) % LAGS
    track.changes[track.newest] = track.changes[track.newest + LAGS] = change
    return expected


@summing
def learn_change(model: Struct, clipped: float, lags: int, spare: Floats) -> None:
    """Learn a change, clipped and in units of the usual one, and refit now and then."""
    autocovariance, earlier = model.autocovariance, model.clipped[-model.fitted % LAGS :]
    model.fitted += 1
    weight = 1 / min(model.fitted, _MEMORY)
    for lag in range(LAGS):
        autocovariance[lag] += (clipped * earlier[lag] - autocovariance[lag]) * weight
    model.power += (clipped * clipped - model.power) * weight
    newest = -model.fitted % LAGS
    model.clipped[newest] = model.clipped[newest + LAGS] = clipped
    if model.fitted % (8 if model.fitted < 512 else 256) == 0 and model.power > 0:
        _levinson_durbin(model, min(lags, 1 + model.fitted // _VALUES_A_WEIGHT), spare)


@summing
def _levinson_durbin(model: Struct, order: int, spare: Floats) -> None:
    weights, autocovariance = model.weights, model.autocovariance
    variance = model.power * (1 + _RIDGE)
    for lag in range(LAGS):
        weights[lag] = 0.0
    for lag in range(order):
        reflection = autocovariance[lag]
        for earlier in range(lag):
            reflection -= weights[earlier] * autocovariance[lag - 1 - earlier]
        reflection /= variance
        # Estimates that forget need not be positive definite, and a higher order would diverge.
        if not np.abs(reflection) < 1:
            return
        for earlier in range(lag):
            spare[earlier] = weights[earlier] - reflection * weights[lag - 1 - earlier]
        for earlier in range(lag):
            weights[earlier] = spare[earlier]
        weights[lag] = reflection
        variance *= 1 - reflection * reflection
