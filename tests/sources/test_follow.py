import gzip
import logging
import os
import subprocess
import tracemalloc

import polars as pl
import pytest

from stream_outlier.model.limits import MAX_LINE_BYTES
from stream_outlier.sources.file import retention
from stream_outlier.sources.file import source as file_source
from tests.servers import require
from tests.sources.following import Following, append, compress, started


def beside(log, suffix):
    return log.with_name(log.name + suffix)


def test_renamed_while_the_writer_still_appends(log):
    following = started(log, "a\n")
    log.rename(beside(log, ".1"))
    append(log, "new\n")
    assert following.catch_up() == ["a", "new"]
    append(beside(log, ".1"), "late\n")
    assert following.catch_up() == ["a", "new", "late"]


@pytest.mark.parametrize("stopped", [False, True])
def test_truncated_and_regrown_past_the_old_offset(log, stopped):
    following = started(log, "head\nold\n")
    if stopped:
        following.stop()
    log.write_text("head\nnew\nand longer\n")
    assert following.catch_up() == ["head", "old", "head", "new", "and longer"]
    assert following.chunks[-1].first_line == 1


def test_replaced_under_a_header_longer_than_the_sample(log):
    header = "h" * 5_000
    following = started(log, f"{header}\n1\n")
    following.stop()
    log.write_text(f"{header}\n2\n3\n")
    assert following.catch_up() == [header, "1", header, "2", "3"]


@pytest.mark.parametrize("pattern", ["app.log", "app.log*", "*.log"])
@pytest.mark.parametrize("zipped", [False, True])
def test_rotated_twice_while_stopped(log, pattern, zipped):
    following = started(log, "a\n", log.with_name(pattern))
    following.stop()
    for text, suffix in (("b\n", ".2"), ("c\n", ".1")):
        append(log, text)
        rotated = log.rename(beside(log, suffix))
        if zipped:
            compress(rotated)
    append(log, "d\n")
    assert following.catch_up() == ["a", "b", "c", "d"]
    following.stop()
    assert following.catch_up() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("name", ["app.log-20240131", "app.1.log", "app-2024-01-31.log", "kept"])
def test_other_ways_to_name_a_rotated_file(log, name):
    following = started(log, "a\n")
    following.stop()
    append(log, "b\n")
    log.rename(log.with_name(name))
    append(log, "c\n")
    assert following.catch_up() == ["a", "b", "c"]


def test_files_rotated_before_the_first_run_are_never_read(log):
    append(beside(log, ".1"), "head\nancient\n")
    following = started(log, "head\n")
    following.stop()
    compress(beside(log, ".1").rename(beside(log, ".2")))
    append(log, "a\n")
    compress(log.rename(beside(log, ".1")))
    assert following.catch_up() == ["head", "a"]


def test_a_rotated_file_keeps_the_name_that_tells_its_format(tmp_path):
    following = started(tmp_path / "a.csv", "")
    append(tmp_path / "a.csv.1", "v\n1\n")
    following.catch_up()
    assert [chunk.name for chunk in following.chunks] == [str(tmp_path / "a.csv")]


def test_lines_read_between_the_copy_and_the_truncation_come_once(log):
    following = started(log, "a\nb\n")
    append(beside(log, ".1"), "a\n")
    log.write_text("c\n")
    assert following.catch_up() == ["a", "b", "c"]


def test_a_generation_between_two_listings_is_read_in_its_turn(log, monkeypatch):
    monkeypatch.setattr(file_source, "_LISTING_SECONDS", 1_000)
    following = started(log, "")
    append(beside(log, ".1"), "a\n")
    append(log, "b\n")
    assert following.catch_up() == ["a", "b"]


def test_a_gzip_file_that_is_still_being_written(tmp_path):
    lines = [str(number**3) for number in range(20_000)]
    zipped = gzip.compress("\n".join(lines).encode())
    following = started(tmp_path / "a.gz", zipped[:30_000], tmp_path / "*.gz")
    assert 0 < len(following.lines) < len(lines)
    append(tmp_path / "a.gz", zipped[30_000:])
    assert following.catch_up() == lines


@pytest.mark.parametrize("stopped", [False, True])
def test_half_a_line_waits_for_its_end(log, stopped):
    following = started(log, '{"v":12')
    assert following.lines == []
    if stopped:
        following.stop()
    append(log, "3}\n")
    assert following.catch_up() == ['{"v":123}']


