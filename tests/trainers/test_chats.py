"""Real trainers read chats with the settings that the summary prints, and get what one would prepare by hand."""

import json
import os
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.corpora import write
from tests.support.vocabularies import hub_folder
from tests.trainers.chats import CHATS, MODEL

pytestmark = pytest.mark.trainers

HERE = Path(__file__).parent
PYTHON_WITH_TORCH = HERE.parents[1] / ".tools/trainers/bin/python"


@pytest.fixture
def tokenize(tmp_path, cli):
    source = write(tmp_path / "chats.jsonl", "".join(json.dumps({"messages": it}) + "\n" for it in CHATS))

    def call(*flags, tokenizer=MODEL):
        return cli("tokenize", source, "--chat", "--tokenizer", tokenizer, *flags, "--output", tmp_path / "out")

    return call


def result_of(script, folder, arguments=(), stdin=""):
    command = [PYTHON_WITH_TORCH, HERE / script, *arguments]
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}
    done = subprocess.run(command, input=stdin, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def trl_step(summary, folder, *arguments):
    code = "\n".join(line for line in summary.partition("\nTRL:\n")[2].splitlines() if line.startswith("  "))
    return result_of("trl_step.py", folder, arguments, stdin=textwrap.dedent(code))


def test_trl_s_loss_is_that_of_each_packed_chat_alone(tokenize, tmp_path):
    result = trl_step(tokenize("--pack", "128"), tmp_path)
    assert result["trainer"] == pytest.approx(result["by_hand"], rel=1e-4)
    assert (result["rows"], result["has_learned"]) == (2, True)


def test_trl_takes_whole_chats_and_makes_a_base_model_stop_at_the_end_of_its_turn(tokenize, tmp_path):
    base = shutil.copytree(hub_folder(MODEL), tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": "<|endoftext|>"}))
    result = trl_step(tokenize(tokenizer=base), tmp_path, base)
    assert result["trainer"] == pytest.approx(result["by_hand"], rel=1e-4)
    assert (result["rows"], result["has_learned"], result["eos"]) == (5, True, "<|im_end|>")


def test_olmo_core_packs_whole_chats_with_their_masks(tokenize, tmp_path):
    (line,) = (it for it in tokenize("--format", "olmo").splitlines() if it.startswith("OLMo-core"))
    result = result_of("olmo_instances.py", tmp_path, shlex.split(line.partition(": ")[2]))
    assert result["trainer"] == result["by_hand"]
