"""What `where` selects, and which configs are refused."""

import pytest

from stream_outlier.config import Config, load_config
from stream_outlier.config.schema import json_schema
from stream_outlier.core.pipeline import Pipeline
from stream_outlier.errors import ConfigError
from tests.features.traffic import pipeline_of

VALUES = [200, "404", 503.0, "GET", "/api/x", None, True, 2**60, 2**60 + 1]


@pytest.mark.parametrize(
    ("condition", "selected"),
    [
        ("GET", [3]),
        (404, [1]),
        ("200", [0]),
        (True, [6]),
        (2**60, [7]),
        (None, [5]),
        ([503, "GET"], [2, 3]),
        ({"min": 200, "max": 499}, [0, 1]),
        ({"matches": "^/api|E"}, [3, 4]),
        ({"not": ["GET", None, 200]}, [1, 2, 4, 6, 7, 8]),
        ({"min": 2, "max": 999, "not": {"matches": "4$"}}, [0, 2]),
    ],
)
def test_where_selects(condition, selected):
    given = pipeline_of("row", where={"x": condition}, time=None).config
    stored = Config.model_validate(given.model_dump(mode="json", by_alias=True))
    results = Pipeline(stored).process({"row": row, "x": x} for row, x in enumerate(VALUES))
    assert results.bands()[0, :, 0].tolist() == selected
    assert (results.read, results.filtered) == (len(selected), len(VALUES) - len(selected))


def test_a_filtered_row_is_not_rejected_for_what_it_lacks():
    pipeline = pipeline_of("v", key="k", where={"kind": "reading"}, time=None)
    results = pipeline.process([{"kind": "hello"}, {"kind": "reading", "k": "a", "v": 1}])
    assert (len(results), results.filtered, results.rejected, results.blanks) == (1, 1, [], {})


TIMED, WINDOWED = "time: t\nfeatures:\n- v\n", "time: t\naggregate: 1m\nfeatures:\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("features: v\n\n\naggregate: 1m", "aggregate needs each event's time"),
        ("features:\n- field: v\n  transforms:\n  - seasonal", "seasonal needs each event's time"),
        (TIMED + "- {aggregate: count}", "set their length"),
        (TIMED + "- {field: w, where: {a: 1}}", "set their length"),
        (TIMED + "- {field: v, transforms: log}", "give one a `name`"),
        (TIMED + "- {name: w}", "field: this key is required"),
        (TIMED + "- {field: w, transforms: [lgo]}", "log"),
        (TIMED + "- {field: w, transforms: [log, rarity]}", "rarity must come first"),
        (TIMED + "- {field: w, transforms: {type: seasonal, zone: Europe/Berln}}", "Europe/Berlin"),
        (TIMED + "- {field: w, alert_above: 1, alert_below: 1}", "less than `alert_above`"),
        (TIMED + "- {field: w, wraps: 0}", "greater than 0"),
        (TIMED + "- {field: w, wraps: 360, transforms: rate}", "excludes `wraps`"),
        (WINDOWED + "- {field: w, transforms: rarity}", "needs single events"),
        (WINDOWED + "- {aggregate: share}", "a share needs `where`"),
        (WINDOWED + "- {field: w, aggregate: count}", "count reads no field"),
        (WINDOWED + "- {field: w, aggregate: quantile}", "go together"),
        (TIMED + "aggregate: {every: 1s, lateness: 5m}", "at most 60 windows"),
        (TIMED + "where: {a: {matches: '('}}", "not a regular expression"),
        (TIMED + "where: {a: {min: 2, max: 1}}", "nothing would pass"),
        (TIMED + "where: {a: {mn: 2}}", "min"),
        (TIMED + "where: {a: []}", "needs a value"),
    ],
)
def test_what_cannot_work_is_refused_with_its_line(tmp_path, text, message):
    path = tmp_path / "c.yaml"
    path.write_text(text)
    with pytest.raises(ConfigError, match=rf"c\.yaml:4: .*{message}"):
        load_config(path)


def test_the_schema_describes_conditions_as_users_write_them():
    assert {"is", "not"} < json_schema()["$defs"]["Condition"]["properties"].keys()