def test_the_last_lines_of_a_deleted_file_are_read_and_it_is_forgotten(log, monkeypatch):
    following = started(log, "a\n")
    append(log, "b\nno newline")
    log.unlink()
    assert following.catch_up() == ["a", "b"]
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    assert following.catch_up() == ["a", "b", "no newline"]
    assert list(following.positions) == [f"pattern {log}"]


def test_a_file_saved_anew_with_more_lines_is_the_same_stream(log):
    following = started(log, "a\n")
    append(beside(log, ".tmp"), "a\nb\n")
    beside(log, ".tmp").replace(log)
    assert following.catch_up() == ["a", "b"]


def test_an_unmounted_disk_does_not_make_files_be_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    (tmp_path / "disk").mkdir()
    following = started(tmp_path / "disk/app.log", "a\n")
    following.stop()
    (tmp_path / "disk").rename(tmp_path / "away")
    following.catch_up()
    (tmp_path / "away").rename(tmp_path / "disk")
    assert following.catch_up() == ["a"]
    assert following.source.up


def test_a_hole_and_an_endless_line_take_bounded_memory(log):
    with log.open("wb") as file:
        file.write(b"a\n")
        file.seek(100_000_000)
        file.write(b"b\n" + b"x" * 20_000_000 + b"\nc\n")
    tracemalloc.start()
    try:
        following = started(log, "")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert following.lines == ["a", "b", "x" * (MAX_LINE_BYTES + 1), "c"]
    assert [rejection.place for rejection in following.rejected] == [f"{log}:2"]
    assert peak < 10_000_000


def test_waits_visibly_for_a_folder_and_reads_new_files_from_their_start(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    following = Following(tmp_path / "logs/**/*.log")
    assert following.catch_up() == []
    assert not following.source.up
    assert caplog.text.count("waiting for") == 1
    (tmp_path / "logs/deep").mkdir(parents=True)
    append(tmp_path / "logs/z.log", "older\n")
    append(tmp_path / "logs/deep/a.log", "newer\n")
    assert following.catch_up() == ["older", "newer"]
    assert following.source.up


def test_only_what_was_waiting_at_the_start_is_backlog(log):
    log.write_text("a\n")
    source = Following(log).source
    flags = [source.read(0).backlog for _ in range(3)]
    append(log, "b\n")
    assert [*flags, source.read(0).backlog] == [True, True, False, False]


def test_utf16_resumes_within_a_character(log):
    data = "größe\n1\n".encode("utf-16")
    append(log, data[:7])
    following = Following(log, encoding="utf-16")
    following.catch_up()
    following.stop()
    append(log, data[7:])
    assert following.catch_up() == ["größe", "1"]


def test_parquet_files_are_read_once_and_only_when_complete(tmp_path):
    pl.DataFrame({"v": [1, 2]}).write_parquet(tmp_path / "whole")
    data = (tmp_path / "whole").read_bytes()
    following = started(tmp_path / "a.parquet", data[:-20], tmp_path / "*.parquet")
    append(tmp_path / "a.parquet", data[-20:])
    for _ in range(2):
        while following.step():
            pass
        following.stop()
        following.start()
    assert len(following.chunks) == 1


@pytest.mark.parametrize("mode", ["create", "copytruncate", "compress", "copytruncate\ncompress"])
@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
def test_real_logrotate(tmp_path, log, mode, pattern):
    logrotate = require("logrotate")
    rules = tmp_path / "rules"
    rules.write_text(f"{log} {{\nrotate 4\n{mode}\n}}\n")
    rules.chmod(0o644)
    written = ["first"]
    following = started(log, "first\n", log.with_name(pattern))
    for turn in range(12):
        if turn % 5 == 2:
            following.stop()
        written += [f"{turn}-{number}" for number in range(50)]
        with log.open("a") as file:
            file.writelines(f"{line}\n" for line in written[-50:])
        rotating = subprocess.Popen([logrotate, "-f", "-s", tmp_path / "status", rules])
        while following.source and rotating.poll() is None:
            following.step()
        assert rotating.wait() == 0
        if turn % 5 != 2:
            assert following.catch_up() == written


def test_a_name_that_is_not_utf8_survives_a_restart(tmp_path):
    log = tmp_path / os.fsdecode(b"caf\xe9.log")
    following = started(log, "a\n", tmp_path / "*.log")
    following.stop()
    append(log, "b\n")
    assert following.catch_up() == ["a", "b"]
    assert following.chunks[-1].name.endswith("caf\\xe9.log")
