"""Every template in TRL's package, on every case, beside `transformers` and beside TRL's tagged twin."""

import itertools
import re

import pytest

from .cases import UNUSUAL, USUAL
from .conftest import STOCK, TEMPLATES
from .running import by_transformers, encode

CASES = USUAL | UNUSUAL
QUICK = ["qwen3", "llama3_1", "gptoss", "phi3", "glm4moe", "gemma4", "deepseek_r1_distill", "mistral", "lfm2_2_5_v2"]
EVERY = [name if name in QUICK else pytest.param(name, marks=pytest.mark.exhaustive) for name in STOCK]
ONLY_PARTS = re.compile("idefics|llava|smolvlm")

#: Where the template breaks its own rules, so that no header shows where a turn starts.
UNCERTAIN = {
    "assistant first": r"deepseekv3_v[2456]|deepseekv4.*",
    "empty question": "llava_next",
    "two rounds of calls": "deepseekv3",
}

#: What only we train, and what only a twin does.
OURS_ALONE = {
    "\n",  # a token of two line feeds straddles the end of the prefill
    " ",  # after the generation prompt
    "</think>",  # the generation prompt opens the reasoning, so the model must close it
    "OURS thought.\n</think>\n\n",  # the twin leaves out reasoning where the prompt has none
}
TWINS_ALONE = {
    "\n",  # after the marker that ends the turn
    "</s>",  # a second marker after that
    "\n</s>",
    "<think>",  # which the generation prompt prefills
    "<|channel>thought\n",
}


def expected_of(folder, name, record, masks):
    """None if the template cannot render the case."""
    source, messages = (TEMPLATES / f"{name}.jinja").read_text(), record["messages"]
    if ONLY_PARTS.match(name):
        messages = [it | {"content": [{"type": "text", "text": it["content"]}]} if isinstance(it["content"], str) else it for it in messages]
    try:
        return by_transformers(folder, record | {"messages": messages}, source, masks)
    except Exception:
        return None


@pytest.mark.parametrize("name", EVERY)
def test_ids_and_masks(every_marker, name):
    has_tags = "endgeneration" in (TEMPLATES / f"{name}.jinja").read_text()
    results = encode(every_marker, list(CASES.values()), template=TEMPLATES / f"{name}.jinja")
    for (case, record), result in zip(CASES.items(), results, strict=True):
        expected = expected_of(every_marker, name, record, has_tags)
        if result.problem:
            is_known = re.fullmatch(UNCERTAIN.get(case, ""), name) and "for certain" in result.problem
            assert expected is None or is_known or case == "several parts", (case, result.problem)
            continue
        trained = "\0".join(result.trained)
        assert "THEIRS" not in trained and trained.count("OURS") == result.text.count("OURS"), case
        asked = [it for it in record["messages"] if it["role"] == "user" and it["content"]]
        assert result.text.count("THEIRS") >= len(asked), case
        if case == "one part" and (expected is None or result.decode(expected["input_ids"]).count("OURS") != 2 or "'text'" in result.decode(expected["input_ids"])):
            as_strings = [it | {"content": it["content"][0]["text"]} for it in record["messages"]]
            expected = expected_of(every_marker, name, {"messages": as_strings}, has_tags)
        if expected is not None:
            assert result.ids == expected["input_ids"], case
            assert not has_tags or result.mask == expected["assistant_masks"], case


@pytest.mark.parametrize("name", EVERY)
def test_each_turn_ends_with_its_marker_and_lacks_the_header(every_marker, name):
    (result,) = encode(every_marker, [USUAL["several turns"]], template=TEMPLATES / f"{name}.jinja")
    assert len(result.trained) == 3
    for number, turn in enumerate(result.trained, 1):
        before, _, after = turn.partition(f"OURS answer {number}, 東京.")
        assert not re.search("(?i)assistant|model|chatbot|INST", before)
        is_open = name.startswith("glm") and number == 3  # it ends with the next role's marker
        assert re.fullmatch("" if is_open else r"(<[^<>]+>){1,2}\n?", after)


def runs_of(result, chosen):
    runs = itertools.groupby(zip(chosen, result.ids, strict=True), lambda it: it[0])
    return {result.decode([number for _, number in run]) for is_chosen, run in runs if is_chosen}


@pytest.mark.parametrize("name", EVERY)
def test_twins_differ_only_at_known_edges(every_marker, name):
    twin = TEMPLATES / f"{name}_training.jinja"
    records = list(CASES.values())
    ours = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja")
    theirs = encode(every_marker, records, template=twin) if twin.exists() else ours
    for case, record, our, their in zip(CASES, records, ours, theirs, strict=True):
        if twin.exists() and not their.problem and case != "one part":
            expected = expected_of(every_marker, twin.stem, record, masks=True)
            assert not expected or (their.ids, their.mask) == (expected["input_ids"], expected["assistant_masks"]), case
        if our.ids == their.ids:
            assert runs_of(our, [a > b for a, b in zip(our.mask, their.mask, strict=True)]) <= OURS_ALONE, case
            assert runs_of(our, [a < b for a, b in zip(our.mask, their.mask, strict=True)]) <= TWINS_ALONE, case
