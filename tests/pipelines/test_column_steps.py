import pickle

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.support.corpora import jsonl, write
from tests.support.pipelines import collect, fails, pipeline, rejects_of, run
from transforms import (
    ByteBPEEncode,
    ConfigError,
    FromRows,
    MapBatches,
    ReadJsonl,
    Rejects,
    SafeCastKV,
    SpmTokenize,
    Tokenize,
    ToRows,
    WriteDataset,
)


@pytest.fixture(params=["batches", "dicts"])
def through(request, tmp_path):
    """Sends rows through a step, as batches from a file or as ordinary elements."""

    def call(rows, step):
        if request.param == "dicts":
            return run(rows, step)
        return run(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(rows))), step, ToRows())

    return call


def test_tokenize_splits_exactly_at_spaces(through):
    texts = ["Hello, world!", "foo bar\nbaz", "", "a  b", None]
    expected = [["Hello,", "world!"], ["foo", "bar\nbaz"], [""], ["a", "", "b"], None]
    assert [row["text"] for row in through([{"text": it} for it in texts], Tokenize("text"))] == expected


def test_tokenize_with_a_closure_that_never_sees_null(through):
    mark = "!"
    step = Tokenize(["text"], lambda text: (word + mark for word in text.split()), ["words"])
    assert through([{"text": "a b"}, {"text": None}], step) == [
        {"text": "a b", "words": ["a!", "b!"]},
        {"text": None, "words": None},
    ]


def test_tokenize_swaps_columns_and_leaves_its_input_alone(through):
    rows = [{"a": "1 2", "b": "3"}]
    assert through(rows, Tokenize(["a", "b"], output_columns=["b", "a"])) == [{"a": ["3"], "b": ["1", "2"]}]
    assert rows == [{"a": "1 2", "b": "3"}]


@pytest.mark.parametrize(
    ("step", "fragments"),
    [
        (Tokenize("n"), ['column "n" holds an int64', "The columns that exist"]),
        (Tokenize("txet"), ['No row has the column "txet"', '"text", "n"']),
        (Tokenize("text", lambda text: 1 / 0), ["raised ZeroDivisionError"]),
        (Tokenize("text", str.upper), ["returned str"]),
        (SafeCastKV({"text": "int8"}), ['column "text": value "a" is not an int8']),
        (MapBatches(lambda table: table.set_column(2, "_row", [[7]])), ["changed the column _row"]),
        (MapBatches(lambda table: table.select(["n"]).slice(1)), ["_row"]),
        (MapBatches(lambda table: None), ["not an Arrow table"]),
    ],
    ids=range(8),
)
def test_errors(through, step, fragments):
    with fails(*fragments):
        through([{"text": "a", "n": 1}], step)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Tokenize([]), "no column"),
        (lambda: Tokenize(["a", "b"], output_columns=["c"]), "2 names"),
        (lambda: Tokenize(["a", "b"], output_columns=["c", "c"]), "repeat"),
        (lambda: Tokenize("a", "no.such:function"), "cannot import"),
        (lambda: Tokenize("a", on_error="rejct"), 'Did you mean "reject"'),
        (lambda: SafeCastKV({"a": "int8"}, trim="yes"), "trim must be bool"),
        (lambda: ToRows({"seg.png": "binary"}), "cannot have a field named"),
        (lambda: WriteDataset("o", format="megatorn"), 'Did you mean "megatron"'),
        (lambda: WriteDataset("o", shard_tokens="lots"), "not a size"),
        (lambda: WriteDataset("o", shuffle={"sed": 1}), 'Did you mean "seed"'),
        (lambda: WriteDataset("o", split={"fractions": {"../x": 0.1}}), "cannot name a split"),
        (lambda: WriteDataset("o", split={"fractions": {"a": 0.6, "b": 0.6}}), "leave nothing"),
        (lambda: WriteDataset("o", columns=["a"]), "parquet, webdataset, jsonl"),
    ],
)
def test_refused_at_construction(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_pickles_and_shows_its_arguments():
    step = pickle.loads(pickle.dumps(Tokenize(["a"], output_columns=["b"])))
    assert repr(step) == "Tokenize(columns=['a'], output_columns=['b'])"
    assert run([{"a": "x y"}], step) == [{"a": "x y", "b": ["x", "y"]}]


def test_cast_reaches_into_json_and_takes_arrow_types(through):
    step = SafeCastKV({"meta/tags": pa.map_(pa.string(), pa.int8())}, ",")
    assert through([{"meta": {"tags": "a:1,b:2"}}], step)[0]["meta/tags"] == {"a": 1, "b": 2}


def test_cast_names_file_line_and_column(tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl([{"tags": "a:1"}, {"tags": "b:x"}]))
    with fails('a.jsonl, line 2: column "tags": value "x" in entry "b:x" is not a float32', 'on_error="reject"'):
        run(ReadJsonl(path), SafeCastKV({"tags": "map<string,float32>"}))


def test_set_null_is_counted(tmp_path):
    steps = SafeCastKV({"text": "int8"}, on_error="set_null"), WriteDataset(tmp_path / "out", "jsonl")
    (manifest,) = run(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(["1", "x"]))), *steps)
    assert manifest["notes"] == {"cells_set_null": 1}
    assert (tmp_path / "out/data-00000.jsonl").read_text() == '{"text":1}\n{"text":null}\n'


