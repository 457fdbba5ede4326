"""Every Python name that a release's docs showed still resolves. Add to these lists; never cut."""

import inspect
import json
from importlib import import_module
from pkgutil import resolve_name

import pytest

import stream_outlier

IMPORTS = {
    "stream_outlier": "Gaussian Mahalanobis KNN LOF LabeledKNN Pipeline ConfigError",
    "stream_outlier.analysis.backtest": "backtest",
    "stream_outlier.analysis.replay": "replay",
    "stream_outlier.batch": "Batch Chunk Column Table",
    "stream_outlier.config": "load_config",
    "stream_outlier.thresholds.fixed": "FixedThreshold",
}
COMPONENTS = {
    "sources": ("SourceOptions", "Source"),
    "formats": ("FormatOptions", "Decoder"),
    "features.transforms": ("TransformOptions", "Transform"),
    "scorers": ("ScorerOptions", "Scorer"),
    "thresholds": ("ThresholdOptions", "Threshold"),
    "sinks": ("SinkOptions", "Sink"),
}
METHODS = "score_learn_many learn_many score_many score_one learn_one"
MODEL = "mean variance covariance_matrix"
NEIGHBOURS = ("k window metric scale", "score_window")
ESTIMATORS = {
    "Gaussian": ("covariance half_life clip", f"{MODEL} log_density_many"),
    "Mahalanobis": ("window refit_every support", MODEL),
    "KNN": NEIGHBOURS,
    "LOF": NEIGHBOURS,
    "LabeledKNN": NEIGHBOURS,
}
EVENTS = [{"ts": 1.8e9 + n, "v": 5 + n % 7 + 99 * (n == 90), "bad": n == 90} for n in range(100)]


def missing(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "pumps.yaml"
    path.write_text("{time: ts, features: [v], label: bad, threshold: {type: fixed, value: 6}}")
    return path


@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module):
    assert not missing(import_module(module), IMPORTS[module])


@pytest.mark.parametrize("family", COMPONENTS)
def test_the_classes_that_a_component_subclasses(family):
    options, component = (
        resolve_name(f"stream_outlier.{family}.base:{name}") for name in COMPONENTS[family]
    )
    assert inspect.isclass(component)
    assert callable(options.build)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    from river.base import AnomalyDetector

    options, attributes = ESTIMATORS[name]
    estimator = getattr(stream_outlier, name)()
    estimator.learn_many([[event["v"]] for event in EVENTS])
    assert isinstance(estimator, AnomalyDetector)
    assert set(options.split()) <= set(inspect.signature(type(estimator)).parameters)
    assert not missing(estimator, f"{METHODS} {attributes}")


def test_the_pipeline_and_its_results(config):
    pipeline = stream_outlier.Pipeline.from_yaml(config)
    assert not missing(pipeline, "process train advance finish dump load")
    results = pipeline.process([*EVENTS, {"ts": "never", "v": 1}])
    assert not missing(results, "scores cutoffs anomalous score_records anomalies incidents")
    assert not missing(results.rejected[0], "reason place cause")


def test_a_backtest(config, tmp_path):
    from stream_outlier.analysis.backtest import backtest
    from stream_outlier.analysis.replay import replay
    from stream_outlier.config import load_config

    history = tmp_path / "history.jsonl"
    history.write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    result = backtest(replay(load_config(config), [history]))
    assert result.figures["f1"] == 1
    assert len(result.replay.scores) == len(EVENTS)
