import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_outlier.batch import Chunk, Rejection
from stream_outlier.formats.reader import ChunkReader
from stream_outlier.model.limits import MAX_LINE_BYTES, MAX_NESTING
from tests.formats.reading import plain, read, read_every_way, utc, wanted

NUMBERS = {
    "1.5": 1.5,
    '"1.5"': 1.5,
    "7": 7,
    "true": 1,
    "false": 0,
    '"TRUE"': 1,
    "1e200": 1e200,
    "1" + "0" * 30: 1e30,
    **dict.fromkeys(["NaN", "1e999", "-Infinity", "null", '""', '"Bad"', "[1]", "{}", '"inf"']),
    "9" * 400: None,
    "9" * 5_000: None,
}
TEXTS = {"7": "7", '"7"': "7", "7.0": "7", "1": "1", "true": "true", "1.5": "1.5", '"NaN"': "NaN"}
TEXTS |= {"0": "0", "false": "false", '"é\\n"': "é\n", "null": None, '""': None, "[]": None}
BAD_LINES = [
    b'{"v":1',
    b'{"v":1}{"v":2}',
    b'{"a":{"v":1}',
    b"}",
    b"[1]",
    b"5",
    b"[1e999]",
    b"{NaN:1}",
    b"\0\0",
    b'{"v":1,"other":"\xff"}',
    b'{"v":Infinity',
    b'{"v":Infinity,"k":"\\ud800"}',
]


@given(
    st.lists(
        st.tuples(st.sampled_from(list(NUMBERS)), st.sampled_from(list(TEXTS)))
        | st.sampled_from([*BAD_LINES, b"", b" \r"])
    ),
    st.sets(st.integers(0, 20)),
)
def test_each_line_is_read_by_itself(rows, cuts):
    lines = [r if isinstance(r, bytes) else f'{{"v":{r[0]},"k":{r[1]}}}'.encode() for r in rows]
    found = read(b"\n".join(lines), wanted("v", "k"), cuts=cuts)
    assert found.rows == [(NUMBERS[r[0]], TEXTS[r[1]]) for r in rows if isinstance(r, tuple)]
    bad = [(f"in:{n}", line) for n, line in enumerate(lines, 1) if line in BAD_LINES]
    assert [(each.place, each.raw) for each in found.rejected] == bad
    json.dumps(found.events, allow_nan=False)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=5,
)


@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "b", "a.b"]), JSON), max_size=5), st.booleans()
)
def test_lines_and_dicts_agree_with_the_standard_library(records, escaped):
    fields = wanted("b a.b", "a a.c")
    found = read("".join(json.dumps(r, ensure_ascii=escaped) + "\n" for r in records), fields)
    assert found.events == records
    assert found == plain(ChunkReader(fields).decode_records(records))


@pytest.mark.parametrize("every", [2, 50])
@pytest.mark.parametrize("odd", [None, "Bad", "2.5", [1], True, 10**400], ids=lambda x: str(x)[:5])
def test_odd_values_few_or_many_are_read_as_they_are_alone(odd, every):
    records = [{"v": odd, "t": odd} if n % every == 1 else {"v": n, "t": n} for n in range(200)]
    for fields in (wanted("v"), wanted("", time="t")):
        data = "".join(json.dumps(record) + "\n" for record in records)
        rows = plain(ChunkReader(fields).decode_records(records)).rows
        assert rows == read_every_way(data, fields).rows


def test_a_record_over_two_lines_beside_two_on_one_line_is_no_record():
    found = read('{"v":1}{"v":2}\n{"v":\n3}\n', wanted())
    assert (found.rows, len(found.rejected)) == ([], 3)


def test_a_literal_name_beats_a_path():
    data = '{"a":{"b.c":1}}\n{"a":{"b":{"c":2}},"a.b.c":3}\n{"a.b":{"c":4}}\n{"a":5}\n'
    assert read_every_way(data, wanted("a.b.c")).rows == [(1,), (3,), (4,), (None,)]


def test_a_name_may_hold_quotes():
    assert read('{"5\\"":1}\n{"5\\"":1e999}\n[]', wanted('5"')).rows == [(1,), (None,)]


