import json
import math
import threading

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.corpora import jsonl, read, sentences, write
from transforms import ConfigError, DataError, ReadJsonl
from transforms.data.json.columns import scan_lines
from transforms.inputs import lines as line_blocks
from transforms.inputs import work_units


@pytest.fixture
def reading(tmp_path):
    return lambda content, work_unit_bytes=None, **options: read(
        ReadJsonl(write(tmp_path / "a.jsonl", content), **options), work_unit_bytes
    )


@pytest.mark.parametrize(
    "content",
    [
        '{"text":"a"}\r\n{"text":"b"}\r\n',
        '\n{"text":"a"}\n \t\r\n\n{"text":"b"}\n\n',
        '{"text":"a"}\n{"text":"b"}',
        '\ufeff{"text":"a"}\n{"text":"b"}\n',
    ],
)
def test_same_as_the_clean_file(reading, content):
    assert reading(content).rows == [{"text": "a"}, {"text": "b"}]


@pytest.mark.parametrize(
    ("values", "expected", "data_type"),
    [
        (['"a\u2028b\u0085c"'], ["a\u2028b\u0085c"], pa.string()),
        (['"2020-01-01"'], ["2020-01-01"], pa.string()),
        (["9007199254740993", "null"], [9007199254740993, None], pa.int64()),
        (["9007199254740993", "0.5"], [9007199254740993, 0.5], pa.json_()),
        (["1", "0.5", "-Infinity"], [1, 0.5, -math.inf], pa.float64()),
        (["1", '{"a": [2]}', '"s"'], [1, {"a": [2]}, "s"], pa.json_()),
        (["1" * 30], [int("1" * 30)], pa.json_()),
        (["true", "false"], [True, False], pa.bool_()),
    ],
)
def test_values(reading, values, expected, data_type):
    result = reading("".join(f'{{"x": {value}}}\n' for value in values))
    assert result.column("x") == expected
    assert result.batches[0].table["x"].type == data_type


def test_nan_missing_and_null(reading):
    first, *others = reading('{"x": NaN}\n{}\n{"x": null}\n', columns=["x"]).column("x")
    assert math.isnan(first)
    assert others == [None, None]


def test_a_column_in_no_row_lists_the_fields(reading):
    with pytest.raises(DataError, match=r'column "txt".*Did you mean "text".*"id", "text"'):
        reading('{"id": 1, "text": "a"}\n', columns=["txt"])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "caf\xe9"}', "byte 14 is not UTF-8"),
        (b'{"other": "\xed\xa0\x80"}', "not UTF-8"),
        (b'{"text": "a" "b"}', "broken JSON at byte 14"),
        (b'{"text": "cut', "ends before"),
        (b'{"text": "a"}{"text": "b"}', "broken JSON"),
        (b"[1]", "no object"),
        (b'"text"', "no object"),
        (b'{"a":' + b"[" * 100_000, "nested"),
    ],
    ids=range(8),
)
def test_a_bad_line_costs_that_line(reading, line, reason):
    content = b'{"text": "a"}\n\n' + line + b'\n{"text": "b"}\n'
    result = reading(content, columns=["text"], on_error="reject")
    assert (result.column("text"), result.positions) == (["a", "b"], [1, 4])
    assert [(reject["position"], reject["step"]) for reject in result.rejects] == [(3, "ReadJsonl")]
    assert result.rejects[0]["content"] == line.decode() if line.isascii() else "base64" in result.rejects[0]["content"]
    with pytest.raises(DataError, match=f"a.jsonl, line 3: .*{reason}"):
        reading(content, columns=["text"])


def test_half_a_surrogate_pair_is_replaced_and_counted(reading):
    result = reading(r'{"text": "a\ud800b\ud83d\ude00"}')
    assert (result.column("text"), result.note("replaced_surrogates")) == (["a\ufffdb😀"], 1)


@pytest.mark.parametrize("indent", [0, 2, "\t"])
def test_a_pretty_printed_object_is_an_error(reading, indent):
    with pytest.raises(DataError, match=r"pretty-printed JSON object, and one object a line is expected.*jq -c"):
        reading(json.dumps({"text": "a"}, indent=indent))


