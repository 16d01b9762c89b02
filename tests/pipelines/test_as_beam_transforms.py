"""What a user of Beam expects of a transform: counters, options on the runner's page, and no surprises."""

import collections

import apache_beam as beam
import pyarrow.compute as pc
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.transforms.display import DisplayData

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write
from tests.support.pipelines import collect, pipeline, run
from transforms import ConfigError, Encode, FilterLength, FromRows, MapBatches, ReadJsonl, ToRows, WriteDataset


@pytest.fixture
def source(tmp_path):
    return ReadJsonl(write(tmp_path / "a.jsonl", jsonl(["a", "b", "a", "", "c c c"]) + b"bad\n"), on_error="reject")


def counters_of(built):
    totals = collections.Counter()
    for counter in built.run().metrics().query(MetricsFilter().with_namespace("tokenbeam"))["counters"]:
        totals[counter.key.metric.name] += counter.committed
    return dict(totals)


@pytest.mark.parametrize(("options", "written"), [({}, 4), ({"dedup": {}}, 3)])
def test_the_counters_add_up_to_the_manifest_s_counts(source, tmp_path, options, written):
    built = pipeline()
    manifests = collect(built | source | Encode(SMALL_TOKENIZER, eos=True) | WriteDataset(tmp_path / "out", **options))
    assert counters_of(built) == manifests[0]["counts"]
    assert manifests[0]["counts"]["written"] == written


def test_a_pipeline_without_a_writer_has_counters_too(tmp_path):
    built, reader = pipeline(), ReadJsonl(write(tmp_path / "a.jsonl", jsonl(["a", "b", "ccc"])))
    rows = collect(built | reader | FilterLength("text", max=2) | Encode(SMALL_TOKENIZER, eos=True) | ToRows())
    counters = counters_of(built)
    tokens = sum(len(row["input_ids"]) for row in rows)
    assert counters == {"read": 3, "written": 0, "filtered": 1, "rejected": 0, "tokens": tokens}


def test_a_step_shows_its_options_without_credentials(tmp_path):
    steps = WriteDataset(tmp_path, shard_tokens=5, shuffle={"seed": 2}), Encode("https://host/a.json?token=secret")
    shown = [{item.key: item.value for item in DisplayData.create_from(step).items} for step in steps]
    assert shown[0] == {"path": str(tmp_path), "shard_tokens": 5, "shuffle": "{'seed': 2}"}
    assert shown[1] == {"tokenizer": "https://host/a.json"}


@pytest.mark.parametrize(
    "use",
    [
        lambda batches: batches | beam.combiners.Count.Globally(),
        lambda batches: batches | beam.io.WriteToText("never"),
        lambda batches: batches | FilterLength("text", min=1) | beam.Reshuffle() | beam.Map(print),
        lambda batches: (batches, batches.pipeline | beam.Create([{"text": "a"}])) | beam.Flatten() | beam.Map(print),
        lambda batches: batches.pipeline | beam.Create([1]) | beam.Map(print, beam.pvalue.AsList(batches)),
        lambda batches: batches.pipeline | beam.Create(["a"]) | FromRows() | beam.Filter(bool),
    ],
)
@pytest.mark.parametrize("options", [[], ["--no_pipeline_type_check"]])
def test_batches_never_reach_an_ordinary_transform(source, use, options):
    with pytest.raises(ConfigError, match=r"would get tokenbeam's batches.*Put ToRows\(\) before it"):
        use(pipeline(*options) | source)


def test_a_user_s_composite_may_hold_our_steps(tmp_path):
    @beam.ptransform_fn
    def count_long(batches):
        return batches | FilterLength("text", min=2) | ToRows() | beam.combiners.Count.Globally()

    assert run(ReadJsonl(write(tmp_path / "a.jsonl", jsonl(["a", "bb", "cc"]))), count_long()) == [2]


def test_exception_handling_is_refused_where_it_would_be_ignored(source):
    with pytest.raises(ConfigError, match=r'are for ordinary elements.* Set on_error to "reject"'):
        _ = pipeline() | source | FilterLength("text", min=1).with_exception_handling()
    with pytest.raises(ConfigError, match=r"does not take threshold.*max_reject_rate"):
        FilterLength("text", min=1).with_exception_handling(threshold=0.1)


def joined(group):
    return {"text": " ".join(row["text"] for row in group[1])}


@pytest.mark.parametrize(
    ("between", "counts", "is_exact"),
    [
        ([], {"written": 4}, True),
        ([beam.Reshuffle(), MapBatches(lambda rows: rows.filter(pc.field("text") != "a"))], {"filtered": 1}, True),
        ([beam.FlatMap(lambda row: [row] * 3)], {"written": 12, "added": 8}, False),
        ([beam.WindowInto(beam.window.SlidingWindows(10, 5))], {"written": 8, "added": 4}, False),
        ([beam.ptransform_fn(lambda rows: [rows, rows] | beam.Flatten())()], {"written": 8, "added": 4}, False),
        ([beam.WithKeys(0), beam.GroupByKey(), beam.Map(joined)], {"written": 1, "filtered": 3}, False),
    ],
)
def test_the_counts_are_true_or_marked(tmp_path, between, counts, is_exact):
    reader = ReadJsonl(write(tmp_path / "a.jsonl", jsonl("abcd")))
    (manifest,) = run(reader, ToRows(), *between, WriteDataset(tmp_path / "out", "jsonl"))
    assert ({"read": 4} | counts).items() <= manifest["counts"].items()
    assert manifest["exact_counts"] == is_exact


def test_dead_letters_are_counted_under_their_step(tmp_path):
    with pipeline() as built:
        rows = built | ReadJsonl(write(tmp_path / "a.jsonl", jsonl("1a2"))) | ToRows()
        to_numbers = MapBatches(lambda table: table.append_column("n", table["text"].cast("int8")))
        good, _ = rows | to_numbers.with_exception_handling()
        manifests = collect(good | WriteDataset(tmp_path / "out", "jsonl"))
    assert manifests[0]["filtered"] == [{"step": "MapBatches", "reason": "dead letter", "records": 1}]
    assert {"read": 3, "written": 2}.items() <= manifests[0]["counts"].items()


def test_transforms_before_our_first_step_leave_the_counts_exact(tmp_path):
    (manifest,) = run(["a b"], beam.FlatMap(str.split), WriteDataset(tmp_path, "jsonl"))
    assert (manifest["counts"]["read"], manifest["exact_counts"]) == (2, True)
