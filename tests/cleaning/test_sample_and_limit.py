import gzip
import json
from pathlib import Path

import pytest

from tests.faults.conftest import SMALL_TOKENIZER, texts_in
from tests.support import crawls
from tests.support.corpora import jsonl, parquet, read, tar, write
from tests.support.pipelines import filtered_of, manifest_of, run
from transforms import ConfigError, ReadJsonl, ReadWebDataset, Sample
from transforms.inputs.streams import InputFiles

TEXTS = [f"text {n}" for n in range(2000)]


def test_a_sample_is_repeatable_and_a_smaller_one_lies_within_it(tokenize, cli, small_work_units):
    source = write(Path("a.jsonl"), jsonl(TEXTS[:1000]))
    drawn = {}
    for name, flags in {"a": [0.3], "again": [0.3], "less": [0.1], "other": [0.3, "--sample-seed", 1]}.items():
        tokenize(source, "--sample", *flags, out=name)
        drawn[name] = set(texts_in(name))
    assert drawn["less"] < drawn["a"] == drawn["again"]
    assert 250 < len(drawn["a"]) < 350 and 60 < len(drawn["a"] & drawn["other"]) < 120
    assert {TEXTS[line["position"] - 1] for line in filtered_of(Path("a"))} == set(TEXTS[:1000]) - drawn["a"]
    assert "match their source" in cli("verify", "a", "--resample", 100)


def test_equal_records_are_drawn_apart_and_a_sample_can_be_sampled_and_split(tokenize):
    tokenize(write(Path("same.jsonl"), jsonl(["same"] * 2000)), "--sample", 0.5, out="same")
    tokenize(write(Path("a.jsonl"), jsonl(TEXTS)), "--sample", 0.5, out="half")
    tokenize("half", "--sample", 0.5, "--split", "val=0.5")
    assert 900 < len(texts_in("same")) < 1100
    assert [200 < index["rows"] < 300 for index in manifest_of(Path("out"))["indexes"]] == [True, True]


def test_ordinary_elements_are_drawn_by_their_content():
    drawn = run([{"text": text} for text in TEXTS], Sample(0.25))
    among_others = run([{"other": 1}, *({"text": text} for text in reversed(TEXTS))], Sample(0.25))
    assert 430 < len(drawn) < 570
    assert {row["text"] for row in drawn} == {row["text"] for row in among_others if "text" in row}


@pytest.mark.parametrize("fraction", [0, 5, -0.1, float("nan")])
def test_a_fraction_out_of_range_is_refused(fraction):
    with pytest.raises(ConfigError, match="above 0 and at most 1"):
        Sample(fraction)


FORMATS = {
    "jsonl": jsonl,
    "jsonl.gz": lambda texts: gzip.compress(jsonl(texts)),
    "json": lambda texts: json.dumps([{"text": text} for text in texts]),
    "csv": lambda texts: "\n".join(["text", *texts, ""]),
    "parquet": lambda texts: parquet(text=texts),
    "tar": lambda texts: tar(*((f"{n}.txt", text) for n, text in enumerate(texts))),
    "warc": lambda texts: b"".join(crawls.response(f"<p>{text}") for text in texts),
}


@pytest.mark.parametrize("ending", FORMATS)
def test_a_limit_takes_the_first_records_and_opens_no_later_file(tokenize, cli, ending, monkeypatch, small_work_units):
    for part in range(3):
        write(Path(f"in/{part}.{ending}"), FORMATS[ending](TEXTS[200 * part : 200 * (part + 1)]))
    opened, open_file = set(), InputFiles.open
    monkeypatch.setattr(InputFiles, "open", lambda files, part: opened.add(part.path) or open_file(files, part))
    assert "the first 333 records" in tokenize("in", "--limit", 333)
    assert texts_in("out") == TEXTS[:333]
    assert [file["read"] for file in manifest_of(Path("out"))["inputs"]] == [200, 133, 0]
    assert ending == "csv" or not any(path.endswith(f"2.{ending}") for path in opened)  # listing checks its header
    assert "verifies" in cli("verify", "out")


@pytest.mark.parametrize("on_error", ["fail", "reject"])
def test_bad_records_beyond_the_limit_do_not_count(on_error):
    lines = write(Path("a.jsonl"), jsonl(TEXTS[:3]) + b"broken\n" + jsonl(TEXTS[3:9]))
    cut = write(Path("a.jsonl.gz"), gzip.compress(jsonl(TEXTS))[:-500])
    samples = write(Path("a.tar"), tar(("1.json", "1"), ("2.json", "2"), ("3.json", "3"), ("4.json", "{")))
    for step, path in ((ReadJsonl, lines), (ReadJsonl, cut), (ReadWebDataset, samples)):
        found = read(step(path, on_error=on_error, limit=3))
        assert (len(found.rows), found.rejects, found.batches[0].files[0].damaged) == (3, [], False)
    found = read(ReadJsonl(lines, on_error="reject", limit=6))
    assert (found.column("text"), len(found.rejects)) == (TEXTS[:5], 1)


def test_a_limit_is_for_each_source_and_also_for_a_dataset_and_a_plan(tokenize, cli):
    sources = [f"--source={name}={write(Path(f'{name}.jsonl'), jsonl(TEXTS))}" for name in "ab"]
    tokenize(*sources, "--limit", 50, "--shard-tokens", 100, out="first")
    tokenize("first", "--limit", 60)
    assert texts_in("out") == TEXTS[:50] + TEXTS[:10]
    for limit, documents in ((50, 100), (9000, 4000)):
        planned = cli("plan", *sources, "--limit", limit, "--tokenizer", SMALL_TOKENIZER, "--json")
        assert json.loads(planned)["estimate"]["documents"] == documents
