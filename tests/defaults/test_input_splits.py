"""Files that are named as held out stay held out."""

import gzip

import pytest

from tests.defaults.conftest import documents, in_python, sizes_in, splits_in, write_files
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write
from tests.support.pipelines import manifest_of, pipeline, run
from transforms import ConfigError, Encode, ReadJsonl, ReadText, ToRows, WriteDataset
from transforms.job.input_splits import with_input_splits
from transforms.writer.output import OutputSpec

THREE = {"train.jsonl": 8, "validation.jsonl": 2, "test.jsonl": 3}


def found(tmp_path, *sources, **options):
    """The split of each file. A source is its files' names, and is read as the folder or file that they share."""
    inputs = []
    for names in map(str.split, sources):
        paths = [write(tmp_path / "eval_data" / name, "{}\n") for name in names]
        inputs.append((ReadText if names[0].endswith(".txt") else ReadJsonl)(paths, **options).part())
    holdout = with_input_splits(OutputSpec("out"), inputs, has_routes=True).holdout
    splits = {}
    for number, input in enumerate(inputs):
        names = holdout and holdout.names.get(number)
        splits |= {file.path: names.split_of(file.path) if names else "train" for file in input.files}
    return " ".join(splits[f"{tmp_path}/eval_data/{name}"] for source in sources for name in source.split())


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["train/00.jsonl val.jsonl"], "train val"),
        (["Training.jsonl DEV.jsonl evaluation/a.jsonl testing_1.jsonl"], "train val test test"),
        (["en/train01.jsonl de/train01.jsonl de/valid01.jsonl"], "train train val"),
        (["split=train/a.jsonl split=test/a.jsonl"], "train test"),
        (["test_corpus-train.jsonl test_corpus-val.jsonl"], "train val"),
        (["test.jsonl"], "train"),
        (["a/test.jsonl b/test.jsonl"], "train train"),
        (["latest.jsonl contest.jsonl devices.jsonl"], "train train train"),
        (["train.jsonl web.jsonl"], "train train"),
        (["intro.txt testing.txt"], "train train"),
        (["train/a_test.txt test/train_stations.txt"], "train test"),
        (["train.jsonl", "test.jsonl"], "train test"),
        (["wiki/train.jsonl wiki/test.jsonl", "web/a.jsonl web/b.jsonl"], "train test train train"),
        (["manual/intro.txt manual/testing.txt", "train.jsonl"], "train train train"),
        (["train/a.txt", "held/val/a.txt held/test/a.txt"], "train val test"),
        (["dev.txt testing.txt"], "train train"),
        (["a/test.jsonl", "b/test.jsonl"], "train train"),
    ],
)
def test_names_that_are_clear(tmp_path, sources, expected):
    assert found(tmp_path, *sources) == expected


@pytest.mark.parametrize(
    ("sources", "reason", "kept"),
    [
        (["web.jsonl test.jsonl"], "web.jsonl does not say that it is train", "train test"),
        (["web.jsonl", "test.jsonl"], "web.jsonl does not say that it is train", "train test"),
        (["train/train-0.jsonl validation/train-0.jsonl"], "names both val and train", "train val"),
        (["train/a.txt test/a.txt more/a.txt"], "more/a.txt does not say", "train test train"),
    ],
)
def test_names_that_are_unclear(tmp_path, sources, reason, kept):
    with pytest.raises(ConfigError, match=f'{reason}.*input_splits="keep".*input_splits="ignore"'):
        found(tmp_path, *sources)
    assert found(tmp_path, *sources, input_splits="keep") == kept
    assert set(found(tmp_path, *sources, input_splits="ignore").split()) == {"train"}


def test_nothing_for_train_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r'train would be empty.*input_splits="ignore"'):
        found(tmp_path, "val.jsonl test.jsonl")


@pytest.mark.parametrize("way", ["flags", "YAML", "Python"])
def test_the_splits_are_kept(tmp_path, tokenize, in_yaml, way):
    folder = write_files(tmp_path / "in", THREE)
    {"flags": tokenize, "YAML": in_yaml, "Python": lambda path: in_python(ReadJsonl(path))}[way](folder)
    names = {"train": "train.jsonl", "val": "validation.jsonl", "test": "test.jsonl"}
    assert splits_in(tmp_path / "out") == {split: documents(name, THREE[name]) for split, name in names.items()}


