import collections

import numpy as np
import pytest

from tests.corpus.model import written
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import manifest_of, run
from transforms import ConfigError, DataError, ReadJsonl, ToRows, WriteDataset
from transforms.passes import mix
from transforms.passes.mix import Mix
from transforms.writer import planning


@pytest.mark.parametrize(
    ("mix", "targets"),
    [
        (Mix({"a": 0.6, "b": 0.4}), {"a": 150, "b": 100}),
        (Mix({"a": 3, "b": 2}, max_repeats=4), {"a": 600, "b": 400}),
        (Mix({"a": 3, "b": 2}, max_repeats=100), {"a": 15000, "b": 10000}),
        (Mix({"a": 1, "b": 1}, tokens=200), {"a": 100, "b": 100}),
        (Mix({"a": 1, "b": 0}), {"a": 1000, "b": 0}),
    ],
)
def test_targets(mix, targets):
    assert mix.targets({"a": 1000, "b": 100}) == targets


def test_targets_that_cannot_be_met():
    with pytest.raises(DataError, match=r'"b" would have to give 250, .* has 100, .* makes 200.* has 400 tokens.*="3"'):
        Mix({"a": 1, "b": 1}, tokens=500, max_repeats=2).targets({"a": 1000, "b": 100})
    with pytest.raises(DataError, match='"b" has no tokens left for train'):
        Mix({"a": 1, "b": 1}).targets({"a": 1000, "b": 0})


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"weights": {}}, "mix is written as"),
        ({"weight": {"a": 1}}, 'Did you mean "weights"'),
        ({"weights": {"a": -1}}, "the weight of a must be a number from 0 up"),
        ({"weights": {"a": float("nan")}}, "the weight of a must be"),
        ({"weights": {"a": "60%"}}, "the weight of a must be"),
        ({"weights": {"a": 0}}, "every weight is 0"),
        ({"weights": {"a": 1}, "max_repeats": 1.5}, "max_repeats must be a whole number from 1 to 1,000"),
        ({"weights": {"a": 1}, "seed": -1}, "seed must be a whole number"),
        ({"weights": {"a": 1}, "tokens": "many"}, "is not a size"),
    ],
)
def test_wrong_settings(mix, message):
    with pytest.raises(ConfigError, match=message):
        WriteDataset("out", mix=mix)


def test_tokens_may_be_given_in_billions():
    assert WriteDataset("out", mix={"weights": {"a": 1}, "tokens": "1.5B"}).part().find(Mix).tokens == 1_500_000_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mix", "wbe=1", "--mix", "code=1"], 'there is no source "wbe". Did you mean "web"?'),
        (["--mix", "web=1"], 'mix has no weight for "code"'),
        (["--mix", "web"], "--mix takes source=weight"),
        (["--max-repeats", 2], "need --mix"),
        (["--column", "cdoe=content"], 'there is no source "cdoe". Did you mean "code"?'),
        (["--source", "a.jsonl"], "--source takes name=path"),
    ],
)
def test_wrong_flags(tokenize, tmp_path, flags, message):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", jsonl(name))
    assert message in tokenize("--source", "web=a.jsonl", "--source", "code=b.jsonl", *flags, status=2)


def test_ordinary_elements_cannot_be_mixed(tmp_path):
    with pytest.raises(ConfigError, match="mix needs every row to come from a reader"):
        run(ReadJsonl(write(tmp_path / "a.jsonl", jsonl("a"))), ToRows(), WriteDataset("o", mix={"weights": {"a": 1}}))


def test_without_a_shuffle_sources_and_epochs_stay_in_blocks(tokenize, tmp_path, small_work_units):
    for name, count in {"a": 40, "b": 400, "c": 5}.items():
        write(tmp_path / f"{name}.jsonl", jsonl(f"{n:09}" for n in range(count)))
    sources = [f"--source={name}={name}.jsonl" for name in "abc"]
    tokenize(*sources, "--mix=a=1", "--mix=b=1", "--mix=c=0", "--mix-tokens=2000", "--max-repeats=3", "--no-shuffle")
    lines = [line for (_, line), _ in written(tmp_path / "out")]
    assert (lines[:80], len(lines)) == (2 * list(range(1, 41)), 200)
    for sample in (lines[80:100], lines[100:]):
        assert sample == sorted(set(sample)) != list(range(1, len(sample) + 1))
    rows = [(it["repeated"], it["filtered"], it["epochs"]) for it in manifest_of(tmp_path / "out")["sources"]]
    assert rows == [(60, 0, 2.5), (0, 300, 0.25), (0, 5, 0)]


def test_the_sample_is_uniform_and_follows_its_seed(tokenize, cli, tmp_path):
    texts = sentences(20_000, longest=12)
    flags = ["--source", f"a={write(tmp_path / 'a.jsonl', jsonl(texts))}", "--mix", "a=1", "--mix-tokens", 170_000]
    config = cli("tokenize", *flags, "--tokenizer", SMALL_TOKENIZER, "--output", "other", "--print-config")
    tokenize(*flags)
    cli("run", write(tmp_path / "a.yaml", config.replace("mix:\n", "mix:\n        seed: 1\n")))
    first, second = ({line for (_, line), _ in written(tmp_path / name)} for name in ("out", "other"))
    assert 0 <= manifest_of(tmp_path / "out")["counts"]["tokens"] - 170_000 < 100
    for group_of in (lambda line: (line - 1) // 2000, lambda line: line % 10, lambda line: len(texts[line - 1]) // 6):
        every, drawn = (collections.Counter(map(group_of, lines)) for lines in (range(1, 20_001), first))
        expected = {group: count * len(first) / 20_000 for group, count in every.items()}
        assert sum((drawn[group] - it) ** 2 / it for group, it in expected.items()) < 30  # chi-squared, p = 0.001
    assert len(first & second) == pytest.approx(len(first) ** 2 / 20_000, rel=0.1)


def test_a_survey_lists_few_of_ten_billion_documents():
    documents, mean = 10**10, 1000
    draw = mix._draw(3 * documents * mean // 10, documents * mean, documents * (5.0 * mean) ** 2)
    assert np.isclose((draw.last_key - draw.first_key) / 2**64 * documents, 5e6)


def test_a_rerun_mends_a_staged_file_that_a_finished_task_refers_to(tokenize, tmp_path, monkeypatch):
    command = [
        f"--source=a={write(tmp_path / 'a.jsonl', jsonl('xyz'))}",
        "--mix=a=1",
        "--max-repeats=2",
        "--no-shuffle",
    ]

    def plan_after_damage(*arguments):
        next(tmp_path.glob("out/*/*/parts/*")).write_bytes(b"damaged")
        return plan_files(*arguments)

    plan_files = planning.plan_files
    with monkeypatch.context() as patch:
        patch.setattr(planning, "plan_files", plan_after_damage)
        assert "is missing or damaged" in tokenize(*command, status=1)
    assert "read 3 + repeated 3 = written 6" in tokenize(*command)
