import numpy as np
import pytest
from river import anomaly, preprocessing

from stream_outlier.config import Config
from stream_outlier.scorers import river
from tests.streams import pipeline_for, run, table_of


def test_scores_are_rivers_own():
    values = np.random.default_rng(0).normal(50, 5, (300, 2))
    params = {"n_trees": 5, "window_size": 100}
    scores = run(values, scorer={"type": "river", "params": params}).scores
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0, **params)
    for row, (first, second) in enumerate(values):
        event = {"f0": first, "f1": second}
        assert scores[row] == model.score_one(event) if row >= 100 else np.isnan(scores[row])
        model.learn_one(event)


@pytest.mark.parametrize("detector", ["LODA", "LocalOutlierFactor", "OneClassSVM"])
def test_other_detectors_score_through_blanks(detector):
    values = np.random.default_rng(0).normal(size=(80, 2))
    values[60, 0] = np.nan
    assert np.isfinite(
        run(values, scorer={"type": "river", "detector": detector}).scores[50:]
    ).all()


def test_state_of_another_river_is_not_unpickled(monkeypatch):
    pipeline = pipeline_for(1, scorer="river")
    pipeline.process_table(table_of([1.0, 2.0]))
    state = pipeline.dump()
    monkeypatch.setattr(river, "version", lambda name: "99.0")
    assert "`scorer` changed" in pipeline_for(1, scorer="river").load(state)[0]


def test_a_member_that_would_see_a_direction_is_refused_at_validation():
    def validate(member):
        features = [{"field": "a", "direction": "high"}, "b"]
        scorer = {"type": "ensemble", "members": ["gaussian", member]}
        Config.model_validate({"features": features, "scorer": scorer})

    validate({"type": "river", "features": ["b"]})
    for member in "river", {"type": "river", "features": ["a"]}:
        with pytest.raises(ValueError, match="river takes neither direction"):
            validate(member)
