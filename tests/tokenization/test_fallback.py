"""What the core does not cover runs on the `tokenizers` library. Only a broken or random file is refused."""

import json
import random

import pytest

from tests.support.corpora import sentences, write
from tests.support.recipes import document_of, metaspace, replace, sequence, write_trained
from tests.support.vocabularies import (
    Library,
    added,
    assert_same,
    byte_level,
    check,
    loaded,
    random_texts,
    split,
)
from transforms import ConfigError, DataError
from transforms.tokenization import load_tokenizer

TEXTS = [*random_texts(200), *sentences(20, seed=1)]


def around_byte_level(*steps):
    return {"pre_tokenizer": sequence(*steps, byte_level())}


@pytest.mark.parametrize(
    ("recipe", "changes", "reason"),
    [
        ("clip", {}, "end_of_word_suffix"),
        ("whitespace", {}, "without byte_fallback"),
        ("word level", {}, "a WordLevel model"),
        ("character BPE", {}, "end_of_word_suffix"),
        ("byte-level, lower case", {}, "the normalizer Lowercase"),
        ("SentencePiece BPE", {}, "without byte_fallback"),
        ("SentencePiece unigram", {}, "the normalizer Nmt"),
        ("byte-level", {"normalizer": {"type": "NFKC"}}, "the normalizer NFKC"),
        ("byte-level", around_byte_level({"type": "Whitespace"}), "the pre-tokenizer Whitespace"),
        ("byte-level", around_byte_level(split(r"\bs")), r'a pattern with "\b"'),
        ("byte-level", around_byte_level(split(r"(?<=a)s")), "a pattern with"),
        ("byte-level", around_byte_level(split(r"\p{Ogham}")), "Ogham"),
        ("byte-level", around_byte_level(split("a*")), "can match nothing"),
        ("byte-level", {"model": {"dropout": 1.0}}, "dropout"),
        ("byte fallback", {"model": {"ignore_merges": True}}, "ignore_merges"),
        ("unigram", {"normalizer": replace("a+", "b", "Regex")}, 'replaces "a+"'),
        ("unigram", {"pre_tokenizer": metaspace() | {"replacement": "_"}}, "the pre-tokenizer Metaspace"),
        ("bert", {"pre_tokenizer": {"type": "Whitespace"}}, "WordPiece with the pre-tokenizer Whitespace"),
    ],
)
def test_it_gives_the_library_s_ids_and_says_why_it_is_slow(tmp_path, recipe, changes, reason):
    path = write_trained(tmp_path, recipe, **changes)
    for special_tokens in ("text", "match"):
        check(path, TEXTS, "library", special_tokens)
    assert reason in loaded(path)._engine.why_slow


def test_nulls_markers_and_many_portions(tmp_path):
    tokenizer = load_tokenizer(write_trained(tmp_path, "word level"))
    (the,) = tokenizer.encode("the")
    found = tokenizer.encode_batch([None, "", "the " * 100_000, "the"] * 2, bos=True, eos=True)
    assert found.to_pylist() == [None, [1, 2], [1, *[the] * 100_000, 2], [1, the, 2]] * 2
    assert (tokenizer.pieces("the qqq"), tokenizer.decode([the])) == (["the", "<unk>"], "the")


def test_a_text_that_the_library_cannot_encode(tmp_path):
    tokenizer = load_tokenizer(write_trained(tmp_path, "word level", {"unk_token": "absent"}))
    with pytest.raises(DataError, match=r"cannot encode the text at index 2: .*Missing"):
        tokenizer.encode_batch(["the " * 100_000, "the", "qqq"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"dropout": 0.1}}, "dropout, which gives other ids each time"),
        ({"normalizer": {"type": "Shout"}}, 'the part "normalizer" is broken'),
        (around_byte_level(split("(a")), 'the part "pre_tokenizer" is broken'),
        ({"model": {"type": "Other"}}, 'the part "model" is broken'),
        ({"model": {"merges": [["a", "absent"]]}}, 'merge 1: "absent" is not in the vocabulary'),
        ({"model": {"continuing_subword_prefix": "#"}}, "lacks the continuing_subword_prefix"),
        ({"more_tokens": [{"content": 3}]}, 'the part "added_tokens" is broken'),
    ],
)
def test_a_random_or_broken_file_is_refused_and_the_part_is_named(tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(write_trained(tmp_path, "byte-level", **changes))


def library_ids(path, texts):
    try:
        return Library(path).encode(texts)  # the file changes, so no cache
    except BaseException as error:
        assert type(error).__name__ in ("Exception", "PanicException")
        return None


@pytest.mark.parametrize("recipe", ["byte-level", "byte fallback", "unigram", "bert"])
def test_a_changed_file_that_the_library_takes_gives_its_ids(tmp_path, recipe):
    rng, texts, taken = random.Random(0), TEXTS[:30], 0
    for _ in range(120):
        document = parent = document_of(recipe)
        document["added_tokens"].append(added("Hello"))
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not parent[key] or not isinstance(parent[key], dict | list) or rng.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, -1, 0, 3, 5000, "", "x", "▁", [], {}, True, False, 1.5])
        if rng.random() < 0.2:
            del parent[key]
        if key == "continuing_subword_prefix" and recipe != "bert":
            continue  # the library may abort
        path = write(tmp_path / "tokenizer.json", json.dumps(document))
        if (expected := library_ids(path, texts)) is not None:
            assert_same(texts, load_tokenizer(path).encode_batch(texts), expected)
            taken += 1
    assert taken > 15