def test_map_batches_filters_reorders_and_derives(through):
    def change(table):
        table = table.filter(pc.field("n") != 1).sort_by([("n", "descending")])
        return table.append_column("double", pc.multiply(table["n"], 2))

    assert through([{"n": n} for n in range(3)], MapBatches(change)) == [{"n": 2, "double": 4}, {"n": 0, "double": 0}]


def test_map_batches_keeps_positions_and_counts(tmp_path):
    def divide(table):
        table = table.filter(pc.field("n") != 1)
        return table.append_column("text", pc.divide(60, table["n"]).cast(pa.string()))

    path = write(tmp_path / "a.jsonl", jsonl({"n": n} for n in (2, 0, 1, 60, 0, 3)))
    steps = MapBatches(divide, on_error="reject"), SafeCastKV({"text": "bool"}, on_error="reject")
    (manifest,) = run(ReadJsonl(path), *steps, WriteDataset(tmp_path / "out", "jsonl"))
    assert manifest["counts"] == {"read": 6, "written": 1, "filtered": 1, "rejected": 4, "tokens": 0}
    found = [(it["step"], it["position"], it["content"]["n"]) for it in rejects_of(tmp_path / "out")]
    assert found == [("MapBatches", 2, 0), ("MapBatches", 5, 0), ("SafeCastKV", 1, 2), ("SafeCastKV", 6, 3)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"input_ids": [18435, 995, 220]}),
        ({"strip": True, "output_column": "ids"}, {"ids": [15496, 995]}),
        ({"bos": True}, {"input_ids": [50256, 18435, 995, 220]}),
        ({"bos": "!", "eos": True, "max_length": 3}, {"input_ids": [0, 18435, 50256]}),
        ({"output": "pieces", "strip": True}, {"pieces": ["Hello", "Ġworld"]}),
        ({"output": "both", "max_length": 1}, {"input_ids": [18435], "pieces": ["ĠHello"]}),
    ],
)
def test_encode_options(through, gpt2, options, expected):
    rows = through([{"text": " Hello world "}, {"text": None}], ByteBPEEncode(gpt2, **options))
    assert rows == [{"text": " Hello world ", **expected}, dict.fromkeys(["text", *expected])]


def test_truncated_rows_and_unknown_pieces_are_counted(tmp_path, t5):
    step = SpmTokenize(t5, output="both", eos=True, max_length=5, max_unknown=0.2)
    path = write(tmp_path / "a.jsonl", jsonl(["a 日本 b", "Hello"]))
    assert run(ReadJsonl(path), step, WriteDataset(tmp_path / "out"))[0]["notes"] == {
        "truncated_rows": 1,
        "unknown_tokens": 1,
    }
    assert run(["a 日本 b"], step)[0]["pieces"] == ["▁", "a", "▁", "日本", "</s>"]


def test_refused_at_launch(gpt2, t5):
    for step, message in [
        (SpmTokenize(t5, bos=True), "no BOS"),
        (SpmTokenize(gpt2), "Use ByteBPEEncode"),
        (ByteBPEEncode(t5), "Use SpmTokenize"),
        (ByteBPEEncode(gpt2, eos=True, max_length=1), "no room"),
    ]:
        with pytest.raises(ConfigError, match=message):
            pipeline() | beam.Create(["a"]) | step


