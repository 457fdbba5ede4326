import gzip
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from stream_outlier.errors import ConfigError, StreamOutlierError
from stream_outlier.sources.base import CHUNK_BYTES
from stream_outlier.sources.file import FileOptions
from stream_outlier.sources.framing import LineFramer
from tests.sources.following import COMPRESSORS, Following, append


def chunks_of(path, **options):
    source = FileOptions(path=path, **options).build("test", None)
    while not source.ended:
        yield from source.read(0).chunks


def text_of(path, **options):
    return b"".join(chunk.data for chunk in chunks_of(path, **options)).decode()


def test_a_glob_goes_oldest_first_and_a_list_in_its_own_order(tmp_path):
    append(tmp_path / "z.log", "1")
    append(tmp_path / "a.log.gz", gzip.compress(b"2\n"))
    append(tmp_path / ".hidden.log", "no\n")
    assert text_of(tmp_path / "*") == "1\n2\n"
    assert text_of([tmp_path / "a.log.gz", tmp_path / "z.log"]) == "2\n1\n"


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_a_compressed_file_gives_its_content(tmp_path, extension):
    append(tmp_path / f"a.log{extension}", COMPRESSORS[extension].compress(b"1\n2\n"))
    assert text_of(tmp_path / "*") == "1\n2\n"


def test_brackets_in_a_name_that_exists_are_no_glob(tmp_path):
    (tmp_path / "[old]").mkdir()
    append(tmp_path / "[old]/a[1].log", "1\n")
    assert text_of(tmp_path / "[old]/a[1].log") == text_of(tmp_path / "[old]/*.log") == "1\n"


def test_chunks_are_bounded_whole_lines_that_know_their_place(tmp_path):
    append(tmp_path / "a", "".join(f"{number}\n" for number in range(1, 300_000)))
    *chunks, last = chunks_of(tmp_path / "a")
    assert len(chunks) == 4
    for chunk in chunks:
        assert len(chunk.data) < CHUNK_BYTES + 10
        assert chunk.data.startswith(b"%d\n" % chunk.first_line)
    assert last.last


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "UTF8"])
def test_chunks_leave_as_utf8(tmp_path, encoding):
    append(tmp_path / "a", "größe\r\n1\r\n".encode(encoding))
    assert text_of(tmp_path / "a", encoding=encoding) == "größe\r\n1\r\n"


def test_wrong_encodings_are_named(tmp_path):
    for name in ("utf-9", "zip"):
        with pytest.raises(ValidationError, match="unknown encoding"):
            FileOptions(path="a", encoding=name)
    append(tmp_path / "a", "plain\n")
    with pytest.raises(StreamOutlierError, match="is not utf-16"):
        text_of(tmp_path / "a", encoding="utf-16")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(ConfigError, match=r"nothing\.csv: no such file"):
        text_of(tmp_path / "nothing.csv")
    with pytest.raises(ConfigError, match="is a folder"):
        text_of(tmp_path)


def test_a_cut_gzip_file_gives_what_it_holds_and_then_fails(tmp_path):
    append(tmp_path / "a.gz", gzip.compress(b"1\n2\n")[:-4])
    chunks = chunks_of(tmp_path / "a.gz")
    assert next(chunks).data == b"1\n2\n"
    with pytest.raises(StreamOutlierError, match=r"cannot read .*a\.gz"):
        next(chunks)


def test_a_pipe_gives_whatever_it_holds():
    reading, writing = os.pipe()
    source = FileOptions(path=f"/dev/fd/{reading}").build("test", None)
    os.write(writing, b"1\n2")
    assert [chunk.data for chunk in source.read(1).chunks] == [b"1\n"]
    assert not source.read(0).chunks
    os.write(writing, b"\n3\n" * 1_000)
    assert [len(chunk.data) for chunk in source.read(1).chunks] == [3_001]
    source.close()
    os.close(reading)
    os.close(writing)


def test_a_finite_run_with_state_reads_only_what_is_new(tmp_path):
    append(tmp_path / "a", "1\n2")
    following = Following(tmp_path / "a", follow=False)
    assert following.catch_up() == ["1", "2"]
    assert following.source.ended
    following.stop()
    append(tmp_path / "a", "\n3\n")
    assert following.catch_up() == ["1", "2", "", "3"]


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("logs/*.jsonl", "logs/out.jsonl", True),
        ("logs/*.jsonl", "logs/../logs/out.jsonl", True),
        ("logs/*.jsonl", "logs/deep/out.jsonl", False),
        ("logs/**/*.jsonl", "logs/deep/out.jsonl", True),
        ("in.jsonl", "in.jsonl.1", True),
        ("in.jsonl", "out.jsonl", False),
    ],
)
def test_knows_which_files_it_would_read(tmp_path, pattern, path, expected):
    assert FileOptions(path=tmp_path / pattern, follow=True).reads(tmp_path / path) == expected
    assert not FileOptions(path="*").reads(Path("-"))


@given(st.lists(st.sampled_from([b"a", b"\n", b"\0" * 5]), max_size=30), st.integers(1, 9))
def test_lines_do_not_depend_on_how_bytes_arrive(pieces, size):
    def cut(data, size):
        lines = LineFramer("a", "a", "utf-8")
        given = [lines.feed(data[at : at + size]) for at in range(0, len(data), size)]
        given.append(lines.flush(last=True))
        text = b"".join(chunk.data for each in given for chunk in each.chunks)
        return text, [rejection for each in given for rejection in each.rejected]

    assert cut(b"".join(pieces), size) == cut(b"".join(pieces), 1_000)


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"a=1\ra=2\r", b"a=1\na=2\n"), (b"a=1\r\r\nb=x\ry\n", b"a=1\r\r\nb=x\ry\n")],
)
def test_a_lone_carriage_return_ends_lines_only_if_it_ends_the_first(data, expected):
    lines = LineFramer("a", "a", "utf-8")
    chunks = [chunk for byte in data for chunk in lines.feed(bytes([byte])).chunks]
    assert b"".join(chunk.data for chunk in chunks) == expected
