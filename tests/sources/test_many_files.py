"""More files than descriptors, and the work that they take, counted in calls."""

import os
import shutil
import sys

import pytest

from stream_outlier.sources.file import open_file, rotation
from stream_outlier.sources.file import source as file_source
from tests.sources.following import Following, append, compress


@pytest.fixture(autouse=True)
def _few_descriptors(monkeypatch):
    monkeypatch.setattr(open_file, "descriptor_allowance", lambda: 4)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


def hosts(folder, count):
    logs = [folder / f"{host}/app.log" for host in range(count)]
    for host, log in enumerate(logs):
        log.parent.mkdir(parents=True)
        append(log, f"{host} first\n")
    following = Following(folder / "*/app.log")
    following.catch_up()
    return logs, following


def test_files_without_a_descriptor_are_followed_through_rotation(tmp_path):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    logs, following = hosts(tmp_path, 20)
    assert len(os.listdir("/dev/fd")) <= before + 4  # noqa: PTH208
    for host, log in enumerate(logs):
        append(log, f"{host} second\n")
        rotated = log.rename(log.with_name("app.log.1" if host % 3 else "kept"))
        if host % 3 == 1:
            compress(rotated)
        append(log, f"{host} third\n")
    lines = following.catch_up()
    for host in range(20):
        own = [line.split()[1] for line in lines if line.startswith(f"{host} ")]
        assert own == ["first", "second", "third"]


@pytest.mark.parametrize("change", ["rotated", "copied"])
def test_a_restart_tries_each_stream_on_few_files(tmp_path, monkeypatch, change):
    logs, following = hosts(tmp_path / "hosts", 60)
    following.stop()
    if change == "copied":
        shutil.copytree(tmp_path / "hosts", tmp_path / "copy")
        following.options = following.options.model_copy(
            update={"path": (tmp_path / "copy/*/app.log",)}
        )
    else:
        for log in logs:
            compress(log.rename(log.with_name("app.log.1")))
            log.touch()
    tries = counted(monkeypatch, rotation.RotationTracker, "_try_to_continue")
    assert len(following.catch_up()) == 60
    assert len(tries) <= 3 * 60


def test_folders_are_listed_again_only_when_one_changes(tmp_path, monkeypatch):
    logs, following = hosts(tmp_path, 3)
    for folder in (tmp_path, *(log.parent for log in logs)):
        os.utime(folder, (0, 0))
    following.catch_up()
    listings = counted(monkeypatch, rotation, "Listing")
    append(logs[0], "appended\n")
    assert following.catch_up()[-1] == "appended"
    assert not listings
    (tmp_path / "new").mkdir()
    append(tmp_path / "new/app.log", "new\n")
    assert following.catch_up()[-1] == "new"


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_quiet_file_among_many_does_not_wait_for_the_next_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "_BUSY_SECONDS", 0)
    logs, following = hosts(tmp_path, 70)
    monkeypatch.setattr(file_source, "_SWEEP_SECONDS", 1_000)
    following.catch_up()
    append(logs[3], "appended\n")
    assert following.catch_up()[-1] == "appended"
    following.stop()