def test_each_element_keeps_its_kind_and_its_other_fields(gpt2):
    elements = ["a", {"text": "a", "n": 1}, {"text": "a", "n": 0.5, "late": {1, 2}}, beam.Row(text="a", n=1), {}]
    found = run(elements, ByteBPEEncode(gpt2))
    assert found[:3] == [{"text": "a", "input_ids": [64]}, *({**it, "input_ids": [64]} for it in elements[1:3])]
    assert type(found[1]["n"]) is int
    assert found[3:] == [beam.Row(text="a", n=1, input_ids=[64]), {"input_ids": None}]


def test_rows_keep_their_schema_across_a_shuffle(gpt2):
    steps = SafeCastKV({"s": "struct<a:int8>", "m": "map<string,float32>"}), ByteBPEEncode(gpt2), beam.Reshuffle()
    (row,) = run([beam.Row(text="a", s="a:1", m="k:2")], *steps)
    assert (row.text, row.s.a, row.m, list(row.input_ids)) == ("a", 1, {"k": 2.0}, [64])


def test_timestamps_and_windows_are_kept():
    found = run(
        [1, 2, 11],
        beam.Map(lambda n: beam.window.TimestampedValue(f"t {n}", n)),
        beam.WindowInto(beam.window.SlidingWindows(20, 10)),
        Tokenize("text"),
        beam.Map(
            lambda row, t=beam.DoFn.TimestampParam, w=beam.DoFn.WindowParam: (row["text"][1], int(t), int(w.start))
        ),
    )
    assert sorted(found) == [("1", 1, -10), ("1", 1, 0), ("11", 11, 0), ("11", 11, 10), ("2", 2, -10), ("2", 2, 0)]


def test_dead_letters_in_beam_s_usual_form():
    with pipeline() as p:
        good, bad = map(collect, p | beam.Create(["1", "x"]) | SafeCastKV({"n": "int8"}).with_exception_handling())
    assert good == [{"n": 1}]
    ((element, (kind, message, _)),) = bad
    assert (element, kind.__name__, "is not an int8" in message) == ("x", "DataError", True)


def test_rejected_rows_reach_rejects_or_the_dataset_or_fail_the_job(tmp_path):
    step = SafeCastKV({"n": "int8"}, on_error="reject")
    assert [it["content"] for it in run(["1", "x"], step, Rejects())] == [{"n": "x"}]
    (manifest,) = run(["1", "x"], step, WriteDataset(tmp_path, "jsonl"))
    assert (manifest["counts"]["read"], manifest["counts"]["rejected"], manifest["ordered"]) == (2, 1, False)
    with fails("nothing would receive them"):
        run(["1", "x"], step)


def test_rejects_never_vanish_in_to_rows(tmp_path, small_work_units):
    path = write(tmp_path / "a.jsonl", jsonl(["x" * 50] * 200) + b"oops\n" + jsonl(["dropped"]))
    with fails("a.jsonl, line 201", "ToRows cannot carry"):
        run(ReadJsonl(path, on_error="reject"), ToRows())
    with pipeline() as p:
        batches = p | ReadJsonl(path, on_error="reject")
        rows, rejects = collect(batches | ToRows()), collect(batches | Rejects())
    assert (len(rows), [(it["position"], it["content"]) for it in rejects]) == (201, [(201, "oops")])
    keep = beam.Filter(lambda row: row["text"] != "dropped")
    (manifest,) = run(ReadJsonl(path, on_error="reject"), ToRows(), keep, WriteDataset(tmp_path / "out", "jsonl"))
    assert manifest["counts"] == {"read": 202, "written": 200, "filtered": 1, "rejected": 1, "tokens": 0}
    assert rejects_of(tmp_path / "out") == rejects


def test_from_rows_and_to_rows_with_a_schema(gpt2):
    steps = FromRows(), ByteBPEEncode(gpt2), ToRows({"input_ids": "list<int32>", "n": "int64"}), beam.Reshuffle()
    assert sorted((list(row.input_ids), row.n) for row in run(["a", {"text": "b", "n": 1}], *steps)) == [
        ([64], None),
        ([65], 1),
    ]
    assert run([{"n": 1}, {"n": 0.5}], FromRows(), ToRows()) == [{"n": 1}, {"n": 0.5}]
    with fails('column "n"', "is not an int64"):
        run([{"n": "1"}], ToRows({"n": "int64"}))
