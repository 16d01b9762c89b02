"""A file that is one JSON array."""

import gzip
import io
import json
import random
import tracemalloc

import pytest

from tests.support.corpora import jsonl, read, sentences, write
from transforms import DataError, ReadJsonl
from transforms.inputs._scanners import ArrayScanner
from transforms.inputs.jsonl import may_be_array
from transforms.inputs.records import read_records
from transforms.inputs.streams import InputStream
from transforms.inputs.work_units import WorkUnit
from transforms.storage import stat

ITEMS = [{"text": "one", "turns": [{"a": 1}, {"b": []}]}, {"text": 'two, ] "three" \\', "turns": None}]


@pytest.fixture
def reading(tmp_path):
    return lambda content, work_unit_bytes=None, **options: read(
        ReadJsonl(write(tmp_path / "a.json", content), **options), work_unit_bytes
    )


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ITEMS),
        json.dumps(ITEMS, indent=0),
        json.dumps(ITEMS, indent=2) + "\n\n",
        "\ufeff\r\n" + json.dumps(ITEMS, indent="\t").replace("\n", "\r\n"),
        json.dumps(ITEMS, indent=1).replace("\n", "\r"),
        "[" + ",\n".join(map(json.dumps, ITEMS)) + "]",
        "[ " + "\n, ".join(map(json.dumps, ITEMS)) + "\n]",
        "[\n" + "".join(json.dumps(item) + ",\n" for item in ITEMS) + "]",
        gzip.compress(json.dumps(ITEMS).encode(), mtime=0),
    ],
    ids=range(9),
)
def test_a_row_for_each_item(reading, content):
    result = reading(content)
    assert (result.rows, result.positions, result.batches[0].files[0].unit) == (ITEMS, [1, 2], "item")


def test_an_empty_array_and_another_encoding(reading):
    assert reading("[ ]\n")[:3] == ([], [], [])
    with pytest.raises(DataError, match="looks like UTF-16"):
        reading(json.dumps(ITEMS).encode("utf-16-le"))
    assert reading(json.dumps(ITEMS).encode("utf-16"), encoding="utf-16").rows == ITEMS


@pytest.mark.parametrize("gap", [b"", b"\n  "])
@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (b"7", "the item is JSON, but no object"),
        (b'"a, ]"', "the item is JSON, but no object"),
        (b'[{"text": "x"},\n {}]', "the item is JSON, but no object"),
        (b'{"text":\n oops}', "broken JSON at byte 11"),
        (b'{"text": "a "quoted" word"}', "broken JSON"),
        (b'{"text": "5" tall"}', "broken JSON"),
        (b'{"text": "a "b", c"}', "broken JSON"),
        (b'{"text": "x"}}', "broken JSON"),
        (b'{"text": "x"', "the JSON ends before"),
        (b'{"text": "two\nlines"}', "broken JSON: an unescaped control character"),
        (b'{"text": "caf\xe9"}', "byte 14 is not UTF-8"),
        (b'{"text": "%s"}' % (b"x" * 200), "the record is longer"),
    ],
    ids=range(12),
)
def test_a_bad_item_costs_that_item(reading, item, reason, gap):
    content = b"[" + gap + (b"," + gap).join([b'{"text": "a"}', item, b'{"text": "b"}']) + b"]"
    result = reading(content, on_error="reject", max_record_bytes=100)
    assert (result.column("text"), result.positions) == (["a", "b"], [1, 3])
    (reject,) = result.rejects
    assert reject["position"] == 2
    assert reject["content"] == item.decode() if item.isascii() else "base64" in reject["content"]
    with pytest.raises(DataError, match=f"a.json, item 2: {reason}"):
        reading(content, max_record_bytes=100)


@pytest.mark.parametrize("line", ["```json", "// exported today"])
def test_a_line_before_the_array_is_named(reading, line):
    with pytest.raises(DataError, match="a comment or a Markdown fence stands before its JSON array"):
        reading(f"{line}\n{json.dumps(ITEMS, indent=2)}")


