import math
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transforms import ConfigError
from transforms.data.json.columns import to_python
from transforms.data.type_names import parse_type
from transforms.operations.casting.cells import CellFormat

BAD = object()


def cast(cells, written, separator=";", **options):
    column, problems = CellFormat(parse_type(written), separator, **options).cast(pa.array(cells, pa.string()))
    column.validate(full=True)
    assert column.type == parse_type(written)
    return [BAD if row in problems else value for row, value in enumerate(to_python(column))], problems


@pytest.mark.parametrize(
    ("cells", "written", "expected"),
    [
        (["a:1;b:2"], "map<string,float32>", [{"a": 1.0, "b": 2.0}]),
        (["", None], "map<string,float32>", [{}, None]),
        (["", None], "list<int64>", [[], None]),
        ([""], "int64", [None]),
        ([""], "string", [""]),
        (["a:1", "", "b:x;c:2"], "map<string,float32>", [{"a": 1.0}, {}, BAD]),
        (["1:2:3:4", "5:6"], "map<int64,int64>", [BAD, {5: 6}]),
        (["u:http://x"], "map<string,string>", [{"u": "http://x"}]),
        (["a"], "map<string,string>", [BAD]),
        (["a:1;"], "map<string,int8>", [{"a": 1}]),
        (["1;;2", "1;2"], "list<int64>", [BAD, [1, 2]]),
        (["a:"], "map<string,float32>", [BAD]),
        (["a:"], "map<string,string>", [{"a": ""}]),
        (["a: 1"], "map<string,float32>", [BAD]),
        (["1:1;01:2"], "map<int64,int64>", [BAD]),
        (["id:9007199254740993;ok:false;z:?"], "struct<id:int64,ok:bool,x:float32>",
         [{"id": 9007199254740993, "ok": False, "x": None}]),
        (["+1", "007"], "int32", [1, 7]),
        (["1.5", "1_000", "1,5", "2147483648", "0xFFFFFFFF", "+-1", "-2147483648"], "int32", [BAD] * 6 + [-(2**31)]),
        (["18446744073709551615", "18446744073709551616", "-1"], "uint64", [2**64 - 1, BAD, BAD]),
        (["-inf", "1e3", ".5", "1e-60"], "float32", [-math.inf, 1000.0, 0.5, 0.0]),
        (["1e39", "0x10", "nan(1)", "1e"], "float32", [BAD] * 4),
        (["65504", "70000"], "float16", [65504, BAD]),
        (["TRUE", "0", "yes"], "bool", [True, False, BAD]),
    ],
)  # fmt: skip
def test_cells(cells, written, expected):
    assert cast(cells, written)[0] == expected


def test_nan():
    assert math.isnan(cast(["nan"], "float64")[0][0])


@pytest.mark.parametrize("separator", [".", "+", "|", "<sep>", "§"])
def test_separators_are_literal(separator):
    assert cast([f"a=>1{separator}b=>2"], "map<string,int8>", separator, kv_separator="=>")[0] == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("duplicates", "expected"),
    [("first", {1: 1, 2: 2}), ("last", {1: 3, 2: 2}), ("keep", [(1, 1), (2, 2), (1, 3)]), ("error", BAD)],
)
def test_duplicates(duplicates, expected):
    assert cast(["1:1;2:2;01:3"], "map<int64,int64>", duplicates=duplicates)[0] == [expected]


@pytest.mark.parametrize(("duplicates", "expected"), [("first", {"a": 1}), ("last", {"a": 2}), ("error", BAD)])
def test_duplicates_in_a_struct(duplicates, expected):
    assert cast(["a:1;a:2", "a:3"], "struct<a:int8>", duplicates=duplicates)[0] == [expected, {"a": 3}]


def test_a_duplicate_in_a_long_cell():
    cell = ";".join(f"{n}:1" for n in range(100))
    assert [value is BAD for value in cast([cell, cell + ";7:1"], "map<int16,int8>")[0]] == [False, True]


def test_trim():
    assert cast([" a : 1 ; ", " "], "map<string,float32>", trim=True)[0] == [{"a": 1.0}, {}]


@pytest.mark.parametrize(
    ("cell", "fragments"),
    [
        ("1:1\x1d2:x", ['value "x" in entry "2:x" is not a float32', r'The cell is "1:1\x1d2:x"']),
        ("k:1", ['key "k" in entry "k:1" is not an int64']),
        ("7", ['entry "7" has no ":"']),
        ("1: 1", ["trim=True"]),
        ("1:1,2:2", ['looks separated by ","']),
        ("1=1", ['"=" separates keys']),
        ("1:1\x1d1:2", ["duplicate key", 'duplicates="first"']),
    ],
)
def test_messages(cell, fragments):
    message = str(cast([cell], "map<int64,float32>", "\x1d")[1][0])
    assert [fragment for fragment in fragments if fragment not in message] == []


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ("float", {}, "Did you mean"),
        ("map<string", {}, "quote it"),
        ("list<list<int8>>", {}, "cannot be cast"),
        ("map<int8,int8>", {"separator": ":"}, "kv_separator"),
        ("list<int8>", {"separator": ""}, "empty"),
        ("struct<a:int8>", {"duplicates": "keep"}, "keep"),
    ],
)
def test_bad_settings(written, options, message):
    with pytest.raises(ConfigError, match=message):
        cast([], written, **options)


def plain_scalar(text, kind):
    if kind == "string":
        return text
    if kind == "int8" and re.fullmatch(r"[+-]?[0-9]+", text) and -128 <= int(text) < 128:
        return int(text)
    if kind == "float32" and re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text):
        with np.errstate(over="ignore"):
            if np.isfinite(value := np.float32(text)):
                return float(value)
    raise ValueError


def plain_map(cell, key_kind, value_kind, duplicates, trim):
    clean, result = (lambda text: text.strip(" ")) if trim else str, {}
    try:
        for entry in filter(clean, cell.split(";")):
            key, value = entry.split(":", 1)
            key, value = plain_scalar(clean(key), key_kind), plain_scalar(clean(value), value_kind)
            if key in result and duplicates == "error":
                return BAD
            result[key] = result.get(key, value) if duplicates == "first" else value
    except ValueError:
        return BAD
    return result


PARTS = st.sampled_from(
    ["1", "01", "-5", "+2", "127", "128", "1.5", ".5", "1e38", "1e39", "x", "é", "", " 1", "1 ", "-"]
)
ENTRIES = st.tuples(PARTS, st.sampled_from([":"] * 8 + ["", "::"]), PARTS).map("".join)


@settings(max_examples=400)
@given(
    cells=st.lists(st.none() | st.lists(ENTRIES, max_size=3).map(";".join), max_size=8),
    key=st.sampled_from(["string", "int8"]),
    value=st.sampled_from(["string", "int8", "float32"]),
    duplicates=st.sampled_from(["error", "first", "last"]),
    trim=st.booleans(),
)
def test_equals_a_plain_parser(cells, key, value, duplicates, trim):
    expected = [None if cell is None else plain_map(cell, key, value, duplicates, trim) for cell in cells]
    assert cast(cells, f"map<{key},{value}>", duplicates=duplicates, trim=trim)[0] == expected
