import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpora import jsonl, write
from tests.support.pipelines import manifest_of

CONFIGS = Path(__file__).parents[2] / "configs"
GOOD = """\
pipeline:
  type: chain
  transforms:
    - type: ReadJsonl
      config:
        path: {{ input | tojson }}
    - type: SafeCastKV
      config:
        types: {text: "map<string,float32>"}
    - type: WriteDataset
      config:
        path: out
        format: jsonl
        max_reject_rate: 1e-3
options:
  runner: DirectRunner
"""


@pytest.fixture
def running(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "é 😀.jsonl", jsonl(["a:1"]))
    return lambda text, status: cli(
        "run", write(tmp_path / "a.yaml", text).name, "--var", "input=é 😀.jsonl", status=status
    )


@pytest.mark.parametrize("text", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n")])
def test_a_config_as_people_save_it(running, tmp_path, text):
    running(text, 0)
    assert (tmp_path / "out/data-00000.jsonl").read_text() == '{"text":{"a":1.0}}\n'


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("ReadJsonl", "ReadJsonL", 4, 'Did you mean "ReadJsonl"'),
        ("format:", "fromat:", 13, 'Did you mean "format"'),
        ("format: jsonl", "format: jsnol", 13, 'Did you mean "jsonl"'),
        ("1e-3", "lots", 14, "max_reject_rate must be float"),
        ("        path: out\n", "", 10, 'needs "path"'),
        ('"map<string,float32>"', "map<string,float32>", 9, "quote it"),
        ("float32", "flaot32", 9, 'Did you mean "float32"'),
        ("{{ input | tojson }}", "no{{ input }}", 6, "does not exist"),
        ("path: out", "path: {{ output }}", 12, "--var"),
        ("        format: jsonl", "\tformat: jsonl", 13, "never tabs"),
        ("format: jsonl", "path: again", 13, "given twice"),
        ("        max_reject", "      max_reject", 14, 'belongs under "config"'),
        ("runner: DirectRunner", "runner: FlnkRunner", 16, 'Did you mean "FlinkRunner"'),
        ("runner:", "runer:", 16, 'Did you mean "runner"'),
        ("runner: DirectRunner", "direct_num_workers: two", 16, "a whole number"),
        ("format: jsonl", "format:\u00a0jsonl", 13, "no-break space"),
        ("options:", "option:", 15, 'Did you mean "options"'),
        ("SafeCastKV", "Filter", 7, "ToRows with a schema"),
    ],
)
def test_a_mistake_is_reported_with_its_line(running, tmp_path, old, new, line, message):
    error = running(GOOD.replace(old, new), 2)
    assert f"a.yaml, line {line}: " in error
    assert message in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("text", ["", "[1]", "pipeline: 3", "a: &a [*a]", GOOD.encode("utf-16"), "\0"], ids=range(6))
def test_what_is_no_config(cli, tmp_path, text):
    assert "a.yaml" in cli("run", write(tmp_path / "a.yaml", text), status=2)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    subprocess.run([sys.executable, CONFIGS / "make_samples.py"], cwd=folder, check=True)
    return folder


EXAMPLES = {
    "quickstart": (2000, 0, False),
    "crawl": (200, 0, True),
    "c4_t5": (2000, 0, False),
    "recommender": (500, 1, False),
    "captions": (200, 1, True),
    "words_in_place": (2000, 0, False),
    "words_custom": (2000, 0, False),
    "words_appended": (2000, 0, False),
    "two_sources": (2200, 0, False),
    "mix": (2300, 0, True),
    "chat": (300, 0, False),
    "beam_filter": (2000, 0, True),
}


def test_every_example_is_run_here_or_by_the_cluster_tests():
    assert {path.stem for path in CONFIGS.glob("*.yaml")} == {*EXAMPLES, "dataflow", "flink"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(cli, samples, monkeypatch, name):
    monkeypatch.chdir(samples)
    cli("run", CONFIGS / f"{name}.yaml")
    counts = manifest_of(samples / "out" / name)["counts"]
    assert (counts["read"], counts["rejected"], counts["filtered"] > 0) == EXAMPLES[name]
    assert "verifies" in cli("verify", f"out/{name}")
    if name.startswith("words"):
        first = json.loads((samples / "out" / name / "data-00000.jsonl").read_text().partition("\n")[0])
        assert first["words" if name == "words_appended" else "text"][0] == ("an" if name == "words_custom" else "An")
