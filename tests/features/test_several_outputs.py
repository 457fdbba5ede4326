"""A transform that gives several columns, from a config to the records that explain them."""

from typing import Literal

import numpy as np
import pytest
from pydantic import ValidationError

from stream_outlier.features.transforms.base import Transform, Transformed, TransformOptions
from tests.features.traffic import pipeline_of
from tests.streams import table_of

PARTS = {"field": "f1", "name": "price", "transforms": ["split"]}


class Split(Transform):
    def apply(self, values, rows, learn):
        return [Transformed(values // 100), Transformed(values % 100)]


@pytest.fixture(autouse=True)
def split(monkeypatch):
    monkeypatch.setattr(TransformOptions, "_members", TransformOptions.registered())

    class SplitOptions(TransformOptions):
        type: Literal["split"] = "split"

        @property
        def outputs(self):
            return "euros", "cents"

        def build(self, context):
            return Split()


def prices(size=400):
    """The last has ordinary euros and strange cents."""
    rng = np.random.default_rng(0)
    cents = np.r_[rng.normal(20, 2, size - 1), 90]
    return np.c_[
        rng.normal(size=size), 100 * rng.integers(10, 20, size) + cents, np.arange(size) % 7
    ]


def test_each_output_is_scored_and_explained_by_its_name():
    pipeline = pipeline_of("f0", PARTS, "f2", time=None)
    assert [each.name for each in pipeline.columns] == ["f0", "price.euros", "price.cents", "f2"]
    results = pipeline.process_table(table_of(prices()))
    ((leading, *others),) = (each["features"] for each in results.anomalies)
    assert (leading["name"], leading["value"]) == ("price.cents", pytest.approx(90))
    assert 5 < leading["expected"][0] < 20 < leading["expected"][1] < 35
    assert {each["name"]: each["value"] for each in others}["f2"] == 399 % 7
    assert results.incidents[0]["features"][0] == leading


def test_a_later_transform_keeps_a_history_for_each_output():
    feature = PARTS | {"transforms": ["split", {"type": "moving_mean", "over": 2}]}
    former, pipeline = pipeline_of(feature, time=None), pipeline_of(feature, time=None)
    former.process_table(table_of([[0, 1_020]]))
    assert pipeline.load(former.dump()) == []
    assert pipeline.process_table(table_of([[0, 3_040]])).bands()[0].tolist() == [[20, 30]]


def test_a_stuck_input_is_named_by_its_feature():
    values = prices()
    values[:, 2] = np.r_[np.arange(300), np.full(100, 7)]
    results = pipeline_of("f0", PARTS, "f2", time=None).process_table(table_of(values))
    stuck = [each for each in results.incidents if each["kind"] == "stuck"]
    assert [feature["name"] for feature in stuck[0]["features"]] == ["f2"]


def test_an_output_cannot_take_the_name_of_a_feature():
    with pytest.raises(ValidationError, match=r"'price\.cents' is listed twice"):
        pipeline_of(PARTS, "price.cents")
