"""The manual's new output format, input format, column transform and pass each work with one file and one line."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import transforms
from tests.faults.conftest import SMALL_TOKENIZER, texts_in
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import manifest_of
from tests.support.vocabularies import loaded
from transforms.steps.catalog import step_types

ROOT = Path(__file__).parents[1]


@pytest.fixture
def package(tmp_path):
    package = shutil.copytree(ROOT / "transforms", tmp_path / "transforms")
    examples = re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "docs/internals.md").read_text(), re.DOTALL)
    assert len(examples) == 4
    for path, code in examples:
        write(tmp_path / path, code)
    table, exports, writer = package / "outputs/__init__.py", package / "__init__.pyi", package / "steps/write.py"
    write(table, table.read_text().replace('"jsonl"', '"jsonl", "counted"'))
    steps = "from .steps.upper_case import UpperCase\nfrom .steps.read_paragraphs import ReadParagraphs\n"
    write(exports, exports.read_text() + steps)
    option = "    short_only: dict[str, int] | None = _pass()\n"
    write(writer, writer.read_text().replace("    even_shards: bool", f"{option}    even_shards: bool"))


def test_the_new_pass_resumes_after_a_kill(tmp_path, package):
    def job(*fault):
        command = [sys.executable, "-m", "tests.support.faulty_command", write(tmp_path / "log", ""), *fault]
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        ended = subprocess.run([*command, "run", config, "--workers=1"], cwd=tmp_path, env=environment)
        return ended.returncode, (tmp_path / "log").read_text()

    texts = sentences(1000)
    steps = {
        "ReadJsonl": {"path": str(write(tmp_path / "a.jsonl", jsonl(texts)))},
        "Encode": {"tokenizer": str(SMALL_TOKENIZER), "eos": True},
        "WriteDataset": {"path": "out", "short_only": {"times": 1}, "shuffle": {"seed": 1}},
    }
    chain = [{"type": name, "config": options} for name, options in steps.items()]
    config = write(tmp_path / "a.yaml", yaml.safe_dump({"pipeline": {"type": "chain", "transforms": chain}}))
    status, killed = job("SIGKILL", "/passes/short_only/", "3")
    assert (status, killed.count("/passes/short_only/")) == (-9, 2)
    status, resumed = job("none", "never", "0")
    finished_before = re.findall(r"/done/keep_short-\w+", killed)
    assert (status, len(finished_before), "/parts/" in resumed, "/done/keep_short" in resumed) == (0, 2, False, True)
    assert not [task for task in finished_before if task in resumed]

    lengths = {text: len(loaded(SMALL_TOKENIZER).encode(text, eos=True)) for text in texts}
    short = [text for text in texts if lengths[text] * len(texts) <= sum(map(lengths.get, texts))]
    assert sorted(texts_in(tmp_path / "out")) == sorted(short)
    filtered = {"step": "short_only", "reason": "too long", "records": len(texts) - len(short)}
    assert manifest_of(tmp_path / "out")["filtered"] == [filtered]


def test_the_new_formats_and_the_new_transform(tmp_path, package):
    def tokenbeam(*arguments):
        command = [sys.executable, "-m", "beam_pipelines", *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    source = write(tmp_path / "a.prose", "one\nline\n\ntwo")
    flags = ["--tokenizer", SMALL_TOKENIZER, "--output", "out", "--format", "counted", "--print-config"]
    config = yaml.safe_load(tokenbeam("tokenize", source, *flags))
    config["pipeline"]["transforms"].insert(1, {"type": "UpperCase"})
    assert "read 2 = written 2" in tokenbeam("run", write(tmp_path / "a.yaml", yaml.safe_dump(config)))
    assert "2 rows match their source" in tokenbeam("verify", "out", "--resample", 2)
    assert "a.prose, paragraph 2\nTWO" in tokenbeam("show", "out", "--row", 1)
    count = len(loaded(SMALL_TOKENIZER).encode_batch(["ONE\nLINE", "TWO"], eos=True).values)
    assert (tmp_path / "out/counted-00000.ids").read_bytes()[:8] == count.to_bytes(8, "little")


def test_beam_s_launcher_is_told_of_every_step():
    (provider,) = yaml.safe_load((ROOT / "transforms/providers.yaml").read_text())
    assert provider["transforms"] == {name: f"transforms.{name}" for name in step_types()}
    assert {*step_types(), "ConfigError", "DataError", "open_dataset"} == set(transforms.__all__)
