"""A rotation that overlaps a restart's first look, at every point of both."""

import itertools
import shutil
from pathlib import Path

import pytest

from stream_outlier.sources.file import open_file, rotation
from stream_outlier.sources.file import source as file_source
from tests.sources.following import Following, append, compress


def rotation_steps(log, *, copy):
    """logrotate's steps, from app.log, app.log.1, app.log.2.gz and app.log.3.gz."""
    first, second, third, fourth = (log.with_name(f"app.log.{number}") for number in range(1, 5))
    return [
        lambda: Path(f"{third}.gz").rename(f"{fourth}.gz"),
        lambda: Path(f"{second}.gz").rename(f"{third}.gz"),
        lambda: first.rename(second),
        lambda: shutil.copy2(log, first) if copy else log.rename(first),
        lambda: log.write_bytes(b""),
        lambda: append(log, "f\n"),
    ]


def stopped_behind_three_rotations(log):
    append(log, "a\n")
    following = Following(log)
    following.catch_up()
    following.stop()
    append(log, "b\n")
    compress(log.rename(log.with_name("app.log.3")))
    append(log.with_name("app.log.2"), "c\n")
    compress(log.with_name("app.log.2"))
    append(log.with_name("app.log.1"), "d\n")
    append(log, "e\n")
    return following


@pytest.mark.parametrize(("copy", "descriptors"), [(False, 500), (True, 500), (False, 2)])
@pytest.mark.parametrize(("done", "until"), list(itertools.combinations(range(7), 2)))
def test_generations_are_read_once_and_in_order(
    tmp_path, monkeypatch, copy, descriptors, done, until
):
    monkeypatch.setattr(open_file, "descriptor_allowance", lambda: descriptors)
    status, plan = open_file.OpenFile.status, {}

    def status_amid_a_rotation(file):
        for step in plan.pop(next(calls), ()):
            step()
        return status(file)

    monkeypatch.setattr(open_file.OpenFile, "status", status_amid_a_rotation)
    # As in a real run, lines are read before the folder is listed a second time.
    monkeypatch.setattr(file_source, "_LISTING_SECONDS", 60)
    for moment in range(40):
        (tmp_path / str(moment)).mkdir()
        log, calls = tmp_path / str(moment) / "app.log", itertools.count()
        following, steps = stopped_behind_three_rotations(log), rotation_steps(log, copy=copy)
        for step in steps[:done]:
            step()
        plan[moment], calls = steps[done:until], itertools.count()
        following.catch_up()
        for step in [*plan.pop(moment, ()), *steps[until:]]:
            step()
        following.stop()
        assert following.catch_up() == list("abcdef"), moment
        following.stop()


def test_a_generation_that_is_renamed_at_look_after_look_keeps_its_turn(tmp_path, monkeypatch):
    log, list_files = tmp_path / "app.log", rotation.Listing
    following, numbers = stopped_behind_three_rotations(log), iter([2, *range(4, 30)])
    path = Path(f"{log}.{next(numbers)}.gz")

    def list_and_rename(*arguments):
        nonlocal path
        listed = list_files(*arguments)
        if number := next(numbers, None):
            path = path.rename(f"{log}.{number}.gz")
        return listed

    monkeypatch.setattr(rotation, "Listing", list_and_rename)
    monkeypatch.setattr(file_source, "_LISTING_SECONDS", 60)
    assert following.catch_up() == list("abcde")
    following.stop()
