"""Several sources, filtered, deduplicated, split, mixed and shuffled in one job."""

import collections
import itertools
import os
import subprocess
import sys

import apache_beam as beam
import pytest

from beam_pipelines.__main__ import run
from tests.corpus import model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support import in_process
from tests.support.faulty_command import SHUFFLE_TASK_BYTES
from tests.support.pipelines import data_files, manifest_of, pipeline
from transforms import ByteBPEEncode, Decontaminate, FilterLength, ReadJsonl, ReadParquet, WriteDataset, storage
from transforms.inputs import work_units
from transforms.job import rounds
from transforms.passes import base, shuffle
from transforms.steps import workers

Job = collections.namedtuple("Job", "folder documents files")


def command(output, *more):
    return list(map(str, ["tokenize", *model.FLAGS, "--tokenizer", SMALL_TOKENIZER, "--output", output, *more]))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    documents = model.write_corpus(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(work_units, "_MB", 256)
        patch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
        in_process.use_for_commands(patch)
        assert run(command("out", "--workers", 1)) == 0
    return Job(folder, documents, data_files(folder / "out"))


@pytest.fixture(autouse=True)
def beside_the_corpus(job, monkeypatch, small_work_units, in_its_own_folder):
    monkeypatch.chdir(job.folder)
    monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)


def test_it_equals_the_model_and_can_be_traced(job, cli):
    model.check(job.folder / "out", job.documents)
    assert "match their source" in cli("verify", "out", "--resample", 1000)
    manifest, shown = manifest_of(job.folder / "out"), cli("show", "out")
    balance = "read {read} + repeated {repeated} = written {written} + filtered {filtered} + rejected 0"
    assert balance.format(**manifest["counts"]) in shown
    for row in manifest["sources"]:
        counts = (f"{row[key]:,}" for key in ("read", "filtered", "rejected", "repeated", "written", "tokens"))
        assert [row["name"], *counts, f"{row['share']:.1%}", f"{row['epochs']:.2f}"] in map(
            str.split, shown.split("\n")
        )

    train = model.written(job.folder / "out", "train")
    places = [place for place, _ in train]
    assert sum(a == b for a, b in itertools.pairwise(places)) < 5 < len(places) - len(set(places))
    again = next(n for n, place in enumerate(places) if place in places[:n])
    token = sum(len(ids) for _, ids in train[:again])
    assert f"source: {places[again][0]}, " in (traced := cli("show", "out", "--token", token))
    assert f" {places[again][1]}\n  token" in traced

    (file, line), (kept_file, kept_line) = model.listed(job.folder / "out", "duplicates")[0]
    assert cli("show", "out", "--duplicates").startswith(f"{file}, line {line} equals {kept_file}, line {kept_line}\n")
    assert f'with {job.folder}/evals/quiz.jsonl, line 1, column "question"' in cli("show", "out", "--contaminated")


@pytest.mark.beam
def test_a_config_with_every_step_spread_over_three_workers(job, cli, tmp_path, monkeypatch):
    (tmp_path / "a.yaml").write_text(cli(*command(tmp_path / "out", "--print-config")))
    monkeypatch.setattr(rounds, "SMALL_INPUT_BYTES", 0)
    monkeypatch.setattr(workers, "MOST_BYTES_IN_GRAPH", 0)
    monkeypatch.setattr(shuffle, "_INPUT_BYTES_OF_ROUNDS", ())
    assert "epochs" in cli("plan", tmp_path / "a.yaml")
    cli("run", tmp_path / "a.yaml", "--workers", 3)
    assert data_files(tmp_path / "out") == job.files


