"""Split patterns that become automata when they are loaded."""

import json
import random
import tracemalloc

import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from tests.support.corpora import prose, write
from tests.support.split_patterns import BEHAVIOURS, FAMILIES, random_steps
from tests.support.vocabularies import (
    assert_same,
    byte_level,
    check,
    code_point_texts,
    loaded,
    mistral_file,
    pairs_in,
    random_texts,
    split,
    write_tokenizer,
)
from transforms import ConfigError
from transforms.tokenization import load_tokenizer
from transforms.tokenization.automaton import Stage, compile_phase
from transforms.tokenization.pattern_syntax import parse
from transforms.tokenization.vocabulary import NotCompiled

TEXTS = [*random_texts(250, longest=25), *random_texts(6, longest=200)]
TEKKEN = mistral_file("tekken_240911.json")
TOKENS = pairs_in(TEXTS)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_model_s_pre_tokenizer(tmp_path, name):
    texts = [*random_texts(2000), prose()[:30_000]]
    check(write_tokenizer(tmp_path, *FAMILIES[name], tokens=pairs_in(texts)), texts)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["deepseek", "falcon", "kimi"])
def test_a_model_s_pre_tokenizer_on_every_code_point(tmp_path, name):
    check(write_tokenizer(tmp_path, *FAMILIES[name]), code_point_texts("a_1_!_Aa"))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behaviour", BEHAVIOURS)
@pytest.mark.parametrize("pattern", [r"\s|[!.]+", r"\d{1,2}"])
def test_each_behaviour(tmp_path, pattern, behaviour, invert):
    check(write_tokenizer(tmp_path, split(pattern, behaviour, invert), byte_level(False), tokens=TOKENS), TEXTS)


@pytest.mark.parametrize("pattern", [r"\w+", r"[\w]+", r"[^\w]+", r"[\W]+", r"[\s\d]+", r"[^\S]+"])
def test_shorthands_on_latin_1_where_the_reference_has_a_table_of_its_own(tmp_path, pattern):
    texts = [f"a{chr(code)}a !{chr(code)}! 1{chr(code)}1" for code in range(1, 256)]
    check(write_tokenizer(tmp_path, split(pattern), byte_level(False), tokens=pairs_in(texts)), texts)


def test_byte_level_alone_does_not_split(tmp_path):
    check(write_tokenizer(tmp_path, byte_level(False), tokens=TOKENS), TEXTS)


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 80), marks=pytest.mark.exhaustive)], ids=["some", "many"]
)
def test_generated_patterns(tmp_path, seeds):
    engines = []
    for seed in seeds:
        path = write_tokenizer(tmp_path / str(seed), *random_steps(random.Random(seed)), tokens=TOKENS)
        try:
            check(path, TEXTS, loaded(path).engine)
        except BaseException as error:
            if "retry-limit-in-match" not in str(error):  # the reference gives up on some nested repeats
                raise
        else:
            engines.append(loaded(path).engine)
    assert engines.count("compiled") > 0.7 * len(seeds)


@pytest.mark.parametrize(
    "pattern",
    [
        "[ab]{40}a",  # the backward automaton would have 2^40 states
        "(?:(?:(?:a{1,99}){1,99}){1,99}){1,99}",
        "|".join(f"{chr(0x4E00 + n)}a" for n in range(400)),
        "|".join(f"w{n}" for n in range(3000)),
    ],
    ids=["states", "nodes", "classes", "length"],
)
def test_a_pattern_whose_automaton_would_be_huge_falls_back(tmp_path, pattern):
    tracemalloc.start()
    with pytest.raises(NotCompiled, match=r"too large|over 2,000 characters"):
        compile_phase([Stage(parse(pattern, "tokenizers"))])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6
    check(write_tokenizer(tmp_path, split(pattern), byte_level(False), tokens=TOKENS), ["w12 ab" * 50], "library")


def test_a_pattern_that_makes_a_regex_engine_start_over_at_each_letter(tmp_path):
    """Quadratic time would never finish this."""
    path = write_tokenizer(tmp_path, split("a+b|a"), byte_level(False), tokens=TOKENS)
    assert len(loaded(path).encode_batch(["a" * 5_000_000]).values) == 5_000_000


def check_tekken(path, texts):
    library = Tekkenizer.from_file(path)
    assert loaded(path).engine == "compiled"
    expected = [library.encode(text, bos=True, eos=True) for text in texts]
    assert_same(texts, loaded(path).encode_batch(texts, bos=True, eos=True), expected)
    assert loaded(path).vocab_size == library.n_words
    assert loaded(path).encode("[INST]", special_tokens="match") == [library.get_special_token("[INST]")]


def test_tekken_equals_mistral_common():
    check_tekken(TEKKEN, [*random_texts(2000), prose()[:100_000]])


@pytest.mark.exhaustive
def test_tekken_on_every_code_point():
    check_tekken(TEKKEN, code_point_texts("a_1_!_Aa"))


def test_a_folder_with_a_tekken_file_that_lists_its_special_tokens(tmp_path):
    document = json.loads(TEKKEN.read_text())
    names = ["<unk>", "<s>", "</s>", "<new>", "[INST]"]
    document["special_tokens"] = [{"rank": n, "token_str": name, "is_control": True} for n, name in enumerate(names)]
    document["config"] |= {"default_vocab_size": 3000, "default_num_special_tokens": 10}
    del document["vocab"][4000:]
    check_tekken(write(tmp_path / "tekken.json", json.dumps(document)), TEXTS)
    assert load_tokenizer(tmp_path).encode("<new>", special_tokens="match") == [3]

    del document["vocab"][500]
    with pytest.raises(ConfigError, match="sizes and ranks"):
        load_tokenizer(write(tmp_path / "tekken.json", json.dumps(document)))
