"""From a crawl to tokens in one job: its bytes, its list of filtered records, and the commands that describe it."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from beam_pipelines.__main__ import run
from tests.faults.conftest import SMALL_TOKENIZER
from tests.launcher.test_report import MARKUP, page_of
from tests.support import crawls, in_process, pipelines
from tests.support.corpora import jsonl, write
from tests.support.faulty_command import SHUFFLE_TASK_BYTES
from tests.support.pipelines import data_files, filtered_of, manifest_of
from transforms import Encode, Where, WriteDataset
from transforms.inputs import work_units
from transforms.passes import base

FLAGS = ["--language", "en", "--quality", "fineweb", "--redact", "email,ip", "--where", "url NOT LIKE '%/tag/%'"]
FLAGS += ["--near-dedup", "--keep", "url", "--split", "val=0.1", "--shuffle", "7", "--format", "parquet"]
FLAGS += ["--tokenizer", str(SMALL_TOKENIZER)]
#: By the last digit of a page's number, in the order of the steps.
DROPPED = {
    7: ("ReadWarc", "HTTP status 404"),
    6: ("Where", "url NOT LIKE '%/tag/%' is false"),
    3: ("FilterLanguage", "the language is de"),
    4: ("FilterQuality", "min_words: fewer than 50 words"),
    9: ("dedup", "near-duplicate"),
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawl")
    for part in range(3):
        write(folder / f"in/{part}.warc.gz", crawls.compressed(crawls.crawl(40, part)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work_units, "_MB", 256)
        patch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)
        in_process.use_for_commands(patch)
        assert run(["tokenize", str(folder / "in"), *FLAGS, "--output", str(folder / "out")]) == 0
    return folder


@pytest.fixture
def as_in_job(small_work_units, monkeypatch):
    monkeypatch.setattr(base, "TASK_BYTES", SHUFFLE_TASK_BYTES)


def test_every_page_is_written_or_listed_with_its_reason(job, cli):
    rows = pq.read_table(list(map(str, job.glob("out/*/data-*.parquet")))).to_pylist()
    pages = [(part, n) for part in range(3) for n in range(40)]
    kept = {f"https://example.com/page/{part}-{n}" for part, n in pages if n % 10 not in DROPPED}
    assert ({row["url"] for row in rows}, list(rows[0])) == (kept, ["text", "url", "input_ids"])
    assert sum(row["text"].endswith("Write to email@example.com now.") for row in rows) == 12
    assert sorted(tuple(line.values()) for line in filtered_of(job / "out")) == [
        (f"{job}/in/{part}.warc.gz", 2 * n + 2, *DROPPED[n % 10]) for part, n in pages if n % 10 in DROPPED
    ]
    assert "match their source" in cli("verify", job / "out", "--resample", 60)


@pytest.mark.beam
def test_its_config_gives_the_same_bytes_on_two_workers(job, cli, as_in_job):
    config = write(Path("a.yaml"), cli("tokenize", job / "in", *FLAGS, "--output", "out", "--print-config"))
    cli("run", config, "--workers", 2)
    assert data_files(Path("out")) == data_files(job / "out")


@pytest.mark.kills
def test_killed_in_each_phase_in_turn(job, cli, as_in_job):
    environment = {**os.environ, "PYTHONPATH": str(SMALL_TOKENIZER.parents[4])}
    arguments = ["tokenize", str(job / "in"), *FLAGS, "--output", "out"]
    for stage, count in [("/parts/", "9"), ("drop_near_duplicates", "1"), ("/filtered/", "1")]:
        killed = [sys.executable, "-m", "tests.support.faulty_command", "log", "SIGKILL", stage, count, *arguments]
        assert subprocess.run(killed, env=environment).returncode == -9, stage
    cli(*arguments)
    assert data_files(Path("out")) == data_files(job / "out")


def test_show_plan_and_the_report_have_the_funnel(job, cli):
    left = dict(zip((step for step, _ in DROPPED.values()), range(108, 48, -12), strict=True))
    stages = json.loads(cli("show", job / "out", "--filtered", "--json"))["funnel"]
    assert [(stage["step"], stage["left"]) for stage in stages] == list(left.items())
    shown, planned = cli("show", job / "out", "--filtered"), cli("plan", job / "in", *FLAGS)
    for printed in (shown, planned):
        assert "  FilterQuality leaves 72 (60.0%)\n     10.0%  12  min_words: fewer than 50 words\n" in printed
    page = page_of(job / "out")
    assert [(step, int(cells["Left"])) for step, cells in page.table("funnel").items()] == list(left.items())
    examples = [figure.words for figure in page.all("figure", "filtered-example")]
    assert len(examples) == 5 and "record 8 text: Der Fluss" in examples[2]
    assert list(page_of(job / "out", samples=0).all("figure", "filtered-example")) == []


@pytest.mark.parametrize(
    ("wanted", "page"), [("min_words", 4), ("404", 7), ("where", 6), ("language is", 3), ("dedup", 9)]
)
def test_show_reads_examples_from_the_input(job, cli, wanted, page):
    lines = cli("show", job / "out", "--filtered", wanted, "--examples", 5, "--json").splitlines()
    assert [json.loads(line)["row"]["url"][-1] for line in lines] == [str(page)] * 5
    assert f"0.warc.gz, record {2 * page + 2}\n    text: " in cli("show", job / "out", "--filtered", wanted)


def test_an_unknown_reason_lists_the_known_ones(job, cli):
    assert '"HTTP status 404"' in cli("show", job / "out", "--filtered", "spam", status=2)


def test_examples_are_redacted_text_and_the_dataset_holds_none(tokenize, cli):
    source = write(Path("a.jsonl"), jsonl(["kept", f"ann@ferry.org \x1b[2J {MARKUP}"]))
    tokenize(source, "--where", "length(text) < 9", "--redact", "email")
    shown, (example,) = cli("show", "out", "--filtered", "Where"), page_of("out").all("figure", "filtered-example")
    assert "email@example.com" in shown and "\x1b" not in shown
    assert "email@example.com" in example.text and MARKUP in example.text
    assert not any(b"ferry" in content for content in data_files(Path("out")).values())
    write(source, jsonl(["other"]))
    assert "line 2\n    It cannot be shown: its input has changed." in cli("show", "out", "--filtered", "Where")


def test_examples_are_redacted_inside_lists_and_objects_too(tokenize, cli):
    rows = [{"text": "kept", "to": []}, {"text": "dropped", "to": [{"mail": "ann@ferry.org"}]}]
    tokenize(write(Path("a.jsonl"), jsonl(rows)), "--where", 'len("to") = 0', "--redact", "email")
    assert json.loads(cli("show", "out", "--filtered", "Where", "--json"))["row"]["to"] == [
        {"mail": "email@example.com"}
    ]


def test_positions_hold_across_ranges_and_passes(tokenize, cli, small_work_units):
    rows = [{"text": f"text {n // 2}", "n": n} for n in range(1, 401)]
    sources = [
        f"--source={name}={write(Path(f'{name}.jsonl'), jsonl(rows[:size]))}" for name, size in (("a", 400), ("b", 0))
    ]
    write(Path("b.jsonl"), jsonl([{"text": f"other {n}", "n": 1} for n in range(40)]))
    tokenize(*sources, "--where", "n % 7 > 0", "--dedup", "--mix", "a=1", "--mix", "b=1", "--keep=n", "--format=jsonl")
    by_step = collections.defaultdict(list)
    for line in filtered_of(Path("out")):
        by_step[line["step"]].append(line["position"])
    written = [json.loads(line) for line in Path("out/data-00000.jsonl").read_text().splitlines()]
    assert by_step["Where"] == list(range(7, 401, 7)) and by_step["dedup"] and by_step["mix"]
    kept = [row["n"] for row in written if row["text"].startswith("text")]
    assert sorted(kept + by_step["Where"] + by_step["dedup"] + by_step["mix"]) == list(range(1, 401))
    examples = map(json.loads, cli("show", "out", "--filtered", "mix", "--examples", 999, "--json").splitlines())
    assert [example["row"]["n"] for example in examples] == by_step["mix"]


def test_ordinary_elements_are_listed_without_a_place(cli):
    steps = Where("text != 'b'"), Encode(SMALL_TOKENIZER, eos=True), WriteDataset("out")
    pipelines.run([{"text": "a"}, {"text": "b"}], *steps)
    assert filtered_of(Path("out")) == [
        {"file": "(rows)", "position": None, "step": "Where", "reason": "text != 'b' is false"}
    ]
    assert "cannot be read again" in cli("show", "out", "--filtered", "Where")


def test_a_source_of_which_the_filters_leave_nothing_fails_with_the_reasons(tokenize):
    german, english = (
        write(Path("de.jsonl"), jsonl([crawls.GERMAN] * 3)),
        write(Path("en.jsonl"), jsonl([crawls.article()] * 99)),
    )
    sources, reasons = (
        [f"--source=de={german}", f"--source=en={english}"],
        "Filtered: 3 in FilterLanguage: the language is de.",
    )
    assert f'nothing of the source "de". {reasons}' in tokenize(*sources, "--language", "en", status=1)
    assert reasons in tokenize(german, "--language", "en", status=1, out="alone")
    tokenize(*sources, "--sample", 0.05, out="sample")
    assert [source["written"] > 0 for source in manifest_of(Path("sample"))["sources"]] == [False, True]