WRAPPED = {"version": 1, "data": [{"text": "a"}, {"text": "b"}] * 50}


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (json.dumps(WRAPPED), 10**6),
        (json.dumps(WRAPPED), 100),
        (json.dumps(WRAPPED, indent=2), 10**6),
        ('{"data": [\n{"text": "a"},\n{"text": "b"}\n]}', 10**6),
        ('{"data": [\r\n  {\r\n    "text": "a"\r\n  }\r\n]}', 10**6),
    ],
    ids=range(5),
)
def test_an_object_around_the_records_names_their_list(reading, content, limit):
    with pytest.raises(DataError, match=r"""If the records are in "data", .* jq -c '\."data"\[\]'"""):
        reading(content, columns=["text"], max_record_bytes=limit)


def test_one_row_may_hold_a_list_of_objects(reading):
    assert reading(json.dumps(WRAPPED)).rows == [WRAPPED]
    assert reading(json.dumps(WRAPPED), columns=["version", "data"]).rows == [WRAPPED]
    assert reading(jsonl([WRAPPED, "c"]), columns=["text"]).column("text") == [None, "c"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_points_to_encoding(reading, encoding):
    content = '{"text": "é"}\n'.encode(encoding)
    with pytest.raises(DataError, match=r"UTF-16.*encoding="):
        reading(content)
    assert reading(content, encoding=encoding).column("text") == ["é"]


def test_another_encoding_spoils_only_the_line_that_is_not_in_it(reading):
    result = reading(b'{"text": "\xe9"}\n{"text": "\x81"}\n', encoding="cp1252", on_error="reject")
    assert (result.column("text"), [reject["position"] for reject in result.rejects]) == (["é"], [2])
    with pytest.raises(ConfigError, match="not a text encoding"):
        ReadJsonl("a", encoding="hex")


def test_nested_columns_and_exact_names(reading):
    rows = [{"meta": {"a": {"b": 1}, "url": "u"}, "x/y": "exact", "x": {"y": "nested"}}, {"meta": 7}]
    found = reading(jsonl(rows), columns=["meta/url", "meta/a/b", "x/y"]).rows
    assert found == [{"meta/url": "u", "meta/a/b": 1, "x/y": "exact"}, dict.fromkeys(found[0])]


def test_declared_types(reading):
    rows = [{"n": 1, "ids": [1, 2]}, {"n": "2"}, {"n": 2**40}, {"n": 1.5}, {"ids": [True]}, {"n": 3.0}]
    result = reading(jsonl(rows), columns={"n": "int32", "ids": "list<int16>"}, on_error="reject")
    assert result.rows == [{"n": 1, "ids": [1, 2]}, {"n": 3, "ids": None}]
    assert [reject["position"] for reject in result.rejects] == [2, 3, 4, 5]
    assert result.rejects[0]["content"]["n"] == "2"


@pytest.mark.parametrize("work_unit_bytes", [1, 7, 64, 500, 4000])
def test_any_split_size_gives_the_same_rows_and_lines(reading, small_work_units, work_unit_bytes):
    lines = jsonl(sentences(8 if work_unit_bytes < 10 else 60, longest=8)).splitlines(keepends=True)
    lines[2:2] = [b"\n", b"broken\r\n", jsonl(["x" * 300]), b"\n"]
    options = {"on_error": "reject", "max_record_bytes": 200}
    content = b"\xef\xbb\xbf" + b"".join(lines).rstrip()
    whole, parts = reading(content, 10**9, **options), reading(content, work_unit_bytes, **options)
    assert [reject["position"] for reject in whole.rejects] == [4, 5]
    assert parts[:3] == whole[:3]


def test_a_failure_in_a_late_range_has_the_file_s_line_number(reading):
    with pytest.raises(DataError, match="line 201: "):
        reading(jsonl(sentences(200)) + b"oops\n", 1000)


@pytest.mark.parametrize("work_unit_bytes", [None, 100_000])
def test_a_line_past_the_limit_is_skipped_unheld(reading, small_work_units, work_unit_bytes):
    result = reading(
        jsonl(["a", "x" * 500_000, "b"]), work_unit_bytes or 10**9, max_record_bytes=1000, on_error="reject"
    )
    assert (result.positions, [reject["position"] for reject in result.rejects]) == ([1, 3], [2])


def test_small_files_keep_their_own_lines(tmp_path):
    for number, content in enumerate(['{"text":"a"}\n{"text":"b"}', "", 'x\n\n{"text":"c"}\n', '\ufeff{"text":"d"}']):
        write(tmp_path / f"{number}.jsonl", content)
    result = read(ReadJsonl(tmp_path, on_error="reject"))
    assert (result.column("text"), result.positions) == (list("abcd"), [1, 2, 3, 1])
    assert [tally.read for tally in result.batches[0].files] == [2, 0, 2, 1]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=50),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(values=st.lists(VALUES, min_size=1, max_size=4), escaped=st.booleans())