def test_a_file_cut_anywhere_keeps_its_whole_items(reading):
    texts = [json.dumps(item) for item in ITEMS]
    content = f"[{', '.join(texts)}]"
    for length in range(1, len(content)):
        result = reading(content[:length], on_error="reject")
        assert result.rows == [item for item, text in zip(ITEMS, texts, strict=True) if text in content[:length]]
        assert [reject["kind"] for reject in result.rejects] == ["damaged file"]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (', {"text": "cu', "its JSON array does not end. Either the file is cut short, or item 3"),
        ("] and more", "more text follows its JSON array, which ends after item 2"),
        ('][{"text": "c"}]', "more text follows"),
        (', {"text": "' + "\0" * 600 + '"}, {"text": "c"}]', "after .* bytes it has a long run of zero bytes"),
    ],
    ids=range(4),
)
def test_damage_keeps_the_items_before_it(reading, ending, cause):
    content = json.dumps(ITEMS)[:-1] + ending
    result = reading(content, on_error="reject")
    assert (result.rows, [reject["position"] for reject in result.rejects]) == (ITEMS, [None])
    with pytest.raises(DataError, match=f"damaged or unreadable: {cause}"):
        reading(content)


@pytest.mark.parametrize("first", ['[{"text": "x"}]', "[INFO] started", "[", '[{"text": "cut",', "[1]\n[2]", "[1]\nx"])
def test_jsonl_that_starts_with_a_bracket(reading, first):
    result = reading(first.encode() + b"\n" + jsonl(["a", "b"]), on_error="reject")
    assert (result.column("text"), [reject["content"] for reject in result.rejects]) == (["a", "b"], first.split("\n"))


@pytest.mark.parametrize("indent", [None, 1])
def test_only_the_first_range_reads_an_array(reading, small_work_units, indent):
    texts = sentences(1500)
    texts[700] = "x" * 5000
    content = json.dumps([{"text": text} for text in texts], indent=indent)
    result = reading(content, 20_000, on_error="reject", max_record_bytes=1000)
    assert result.column("text") == texts[:700] + texts[701:]
    assert sorted(result.positions + [reject["position"] for reject in result.rejects]) == list(range(1, 1501))
    tallies = [tally for batch in result.batches for tally in batch.files]
    assert {tally.unit for tally in tallies} == {"item"}
    assert {tally.read for tally in tallies if tally.start} == {0}


def test_arrays_and_lines_in_one_folder(tmp_path):
    for name, content in {"a.jsonl": '\n{"n": 1}', "b.json": '[\n{"n": 2},\n0]', "c.json": '0\n{"n": 3}'}.items():
        write(tmp_path / name, content)
    result = read(ReadJsonl(tmp_path, on_error="reject"))
    assert (result.column("n"), result.positions) == ([1, 2, 3], [2, 1, 2])
    assert [tally.unit for tally in result.batches[0].files] == ["line", "item", "line"]
    assert [reject["reason"][:8] for reject in result.rejects] == ["the item", "the line"]


def test_items_with_many_different_fields_stay_items(tmp_path):
    path = write(tmp_path / "a.json", json.dumps([{f"f{n % 2000}": "x"} for n in range(4300)] + [0]))
    first, second = ReadJsonl(path, on_error="reject").part().reader.read(WorkUnit.of_whole(stat(str(path))))
    assert (first.files[0].unit, second.files[0].unit, second.rejects[0].position) == ("item", "item", 4301)


def test_neither_the_array_nor_a_long_item_is_held(tmp_path):
    member = gzip.compress(b"x" * (1 << 20))
    path = write(tmp_path / "a.json.gz", gzip.compress(b'[{"a": "') + member * 100 + gzip.compress(b'"}, {"a": "b"}]'))
    reader = ReadJsonl(path, on_error="reject", max_record_bytes=1 << 20).part().reader
    tracemalloc.start()
    (batch,) = reader.read(WorkUnit.of_whole(stat(str(path))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (batch.table.to_pylist(), batch.rejects[0].problem.kind) == ([{"a": "b"}], "too long")
    assert peak < 60 << 20


def random_value(rng, depth=0):
    def text():
        return "".join(rng.choices('"\\\\[]{},: \né', k=rng.randrange(6)))

    kind = rng.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {text(): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return text() if kind else rng.choice([None, True, -1.5, 7])


def test_the_scanner_finds_the_items_that_python_does():
    rng = random.Random(1)
    for _ in range(400):
        items = [random_value(rng) for _ in range(rng.randrange(6))]
        data = json.dumps(items, indent=rng.choice([None, 0, 2]), ensure_ascii=rng.random() < 0.5).encode()
        scanner, stream = ArrayScanner(), InputStream(io.BytesIO(data), len(data), None)
        found = read_records(stream, scanner, rng.choice([1, 2, 3, 7, 1000]), 10**6)
        assert [json.loads(text) for records in found for text in records.texts.to_pylist()] == items
        assert may_be_array(data[: rng.randrange(1, len(data) + 1)])
        assert (scanner.is_closed, scanner.has_text_after) == (True, False)
