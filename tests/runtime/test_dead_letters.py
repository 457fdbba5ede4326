import msgspec
import pytest

from stream_outlier.batch import Rejection
from stream_outlier.runtime.dead_letters import DeadLetterSource, Letter


@pytest.mark.parametrize(
    ("encoding", "mended", "expected"),
    [("utf-8", None, b"caf\xe9"), ("cp1252", None, "café".encode()), ("utf-8", "cafe", b"cafe")],
)
def test_a_row_that_is_not_utf8_comes_back_exactly_or_mended(tmp_path, encoding, mended, expected):
    letter = Letter.of(Rejection("malformed", "a.csv:2", "", b"caf\xe9"), "k\n")
    letter.raw = mended or letter.raw
    (path := tmp_path / "rejected.jsonl").write_bytes(msgspec.json.encode(letter))
    [chunk] = DeadLetterSource([path], encoding).read(0).chunks
    assert chunk.data == b"k\n" + expected + b"\n"
