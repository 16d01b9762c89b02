"""Any name survives every round trip."""

import os
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from beam_pipelines.config.document import as_yaml, read_config
from beam_pipelines.display.terminal import shell_words
from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, write
from transforms import storage

SEEN = ["a{% endraw %}{{ 7*7 }}{% raw %}b", "a\x85b", "1e3", "a\u3000b", "\xa0a", "a\rb", "\x1b[2J", "a\n  read 9 = 9"]
FRAGMENTS = [
    *SEEN,
    *"{}%#'\"\\ :-!$&*~\t\u2028\ufeff\x7f\udcff😀",
    "null",
    "no",
    "0x1F",
    "1_0",
    "2020-01-01",
    "<<",
    "=",
]
NAMES = st.lists(
    st.sampled_from(FRAGMENTS) | st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=4), max_size=5
).map("".join)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return tmp_path_factory.mktemp("names") / "a.yaml"


@given(NAMES)
@example(SEEN[0])
@example("1e3")
def test_a_printed_config_gives_the_name_back(config, name):
    document = {"pipeline": {"name": name, "all": [name], "split": {name: 1e-5}}}
    assert read_config(str(write(config, as_yaml(document)))).document == document


@given(NAMES)
def test_a_variable_gives_the_name_back(config, name):
    write(config, "pipeline: {{ name | tojson }}")
    assert read_config(str(config), [f"name={name}"]).document == {"pipeline": name}


@given(st.lists(NAMES, min_size=1, max_size=8))
@example(SEEN)
def test_a_printed_command_gives_the_names_back(names):
    printed = shell_words(names)
    assert printed.isprintable()
    echoed = subprocess.run(["bash", "-c", f"printf '%s\\0' {printed}"], capture_output=True, check=True).stdout
    assert echoed.split(b"\0")[:-1] == list(map(os.fsencode, names))


def test_a_whole_job_with_such_names(tokenize, cli, tmp_path):
    name = "".join(SEEN)
    source = write(tmp_path / f"{name}.jsonl", jsonl(["a"]) + b"broken\n")
    assert len(tokenize(source, status=1).splitlines()) == 2
    printed = tokenize(source, "--on-error", "reject", "--print-config", out=name)
    summary = cli("run", write(tmp_path / "a.yaml", printed))
    assert texts_in(tmp_path / name) == ["a"]
    for output in (
        summary,
        cli("rejects", tmp_path / name),
        cli("show", tmp_path / name, "--row", 0),
        cli("verify", tmp_path / name),
    ):
        assert all(line.isprintable() and not line.startswith("  read 9") for line in output.split("\n"))
    (command,) = (
        line.partition("tokenbeam rejects ")[2] for line in summary.splitlines() if line.startswith("See what")
    )
    subprocess.run(["bash", "-c", f"test -f {command}/manifest.json"], check=True)


def test_a_folder_whose_name_is_not_utf8_is_refused_as_output_and_can_be_read(tokenize, tmp_path):
    corpus = write(tmp_path / "a.jsonl", jsonl(["a"]))
    assert "is not UTF-8" in tokenize(corpus, out="\udcff", status=2)
    path = str(write(tmp_path / "\udcff/a", b"abc" * (1 << 19)))
    spans = storage.read_spans([storage.Span(path, 1, 3), storage.Span(path, 0, 3 << 19)])
    assert [it.to_pybytes() for it in spans] == [b"bc", b"abc" * (1 << 19)]