def test_windows_line_ends_and_byte_order_marks():
    assert read_every_way('\ufeff{"v":1}\r\n\r\n\ufeff{"v":2}\r\n', wanted())[::2] == (
        [(1,), (2,)],
        [],
    )


def test_limits():
    def nested(depth):
        return '{"v":1,"x":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    def sized(size):
        return '{"v":2,"x":"' + "[" * (size - 14) + '"}'

    lines = [nested(MAX_NESTING), nested(MAX_NESTING + 1), nested(200_000)]
    lines += [sized(MAX_LINE_BYTES), sized(MAX_LINE_BYTES + 1)]
    found = read_every_way("\n".join(lines), wanted())
    assert found.rows == [(1,), (2,)]
    assert found.reasons == [("too_deep", "in:2"), ("too_deep", "in:3"), ("too_long", "in:5")]


def test_places_survive_earlier_rejections():
    data = b'{"v":1}\nbad\n\n{"v":2,"t":5}\n'
    table = ChunkReader(wanted(time="t")).decode(Chunk(data, "a.jsonl", first_line=11))
    assert [(each.reason, each.place) for each in table.rejected] == [
        ("time", "a.jsonl:11"),
        ("malformed", "a.jsonl:12"),
    ]
    assert table.origin.reject(0, "key", "") == Rejection(
        "key", "a.jsonl", "", b'{"v":2,"t":5}', 14
    )


@pytest.mark.parametrize(("arrived", "row"), [(None, (1,)), (0, (1, utc(1970, 1, 1)))])
def test_without_a_time_field_rows_have_their_arrival(arrived, row):
    assert read('{"v":1}', wanted(), arrived=arrived).rows == [row]


def test_missing_fields_are_named_until_a_row_has_them():
    reader = ChunkReader(wanted("temprature rpm", "label", optional="label"))
    assert reader.missing_fields() is None
    reader.decode(Chunk(b'{"temperature":1,"rpm":null,"motor":{"on":true}}\n', "in"))
    assert reader.missing_fields() == (
        "the input has no field 'temprature' (did you mean 'temperature'?); "
        "its fields are 'temperature', 'rpm', 'motor.on'"
    )
    reader.decode(Chunk(b'{}\n{"temprature":1}\n', "in", first_line=2))
    assert reader.missing_fields() is None


def test_dicts_may_hold_python_and_numpy_values():
    record = {"v": np.float32(1.5), "k": np.int64(7), "t": utc(2026, 4, 3, 10)}
    table = ChunkReader(wanted("v", "k", "t")).decode_records([record, {"v": 1}])
    assert plain(table).rows == [(1.5, "7", utc(2026, 4, 3, 10))]
    assert plain(table).reasons == [("time", "records:2")]


@pytest.mark.parametrize("stranger", ["other", 'a "quoted" name'])
def test_wide_records_are_read_alike_in_any_order(stranger):
    rng, names = np.random.default_rng(0), [f"f{index}" for index in range(50)]
    members = [(stranger, {"deep": [1]}), *((name, index) for index, name in enumerate(names))]
    records = [dict(members[at] for at in rng.permutation(len(members))) for _ in range(3)]
    reader = ChunkReader(wanted(" ".join(names)))
    for number, record in enumerate(records, 1):
        chunk = Chunk(json.dumps(record).encode() + b"\n", "wide.jsonl", first_line=number)
        assert plain(reader.decode(chunk)) == ([tuple(range(50))], [record], [])


def test_rows_taken_from_a_table_lead_back_to_their_lines():
    data = b"bad\n" + b"".join(b'{"v":%d,"k":"k%d"}\n' % (n, n) for n in range(5))
    table = ChunkReader(wanted("v", "k")).decode(Chunk(data, "a.jsonl"))
    taken = table.take(table.numbers["v"] > 1).take(slice(1, None))
    assert (plain(taken).rows, taken.rejected) == ([(3, "k3"), (4, "k4")], [])
    assert taken.origin.event(1) == {"v": 4, "k": "k4"}
    assert taken.origin.reject(0, "key", "").place == "a.jsonl:5"
