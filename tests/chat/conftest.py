import importlib.util
import json
import pathlib
import re

import pytest
import tokenizers

from tests.support.vocabularies import hub_folder

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = pathlib.Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
STOCK = sorted(path.stem for path in TEMPLATES.glob("*.jinja") if not path.stem.endswith("_training"))


@pytest.fixture(scope="session")
def smol():
    return hub_folder(SMOL)


@pytest.fixture(scope="session")
def every_marker(tmp_path_factory):
    """SmolLM2's vocabulary, with the markers of all stock templates. As in real ones, some are not special."""
    folder = tmp_path_factory.mktemp("every-marker")
    sources = "".join(path.read_text() for path in TEMPLATES.glob("*.jinja"))
    markers = sorted(set(re.findall(r"</?[|｜][\w▁]+[|｜]?>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</?s>", sources)))
    tokenizer = tokenizers.Tokenizer.from_file(f"{hub_folder(SMOL)}/tokenizer.json")
    plain = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<｜User｜>"]
    tokenizer.add_special_tokens(
        [marker for marker in [*markers, "<s>", "</s>", "</assistant>"] if marker not in plain]
    )
    tokenizer.add_tokens([tokenizers.AddedToken(marker, normalized=False) for marker in plain])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    return folder
