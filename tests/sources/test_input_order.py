import os

import pytest

from stream_outlier.sources.finite_files import existing_files


@pytest.mark.parametrize(
    ("by_age", "given", "read"),
    [
        ("a.log.10 a.log.2.gz a.log", "a.log a.log.10 a.log.2.gz", "a.log.10 a.log.2.gz a.log"),
        ("a.log-20260101 a.log", "a.log a.log-20260101", "a.log-20260101 a.log"),
        ("a.2.csv a.1.csv", "a.1.csv a.2.csv", "a.1.csv a.2.csv"),
        ("b.log a.log.1 a.log", "a.log a.log.1 b.log", "a.log a.log.1 b.log"),
    ],
)
def test_only_a_log_listed_before_its_rotations_is_reordered(tmp_path, by_age, given, read):
    for age, name in enumerate(by_age.split()):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    found = existing_files([tmp_path / name for name in given.split()])
    assert [path.name for path in found] == read.split()
