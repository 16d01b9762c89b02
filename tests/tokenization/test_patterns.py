import base64
import random
import unicodedata

import pytest
import tiktoken

from tests.support.corpora import write
from tests.support.vocabularies import (
    added,
    all_pairs,
    assert_same,
    byte_level,
    check,
    code_point_texts,
    loaded,
    pairs_in,
    portable,
    random_texts,
    reference,
    split,
    write_tokenizer,
)
from transforms import ConfigError
from transforms.tokenization import load_tokenizer
from transforms.tokenization.pre_tokenizers import REGEXES, TIKTOKEN_CL100K, Pattern

COMPILED = {
    "gpt2": [byte_level()],
    "smollm": [{"type": "Digits", "individual_digits": True}, byte_level()],
    **{
        pattern.name.lower(): [split(REGEXES[pattern]), byte_level(False)]
        for pattern in (Pattern.LLAMA3, Pattern.QWEN, Pattern.O200K)
    },
}
BYTES = all_pairs()[:256]
# Tells apart letters, numbers, spaces and symbols, and upper, lower and no case.
SWEEP = "a_1_!_Aa"


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_pattern_on_awkward_text(tmp_path, name):
    texts = random_texts(4000)
    check(write_tokenizer(tmp_path, *COMPILED[name], tokens=pairs_in(texts)), texts)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_pattern_on_runs_that_cross_blocks_and_stretches(tmp_path, name):
    rng, units = random.Random(0), [*"\n\r 1٣!/'aA。я中😀", "\n ", "。я", "'s"]
    runs = (rng.choice(units) * rng.choice([1, 1, 1, 2, 3, 5, 70, 300]) for _ in range(3000))
    texts = ["".join(runs)]
    for edge in (64, 256, 4096):
        for _ in range(100):
            texts.append(("ab " * 1400)[: edge - rng.randrange(8)] + "".join(rng.choices(units, k=rng.randrange(8))))
    check(write_tokenizer(tmp_path, *COMPILED[name], tokens=pairs_in(texts)), texts)


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.exhaustive
def test_compiled_pattern_on_every_code_point(tmp_path, name):
    check(write_tokenizer(tmp_path, *COMPILED[name]), code_point_texts(SWEEP))


@pytest.mark.exhaustive
def test_nfc_on_every_code_point(tmp_path):
    path = write_tokenizer(tmp_path, tokens=BYTES, normalizer={"type": "NFC"})
    # Marks of a high and a low class on either side show whether it reorders and whether it blocks.
    texts = code_point_texts("a\u0301_\u0323") + code_point_texts("_", 200_000) + random_texts(3000)
    assert_same(texts, loaded(path).encode_batch(texts), reference(path)(texts))


def test_nfc_composes_all_that_decomposes(tmp_path):
    texts = [unicodedata.normalize("NFD", text) for text in code_point_texts("_", 200_000)]
    check(write_tokenizer(tmp_path, tokens=BYTES, normalizer={"type": "NFC"}), texts)


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_added_tokens_with_their_flags(tmp_path, add_prefix_space):
    tokens = [
        added("<|endoftext|>", special=True),
        added("<mask>", special=True, lstrip=True, normalized=True),
        added("</s>", rstrip=True),
        added("end"),
        added("Hello", single_word=True),
        added("e\u0301", normalized=True),
        added("123", lstrip=True, rstrip=True),
        added("12"),
    ]
    texts, parts = random_texts(2000), {"added_tokens": tokens, "normalizer": {"type": "NFC"}}
    path = write_tokenizer(tmp_path, byte_level(True, add_prefix_space), tokens=pairs_in(texts), **parts)
    for special_tokens in ("text", "match"):
        check(path, texts, special_tokens=special_tokens)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_a_token_that_merging_cannot_reach(tmp_path, ignore_merges):
    path = write_tokenizer(tmp_path, tokens=[*BYTES, b"ab", b"abc"], model={"ignore_merges": ignore_merges})
    check(path, ["abc", "abc abc", "abcd"])
    assert loaded(path).encode("abc") == ([257] if ignore_merges else [256, 99])


@pytest.mark.parametrize("unknown", [None, "?"])
def test_a_byte_without_a_token(tmp_path, unknown):
    tokens = [token for token in [*BYTES, b"ac"] if token != b"b"]
    check(write_tokenizer(tmp_path, tokens=tokens, model={"unk_token": unknown}), ["abc", "b", "bb a", "b" * 300])


def test_id_width_follows_the_highest_id_with_added_tokens(tmp_path):
    tokens = all_pairs()[:65536]
    assert str(loaded(write_tokenizer(tmp_path / "a", tokens=tokens)).encode_batch(["a"]).type.value_type) == "uint16"
    wider = loaded(write_tokenizer(tmp_path / "b", tokens=tokens, added_tokens=[added("<end>")]))
    assert wider.encode("<end>") == [65536]


def test_stored_truncation_padding_and_post_processor_are_ignored(tmp_path):
    parts = {"truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 9}}, "post_processor": {"type": "X"}}
    assert loaded(write_tokenizer(tmp_path, tokens=BYTES, **parts)).encode("abc") == [97, 98, 99]


LONGER = [b" the", b"llo", b"Hello", b"aaa", b"aaaa", b"   ", b"====", b"unreachable"]


def rank_file(folder, tokens=BYTES):
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(tokens))
    return write(folder / "tokenizer.model", b"".join(lines))


@pytest.mark.parametrize(
    ("pattern", "regex"),
    [
        ("gpt2", REGEXES[Pattern.GPT2]),
        ("llama3", REGEXES[Pattern.LLAMA3]),
        ("cl100k", TIKTOKEN_CL100K),
        ("o200k_base", REGEXES[Pattern.O200K]),
        (r"\w+|\s+$|\p{S}",) * 2,
        (r"\p{L}++|\d{1,2}+|(?i:'S)|\s+(?!\S)",) * 2,
        (r"(?<=a)\w+|\s|\w",) * 2,  # no automaton looks behind, so this one runs on `regex`
    ],
)
def test_rank_files_equal_tiktoken(tmp_path, pattern, regex):
    texts = [*random_texts(3000), "unreachable", *(code_point_texts(SWEEP) if pattern == "cl100k" else ())]
    ranks = {token: rank for rank, token in enumerate([*pairs_in(texts), *LONGER])}
    encoding = tiktoken.Encoding("test", pat_str=regex, mergeable_ranks=ranks, special_tokens={})
    expected = [encoding.encode_to_numpy(text) for text in texts]
    tokenizer = load_tokenizer(rank_file(tmp_path, ranks), pattern=pattern)
    assert_same(texts, tokenizer.encode_batch(texts), expected)
    assert_same(texts, portable(tokenizer).encode_batch(texts), expected)


@pytest.mark.parametrize("pattern", [r"\bs", r"\<\w+", r"\w+\>", r"(?<=a)[[a]-s]+", r"(?<=a)[[:alpha:]]"])
def test_a_pattern_on_which_regex_engines_differ_is_refused(tmp_path, pattern):
    with pytest.raises(ConfigError, match="cannot be reproduced exactly"):
        load_tokenizer(rank_file(tmp_path), pattern=pattern)


@pytest.mark.parametrize(("pattern", "message"), [(None, "needs pattern="), ("lama3", 'Did you mean "llama3"')])
def test_a_rank_file_needs_a_pattern(tmp_path, pattern, message):
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(rank_file(tmp_path), pattern=pattern)
