"""The manual's new output format, input format and column transform each work with one file and one line."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

import transforms
from tests.support.corpora import write
from tests.support.vocabularies import loaded
from transforms.steps.catalog import step_types

ROOT = Path(__file__).parents[1]


def test_the_examples_in_the_manual(tmp_path, gpt2):
    package = shutil.copytree(ROOT / "transforms", tmp_path / "transforms")
    examples = re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "docs/internals.md").read_text(), re.DOTALL)
    assert len(examples) == 3
    for path, code in examples:
        write(tmp_path / path, code)
    table, exports = package / "outputs/__init__.py", package / "__init__.pyi"
    write(table, table.read_text().replace('"jsonl"', '"jsonl", "counted"'))
    steps = "from .steps.upper_case import UpperCase\nfrom .steps.read_paragraphs import ReadParagraphs\n"
    write(exports, exports.read_text() + steps)

    def tokenbeam(*arguments):
        command = [sys.executable, "-m", "beam_pipelines", *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    source = write(tmp_path / "a.prose", "one\nline\n\ntwo")
    flags = ["--tokenizer", gpt2, "--output", "out", "--format", "counted", "--print-config"]
    config = yaml.safe_load(tokenbeam("tokenize", source, *flags))
    config["pipeline"]["transforms"].insert(1, {"type": "UpperCase"})
    assert "read 2 = written 2" in tokenbeam("run", write(tmp_path / "a.yaml", yaml.safe_dump(config)))
    assert "2 rows match their source" in tokenbeam("verify", "out", "--resample", 2)
    assert "a.prose, paragraph 2\nTWO" in tokenbeam("show", "out", "--row", 1)
    count = len(loaded(gpt2).encode_batch(["ONE\nLINE", "TWO"], eos=True).values)
    assert (tmp_path / "out/counted-00000.ids").read_bytes()[:8] == count.to_bytes(8, "little")


def test_beam_s_launcher_is_told_of_every_step():
    (provider,) = yaml.safe_load((ROOT / "transforms/providers.yaml").read_text())
    assert provider["transforms"] == {name: f"transforms.{name}" for name in step_types()}
    assert {*step_types(), "ConfigError", "DataError", "open_dataset"} == set(transforms.__all__)