def test_c4_s_names_with_a_further_split_and_a_mix(tmp_path, tokenize):
    for name, count in {"train": 300, "validation": 5}.items():
        write(tmp_path / f"in/c4-{name}.00000-of-00001.json.gz", gzip.compress(jsonl(documents(name, count))))
    write_files(tmp_path, {"web.jsonl": 300})
    tokenize("--source=c4=in", "--source=web=web.jsonl", "--split=test=0.1", "--mix=c4=1", "--mix=web=1")
    splits = splits_in(tmp_path / "out")
    assert sorted(splits["val"]) == documents("validation", 5)
    assert {text.split()[0] for text in splits["test"]} == {"train", "web.jsonl"}


def test_the_flag_settles_it(tmp_path, tokenize):
    folder = write_files(tmp_path / "in", {"web.jsonl": 8, "test.jsonl": 2})
    refusal = tokenize(folder, status=2)
    assert "--input-splits keep" in refusal and "--input-splits ignore" in refusal
    tokenize(folder, "--input-splits", "keep", out="kept")
    tokenize(folder, "--input-splits", "ignore", out="ignored")
    assert (sizes_in(tmp_path / "kept"), sizes_in(tmp_path / "ignored")) == ({"train": 8, "test": 2}, {"train": 10})


def test_a_reader_keeps_its_splits_behind_another_job_s_reader(tmp_path):
    write_files(tmp_path / "in", THREE)
    with pipeline() as p:
        _ = p | "other" >> ReadJsonl("in/test.jsonl") | "first" >> WriteDataset("other", "jsonl")
        _ = p | ReadJsonl("in") | Encode(SMALL_TOKENIZER, eos=True) | WriteDataset("out")
    assert sizes_in(tmp_path / "out") == {"train": 8, "test": 3, "val": 2}


def test_ordinary_elements_cannot_lose_the_splits(tmp_path):
    write_files(tmp_path / "in", THREE)
    with pytest.raises(ConfigError, match="ordinary elements do not carry their split"):
        run(ReadJsonl("in"), ToRows(), WriteDataset("out", "jsonl"))


def test_a_card_decides(tmp_path, tokenize):
    write_files(tmp_path / "in", {"a.jsonl": 5, "b.jsonl": 2, "train_more.jsonl": 3})
    splits = {"train_sft": "a", "test_sft": "b", "unsupervised": "train_more"}
    files = ", ".join(f"{{split: {split}, path: {name}.jsonl}}" for split, name in splits.items())
    write(tmp_path / "in/README.md", f"---\nconfigs:\n- config_name: default\n  data_files: [{files}]\n---\n")
    tokenize("in")
    assert sizes_in(tmp_path / "out") == {"train": 5, "test": 2, "unsupervised": 3}
    assert manifest_of(tmp_path / "out")["passed_over"] == [
        {"path": f"{tmp_path}/in/README.md", "bytes": (tmp_path / "in/README.md").stat().st_size, "why": "a note"}
    ]


def test_the_summary_says_that_shards_are_only_a_part(tmp_path, tokenize):
    write_files(tmp_path / "in", {f"train-0000{n}-of-01024.jsonl": 1 for n in range(2)})
    assert "Only 2 of 1,024 shards are read" in tokenize("in")


def test_a_held_out_file_beside_a_dataset(tmp_path, tokenize):
    write_files(tmp_path, {"a.jsonl": 5, "dev/new.jsonl": 1, "dev/test.jsonl": 2})
    tokenize("a.jsonl", out="old")
    assert "--input-splits keep" in tokenize("old", "dev/test.jsonl", status=2)
    tokenize("old", "dev/test.jsonl", "--input-splits=keep")
    tokenize("old", "dev/new.jsonl", out="plain")
    assert (sizes_in(tmp_path / "out"), sizes_in(tmp_path / "plain")) == ({"train": 5, "test": 2}, {"train": 6})


def test_one_reader_may_have_files_on_a_disk_and_in_a_bucket(tmp_path):
    path = write(tmp_path / "a.jsonl", "{}\n")
    first, second = ReadJsonl(path, source="both").part(), ReadJsonl(path, input_splits="ignore").part()
    first.files[:] = [first.files[0]._replace(path=name) for name in ("/data/a.jsonl", "s3://bucket/b.jsonl")]
    assert with_input_splits(OutputSpec("out"), [first, second], has_routes=True).holdout is None
