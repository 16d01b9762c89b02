"""Character BPE, unigram and WordPiece from a tokenizer.json, on the compiled core."""

import itertools
import json
import pickle
import random

import pytest

from tests.support.corpora import prose, sentences, write
from tests.support.recipes import document_of, metaspace, replace, sequence, write_trained
from tests.support.vocabularies import (
    added,
    check,
    code_point_texts,
    hub_folder,
    library,
    loaded,
    mistral_as_json,
    random_texts,
    split,
)

TEXTS = [*random_texts(800), *sentences(30, seed=1), prose()[:20_000]]
HUB = {
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "bert": "google-bert/bert-base-uncased",
    "bert, cased": "google-bert/bert-base-cased",
}
PREPEND, TO_SYMBOLS = {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")
SPACES = {
    "llama 2": {"normalizer": sequence(PREPEND, TO_SYMBOLS), "pre_tokenizer": None},
    "gemma": {"normalizer": TO_SYMBOLS, "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String")},
    **{
        f"{scheme}, split={splits}": {"pre_tokenizer": metaspace(scheme, splits)}
        for scheme, splits in itertools.product(["always", "first", "never"], [False, True])
    },
    "t5": {"pre_tokenizer": sequence({"type": "WhitespaceSplit"}, metaspace())},
    "stripped": {
        "normalizer": sequence(
            {"type": "Strip", "strip_left": True, "strip_right": True},
            replace(" {2,}", "▁", "Regex"),
            replace("'s", '"'),
        )
    },
}
ADDED = [
    added("<|endoftext|>", special=True, lstrip=True),
    added("\n\n"),
    added("Hello", single_word=True, normalized=True),
    added("123", lstrip=True, rstrip=True),
    added("É!", normalized=True),
]
# Letters and marks that grapheme clusters are made of, with some that T5's table replaces.
CLUSTERS = "aªÅ｡ｶﾞ\u0301\u0308\u200d\r\n\u0600\u093c\u094d\u0915\u1100\u1161\u11a8가\u0e33\ufe0f©😀 \u00a0\0"


def real(name):
    return hub_folder(HUB[name]) / "tokenizer.json"


@pytest.fixture(scope="module")
def mistral_json(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mistral") / "tokenizer.json", json.dumps(mistral_as_json()))


@pytest.mark.parametrize("name", HUB)
def test_a_real_vocabulary(name):
    rng = random.Random(0)
    texts = [*TEXTS, *("".join(rng.choices(CLUSTERS, k=6)) for _ in range(5000)), "=" * 50_000, "[MASK] <extra_id_3>"]
    for special_tokens in ("text", "match"):
        check(real(name), texts, special_tokens=special_tokens)


def test_mistral_s_vocabulary(mistral_json):
    for special_tokens in ("text", "match"):
        check(mistral_json, TEXTS, special_tokens=special_tokens)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["t5", "bert", "bert, cased"])
def test_a_real_vocabulary_on_every_code_point(name):
    check(real(name), code_point_texts("a_ _\u0301 ª_ "))


@pytest.mark.exhaustive
def test_mistral_s_vocabulary_on_every_code_point(mistral_json):
    check(mistral_json, code_point_texts("a_ "))


@pytest.mark.parametrize("recipe", ["byte-level", "bert", "bert, cased"])
def test_the_library_s_own_recipes(tmp_path, recipe):
    check(write_trained(tmp_path, recipe), TEXTS)


@pytest.mark.parametrize("spaces", SPACES)
@pytest.mark.parametrize("recipe", ["byte fallback", "unigram"])
def test_each_way_to_treat_spaces(tmp_path, recipe, spaces):
    texts = [*random_texts(250, seed=recipe + spaces), *sentences(30, seed=1), prose()[:5000]]
    check(write_trained(tmp_path / "plain", recipe, **SPACES[spaces]), texts)
    path = write_trained(tmp_path / "added", recipe, more_tokens=ADDED, **SPACES[spaces])
    for special_tokens in ("text", "match"):
        check(path, texts, special_tokens=special_tokens)


def test_unigram_with_byte_fallback(tmp_path):
    vocabulary = document_of("unigram")["model"]["vocab"] + [[f"<0x{byte:02X}>", 0.0] for byte in range(256)]
    path = write_trained(tmp_path, "unigram", {"vocab": vocabulary, "byte_fallback": True})
    check(path, [*TEXTS, *code_point_texts("_", 20_000), "<0x41>", "<unk>"])


def test_unigram_breaks_ties_as_the_library_does(tmp_path):
    rng = random.Random(0)
    pieces = ["".join(letters) for size in (1, 2, 3) for letters in itertools.product("ab▁", repeat=size)]
    vocabulary = [["<unk>", 0.0], *([piece, -len(piece) * 1.1 + rng.choice([0, 2e-16, 4e-16])] for piece in pieces)]
    path = write_trained(tmp_path, "unigram", {"vocab": vocabulary}, added_tokens=[])
    check(path, ["".join(rng.choices("aabb c", k=30)) for _ in range(2000)])


@pytest.mark.parametrize("more_tokens", [[], ADDED], ids=["plain", "added"])
@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)), ids=str)
def test_each_option_of_bert_s_normalizer(tmp_path, flags, more_tokens):
    options = dict(zip(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], flags, strict=True))
    normalizer = {"type": "BertNormalizer", **options}
    path = write_trained(tmp_path, "bert, cased", {"max_input_chars_per_word": 12}, more_tokens, normalizer=normalizer)
    check(path, random_texts(250, seed=str(flags)), special_tokens="match")


@pytest.mark.parametrize("character", ["a", "7", " "])
@pytest.mark.parametrize("name", ["t5", "bert", "mistral"])
def test_one_huge_word(name, character, mistral_json):
    """Quadratic time would never finish this."""
    path = real(name) if name in HUB else mistral_json
    short, long = loaded(path).encode_batch([character * 16_000, character * 1_600_000]).to_pylist()
    assert len(set(long)) <= len(set(short)) + 2
    check(path, [character * 16_000])


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_pieces_decoding_and_pickling(name):
    theirs, tokenizer = library(real(name)).tokenizer, pickle.loads(pickle.dumps(loaded(real(name))))
    expected = theirs.encode("Unaffable, café!", add_special_tokens=False)
    assert tokenizer.pieces("Unaffable, café!") == expected.tokens
    assert tokenizer.decode(expected.ids) == theirs.decode(expected.ids)


def test_an_old_file_that_names_no_types(tmp_path):
    document = document_of("bert")
    del document["model"]["type"]
    check(write(tmp_path / "tokenizer.json", json.dumps(document)), TEXTS)
