"""Plain detectors to compare with. Each scores a row from that row and earlier ones alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from benchmarks.quality.public_sets import episodes, series, series_of
from stream_outlier.batch import HOUR

TINY = 1e-12


def spectral_residual(recording, window=128, extension=5, local=21):
    """Ren et al., KDD 2019: the saliency of a window's last value, relative to its local mean."""
    values = _only_channel(recording)
    known, scores = window - extension, np.zeros(len(values))
    windows = sliding_window_view(values, known)
    for start in range(0, len(windows), 1_024):
        part = windows[start : start + 1_024]
        # The paper's extension, estimated before the judged value so that it does not echo it.
        slopes = (part[:, [-2]] - part[:, -3 : -3 - extension : -1]) / np.arange(1, extension + 1)
        extended = np.empty((len(part), window), np.float32)
        extended[:, :known] = part
        extended[:, known:] = (part[:, -1 - extension] + slopes.sum(axis=1))[:, None]
        spectrum = fft.rfft(extended)
        logs = np.log(np.abs(spectrum) + TINY)
        logs = np.pad(logs, ((0, 0), (1, 1)), "edge")
        spectrum *= np.exp((logs[:, :-2] + logs[:, 1:-1] + logs[:, 2:]) / -3)
        saliency = np.abs(fft.irfft(spectrum)[:, known - local : known])
        relative = saliency[:, -1] / (saliency.mean(axis=1) + TINY) - 1
        scores[start + known - 1 :][: len(part)] = relative
    return scores


def hours_mean(recording, fewest_rows=12, hours=26):
    """The distance from the last hour's mean, over an hour's deviation averaged over 26 hours.

    Where rows are too far apart for an hour to have a deviation, `fewest_rows` stand in for it.
    """
    values = pl.Series(_only_channel(recording))
    rows = max(round(HOUR / np.median(np.diff(recording.times))), fewest_rows)
    mean = values.rolling_mean(rows).shift()
    deviation = values.rolling_std(rows).rolling_mean(hours * rows, min_samples=rows).shift()
    return ((values - mean).abs() / (deviation + TINY)).fill_null(0).to_numpy()


def autoregression(recording, lags=32, longest_wait=1_440, error_memory=10_000):
    """The error of a least-squares forecast, over the 99th percentile of its past errors.

    It is refitted on all the past whenever that has grown by a tenth, or by `longest_wait` rows.
    """
    values = _only_channel(recording)
    windows = sliding_window_view(values - values[:lags].mean(), lags + 1)
    errors, scores = np.zeros(len(windows)), np.zeros(len(windows))
    products, fitted = np.zeros((lags + 2, lags + 2)), 0
    start = first = 2 * lags
    while start < len(windows):
        stop = start + min(start // 10, longest_wait)
        new = np.column_stack([np.ones(start - fitted), windows[fitted:start]])
        products += new.T @ new
        inputs = products[:-1, :-1]
        ridge = np.diag(1e-6 * inputs.diagonal() + TINY)
        weights = np.linalg.solve(inputs + ridge, products[:-1, -1])
        ahead = windows[start:stop]
        errors[start:stop] = np.abs(ahead[:, -1] - ahead[:, :-1] @ weights[1:] - weights[0])
        if start > first:
            usual = np.quantile(errors[max(first, start - error_memory) : start], 0.99)
            scores[start:stop] = errors[start:stop] / (usual + TINY)
        fitted, start = start, stop
    return np.r_[np.zeros(lags), scores]


def joint_distance(recording, memory=3_000, ridge=0.01, clip=2, block=30, blocks=336):
    """The Mahalanobis distance, over the 95th percentile of its own maxima in blocks of rows.

    The covariance is exponentially weighted, and learns no row as further out than a score of
    `clip`. A block's maximum joins one block late, so that an onset is not judged against itself.
    """
    values = np.column_stack([_filled(column) for column in recording.features.values()])
    first, scores, maxima = 4 * block, np.zeros(len(values)), []
    mean, covariance = values[:first].mean(axis=0), np.cov(values[:first].T)
    for start in range(first, len(values), block):
        departures = values[start : start + block] - mean
        variances = covariance.diagonal()
        deviations = np.sqrt(np.where(variances > TINY, variances, np.inf))
        scaled = departures / deviations
        correlation = covariance / np.outer(deviations, deviations) + ridge * np.eye(len(mean))
        distances = np.sqrt((scaled.T * np.linalg.solve(correlation, scaled.T)).sum(axis=0))
        if earlier := sorted(maxima[-1 - blocks : -1]):
            usual = earlier[int(0.95 * (len(earlier) - 1))]
            scores[start : start + block] = distances / (usual + TINY)
        maxima.append(distances.max())
        learned = departures / np.maximum(scores[start : start + block, None] / clip, 1)
        share = len(learned) / min(start + len(learned), memory)
        mean = mean + share * learned.mean(axis=0)
        covariance = covariance + share * (learned.T @ learned / len(learned) - covariance)
    return scores


class Baseline(NamedTuple):
    score: Callable
    cutoff: float
    """One for all its sets: a round value near the best mean F1, which flatters the baseline."""
    many_channels: bool = False


BASELINES = {
    "spectral residual": Baseline(spectral_residual, 6.5),
    "hour's mean": Baseline(hours_mean, 8),
    "autoregression": Baseline(autoregression, 2.5),
    "joint distance": Baseline(joint_distance, 1.1, many_channels=True),
}


def baseline_figures(name):
    """The figures on a set of series of the Gaussian, and of each baseline that suits its width."""
    many_channels = len(series_of(name)[0].features) > 1
    figures = {"gaussian": series(name, {"scorer": "gaussian"})}
    for title, baseline in BASELINES.items():
        if baseline.many_channels == many_channels:
            figures[title] = episodes(name, lambda each, by=baseline: by.score(each) > by.cutoff)
    return figures


def _only_channel(recording):
    (values,) = recording.features.values()
    return _filled(values)


def _filled(values):
    """A column with each blank replaced by the value before it."""
    return pl.Series(values, nan_to_null=True).forward_fill().fill_null(0).to_numpy()