def test_what_python_writes_is_read_back(values, escaped):
    from transforms.data.json.columns import to_json_lines, to_python

    lines = "\n".join(json.dumps({"x": value}, ensure_ascii=escaped) for value in values).encode()
    column = scan_lines(lines, ["x"], 10**6).columns["x"]
    assert to_python(column) == values
    assert [json.loads(line)["x"] for line in to_json_lines(pa.table({"x": column})).to_pylist()] == values


@given(value=VALUES, at=st.integers(0, 200), byte=st.sampled_from(b'"\\{}[],:0-.eEu \t\x00\x80\xc3\xf4'))
def test_a_line_is_bad_exactly_when_python_refuses_it(value, at, byte):
    line = bytearray(json.dumps({"x": value}, ensure_ascii=False).encode())
    line[at % len(line)] = byte
    try:
        is_good = isinstance(json.loads(line.decode()), dict)
    except ValueError:
        is_good = False
    assert (not scan_lines(bytes(line), None, 10**6).bad) == is_good


GOOD_TEXT = [b"\\n", b"\\\\", b'\\\\\\"', b"\\/", b"\\u00E9", b"\\ud83d\\ude00", b"\x7f"]
GOOD_TEXT += [chr(code).encode() for code in (0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF)]
BAD_TEXT = [
    b'"',
    b"\\x",
    b"\\u00g0",
    b"\\\xc3\xa9",
    b"\t",
    b"\x1f",
    b"\x80",
    b"\xc3",
    b"\xe4\xb8",
    b"\xf0\x9f\x98",
    b"\xff",
]
BAD_TEXT += [
    b"\xc1\xbf",
    b"\xe0\x9f\xbf",
    b"\xed\xa0\x80",
    b"\xf0\x8f\xbf\xbf",
    b"\xf4\x90\x80\x80",
    b"\xf5\x80\x80\x80",
]


@pytest.mark.parametrize("filler", ["a", "\u00e9", "\u4e2d", "\U0001f600", "\\t"])
def test_each_kind_of_text_at_each_place_in_a_long_string(filler):
    def lines(middles):
        starts = [("a" * shift + filler * count).encode() for shift in range(4) for count in range(70)]
        return [b'{"x":"%s"}' % (start + middle + filler.encode() * 200) for start in starts for middle in middles]

    good, bad = lines(GOOD_TEXT), lines(BAD_TEXT)
    assert scan_lines(b"\n".join(good), ["x"], 10**6).columns["x"].to_pylist() == [
        json.loads(line)["x"] for line in good
    ]
    for names in (["x"], ["other"]):
        assert [refused.content for refused in scan_lines(b"\n".join(good + bad), names, 10**6).bad] == bad


def test_batches_do_not_depend_on_what_was_read_before(tmp_path, monkeypatch):
    def batch_sizes():
        return [batch.table.num_rows for batch in read(ReadJsonl(path), 10**9).batches]

    path, megabyte = write(tmp_path / "a.jsonl", jsonl(sentences(4000))), work_units._MB
    monkeypatch.setattr(line_blocks, "_per_thread", threading.local())
    monkeypatch.setattr(work_units, "_MB", 256)
    first = batch_sizes()
    monkeypatch.setattr(work_units, "_MB", megabyte)
    assert batch_sizes() == [4000]
    monkeypatch.setattr(work_units, "_MB", 256)
    assert batch_sizes() == first != [4000]