def test_in_python(job, tmp_path):
    mix = {"weights": model.WEIGHTS, "max_repeats": model.MAX_REPEATS}
    split = {"fractions": {"val": model.HELD_OUT}}
    with pipeline() as p:
        sources = [
            p | "web" >> ReadJsonl("web/"),
            p | ReadParquet("code/", source="code", rename={"content": "text"}),
            p | ReadJsonl("books/", source="books"),
        ]
        _ = (
            sources
            | beam.Flatten()
            | Decontaminate("evals/")
            | ByteBPEEncode(SMALL_TOKENIZER, eos=True)
            | FilterLength("input_ids", min=model.MIN_TOKENS)
            | WriteDataset(tmp_path, dedup={"by": "text"}, split=split, mix=mix, shuffle={"seed": 7}, shard_tokens=6000)
        )
    assert data_files(tmp_path) == job.files


def test_another_corpus_whose_hashes_need_several_rounds(cli, tmp_path, monkeypatch):
    documents = model.write_corpus(tmp_path, seed=1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(base, "TASK_BYTES", 6000)
    created, real_create = [], storage.create
    monkeypatch.setattr(storage, "create", lambda path, scratch: created.append(path) or real_create(path, scratch))
    cli(*command("out", "--workers", 2))
    model.check(tmp_path / "out", documents)
    for sort in ("to_verdicts", "by_batch"):  # a sort of one round has one task
        assert sum(f"/passes/dedup/sort-{sort}" in path for path in created) > 2


STAGES = [
    "/parts/",
    "/sort-to_verdicts",
    "/sort-by_batch",
    "/drop_duplicates",
    "accounts-1",
    "/survey-",
    "/passes/mix/",
]
STAGES += ["accounts-2", "/passes/shuffle/", "/duplicates/", "manifest.json"]


@pytest.mark.kills
def test_stopped_at_each_stage_in_turn(job, cli, tmp_path, monkeypatch):
    """Each run gets one stage further than the one before. Two of them are killed."""
    real_create = storage.create

    def failing_at(stage):
        def create(path, scratch):
            if stage in path:
                raise OSError(f"stopped at {stage}")
            return real_create(path, scratch)

        return create

    for stage in STAGES:
        if stage in ("/parts/", "/passes/mix/"):
            killed = [sys.executable, "-m", "tests.support.faulty_command", tmp_path / "log", "SIGKILL", stage]
            environment = {**os.environ, "PYTHONPATH": str(SMALL_TOKENIZER.parents[4])}
            assert (
                subprocess.run(
                    [*killed, "5" if stage == "/parts/" else "1", *command(tmp_path / "out")], env=environment
                ).returncode
                == -9
            )
            continue
        monkeypatch.setattr(storage, "create", failing_at(stage))
        assert f"stopped at {stage}" in cli(*command(tmp_path / "out", "--workers", 1), status=1)
    monkeypatch.setattr(storage, "create", failing_at("/parts/"))
    cli(*command(tmp_path / "out"))
    assert data_files(tmp_path / "out") == job.files


def test_a_target_that_cannot_be_met_keeps_the_tokenizing(job, cli, tmp_path, monkeypatch):
    largest = sum(row["train_tokens"] for row in manifest_of(job.folder / "out")["sources"])
    refusal = cli(*command(tmp_path / "out", "--mix-tokens", "1M"), status=1)
    assert "The mix cannot have 1,000,000 tokens. The source " in refusal
    assert 0 <= largest - int(refusal.partition("with these weights has ")[2].split()[0].replace(",", "")) < 500
    assert "use --max-repeats " in refusal

    real_create = storage.create

    def create(path, scratch):
        assert "/parts/" not in path
        if path.endswith("manifest.json") and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise OSError("stopped before the manifest")
        return real_create(path, scratch)

    monkeypatch.setattr(storage, "create", create)
    less_web = [str(word).replace("web=0.6", "web=0.5") for word in command(tmp_path / "out")]
    assert "stopped before" in cli(*less_web, "--mix-tokens", 8000, status=1)
    cli(*command(tmp_path / "out"))
    assert data_files(tmp_path / "out") == job.files
    assert "WriteDataset.mix" in cli(*less_web, status=2)
