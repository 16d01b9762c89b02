"""Real trainers read chats with the settings that the summary prints, and get what one would prepare by hand."""

import json
import os
import shlex
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.support.corpora import write
from tests.trainers.chats import CHATS, MODEL

pytestmark = pytest.mark.trainers

HERE = Path(__file__).parent
PYTHON_WITH_TORCH = HERE.parents[1] / ".tools/trainers/bin/python"


@pytest.fixture
def tokenize(tmp_path, cli):
    source = write(tmp_path / "chats.jsonl", "".join(json.dumps({"messages": it}) + "\n" for it in CHATS))
    return lambda *flags: cli("tokenize", source, "--chat", "--tokenizer", MODEL, *flags, "--output", tmp_path / "out")


def result_of(script, folder, arguments=(), stdin=""):
    command = [PYTHON_WITH_TORCH, HERE / script, *arguments]
    environment = os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}
    done = subprocess.run(command, input=stdin, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("pack", "rows"), [([], 5), (["--pack", "128"], 2)], ids=["whole", "packed"])
def test_trl_s_loss_is_that_of_each_chat_alone(tokenize, tmp_path, pack, rows):
    printed = tokenize(*pack, "--format", "trl").partition("\nTRL:\n")[2]
    code = "\n".join(line for line in printed.splitlines() if line.startswith("  "))
    result = result_of("trl_step.py", tmp_path, stdin=textwrap.dedent(code))
    assert result["trainer"] == pytest.approx(result["by_hand"], rel=1e-4)
    assert (result["rows"], result["has_learned"]) == (rows, True)


def test_olmo_core_packs_whole_chats_with_their_masks(tokenize, tmp_path):
    (line,) = (it for it in tokenize("--format", "olmo").splitlines() if it.startswith("OLMo-core"))
    result = result_of("olmo_instances.py", tmp_path, shlex.split(line.partition(": ")[2]))
    assert result["trainer"] == result["by_hand"]
