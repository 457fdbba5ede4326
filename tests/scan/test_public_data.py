import re

import pytest

from tests.analysis.commands import config, figures
from tests.scan.files import chosen, detector, incidents

APACHE = r"^\[(?P<time>[^\]]+)\] \[(?P<level>\w+)\]"
OPENSTACK = (
    r"^\S+ (?P<time>\S+ \S+) \d+ (?P<level>[A-Z]+) "
    r"(?:.* status: (?P<status>\d+) len: \d+ time: (?P<latency>[\d.]+))?"
)


@pytest.mark.parametrize(
    ("folder", "expected"), [("nab", "auto"), ("skab", "auto"), ("tabular", "transactions")]
)
def test_each_benchmark_gets_its_detector_and_its_measurements(data_dir, folder, expected):
    paths = sorted((data_dir / folder).rglob("*.csv"))
    assert paths
    for path in paths:
        with path.open() as file:
            names = re.split("[,;]", file.readline().strip())
        time = None if folder == "tabular" else names.pop(0)
        features = [name for name in names if name not in ("anomaly", "changepoint", "label")]
        choices = chosen(path)
        found = [choices[section] for section in ("time", "key", "features")]
        assert [*found, detector(choices)] == [time, None, features, expected], path


def test_engines_without_stamps_are_series_by_unit(data_dir):
    choices = chosen(data_dir / "turbofan/fd001.parquet")
    assert (choices["time"], choices["key"], detector(choices)) == (None, ["unit"], "auto")
    assert "cycle" not in choices["features"]


@pytest.mark.parametrize(
    ("name", "pattern", "where", "count"),
    [
        ("Apache_2k.log", APACHE, {"level": "error"}, 595),
        ("OpenStack_2k.log", OPENSTACK, {"status": {"min": 100}, "latency": {"min": 0}}, 1_017),
    ],
)
def test_a_pattern_reads_a_real_log(data_dir, name, pattern, where, count):
    path = data_dir / "logs" / name
    source = {"type": "file", "path": str(path), "format": {"type": "regex", "pattern": pattern}}
    features = [{"field": "level", "transforms": ["rarity"]}]
    result = figures("backtest", config(source=source, time="time", where=where, features=features))
    assert (result["events"], result["rejected"]) == (count, 0)
    assert chosen(path, format=pattern)["aggregate"]
    assert len(incidents(path, "--format", pattern)) < 15
