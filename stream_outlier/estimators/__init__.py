"""The scorers as river estimators."""

from stream_outlier.estimators.scorers import KNN, LOF, Gaussian, LabeledKNN, Mahalanobis

__all__ = ["KNN", "LOF", "Gaussian", "LabeledKNN", "Mahalanobis"]
