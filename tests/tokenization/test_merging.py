"""Made-up vocabularies whose rules fight over the parts of characters, in any order of rank."""

import random

import pytest

from tests.support.vocabularies import assert_same, byte_level, check, reference, write_tokenizer
from transforms import ConfigError
from transforms.tokenization import load_tokenizer

BYTES = [bytes([byte]) for byte in range(256)]
# They share first, middle and last bytes.
CHARACTERS = " aéĩяюあぃア中丁😀"


def contested_rules(rng, texts):
    """Makes merges of neighbours in the texts, as training would, and then moves some out of order."""
    words, rules = [[bytes([byte]) for byte in text.encode()] for text in texts], []
    for _ in range(rng.choice([15, 40, 120])):
        word = rng.choice([word for word in words if len(word) > 1])
        at = rng.randrange(len(word) - 1)
        rules.append((word[at], word[at + 1]))
        word[at : at + 2] = [word[at] + word[at + 1]]
    for character in CHARACTERS:
        parts = [bytes([byte]) for byte in character.encode()]
        while len(parts) > 1:
            at = rng.randrange(len(parts) - 1)
            rules.insert(rng.randrange(len(rules) // rng.choice([1, 8]) + 1), (parts[at], parts[at + 1]))
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
    for _ in range(20):
        rules.insert(rng.randrange(len(rules)), tuple(character.encode() for character in rng.choices(CHARACTERS, k=2)))
    return list(dict.fromkeys(rules))


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rule_for_a_whole_character_waits_until_the_character_is_made(tmp_path, mirrored):
    """By then "b" has gone to "a". Starting from the whole character would give it to "é"."""
    text, rules = "abé", [(b"b", "é".encode()), (b"a", b"b")]
    if mirrored:
        text, rules = text[::-1], [rule[::-1] for rule in rules]
    rules.append((b"\xc3", b"\xa9"))
    tokens = [*BYTES, *(left + right for left, right in rules)]
    path = write_tokenizer(tmp_path, byte_level(use_regex=False), tokens=tokens, merges=rules)
    assert load_tokenizer(path).encode(text) == reference(path)([text])[0] == ([258, 257] if mirrored else [257, 258])


@pytest.mark.parametrize("seed", range(40))
def test_a_neighbour_may_take_part_of_a_character(tmp_path, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices(CHARACTERS, k=rng.choice([2, 3, 5, 12, 40, 300]))) for _ in range(300)]
    rules = contested_rules(rng, [text[:3] for text in texts if len(text) > 2][:30])
    tokens = list(dict.fromkeys([*BYTES, *(left + right for left, right in rules)]))
    path = write_tokenizer(tmp_path, byte_level(use_regex=False), tokens=tokens, merges=rules)
    assert_same(texts, load_tokenizer(path).encode_batch(texts), reference(path)(texts))


@pytest.mark.parametrize("seed", range(30))
def test_a_vocabulary_that_lists_every_way_to_make_each_token(tmp_path, seed):
    """Most of those rules never apply, and some tokens are never reached. Some are too long to tell."""
    rng = random.Random(seed)
    made = [b"a", b"b", b"c"]
    while len(made) < 120:
        made = list(dict.fromkeys([*made, (rng.choice(made) + rng.choice(made[:8]))[:12]]))
    made = list(dict.fromkeys([*made, *(b"a" * 2**n for n in range(10)), b"a" * 384, b"abcabcabcabcabcab"]))
    tokens, known = list(dict.fromkeys([*BYTES, *made])), set(made)
    rules = [
        (token[:cut], token[cut:])
        for token in made
        for cut in range(1, len(token))
        if {token[:cut], token[cut:]} <= known
    ]
    if seed % 3 == 0:
        rng.shuffle(rules)
    model = {"ignore_merges": seed % 2 == 0}
    path = write_tokenizer(tmp_path, byte_level(), tokens=tokens, merges=rules * 2, model=model)
    texts = [b"".join(rng.choices(made, k=rng.choice([1, 2, 5]))).decode() for _ in range(300)] + [
        *map(bytes.decode, made)
    ]
    assert_same(texts, load_tokenizer(path).encode_batch(texts), reference(path)(texts))


def test_rules_in_a_regular_grid_can_be_indexed(tmp_path):
    """These crowd into a third of the buckets at first."""
    rules = [(left, right) for left in BYTES[97:117] for right in BYTES[97:123]]
    path = write_tokenizer(tmp_path, tokens=[*BYTES, *(left + right for left, right in rules)], merges=rules)
    check(path, ["the quick brown fox jumps over the lazy dog"])


def with_merges(folder, text):
    path = write_tokenizer(folder, tokens=[*BYTES, b"ab", b"abc", b'a"'], merges=[])
    path.write_text(path.read_text().replace('"merges": []', text))
    return path


@pytest.mark.parametrize(
    "text",
    [
        '"merges": ["a b", "ab c", "a \\""]',
        '"merges" :\n[ [ "a" , "\\u0062" ] ,\r\n["ab","c"],["a","\\""]\t]',
        '"merges": ["a \\""], "merges": ["a b", "ab c", "a \\""]',
        '"other": {"merges": []}, "m\\u0065rges": ["a b", "ab c", "a \\""]',
    ],
)
def test_merges_are_found_however_the_json_is_laid_out(tmp_path, text):
    tokenizer = load_tokenizer(with_merges(tmp_path, text))
    assert (tokenizer.engine, tokenizer.encode("abc")) == ("compiled", [257])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"merges": ["a b", "a x y"]', "merge 2: expected two tokens"),
        ('"merges": [["a", "b"], ["a"]]', "merge 2: expected two tokens"),
        ('"merges": [["a", "b", "c"]]', "merge 1: expected two tokens"),
        ('"merges": ["a b", "b c"]', 'merge 2: "bc" is not in the vocabulary'),
        ('"merges": [["a", "b"], ["zz", "c"]]', 'merge 2: "zz" is not in the vocabulary'),
        ('"merges": ["a b",]', "not valid JSON"),
    ],
)
def test_a_bad_merge_in_json_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(with_merges(tmp_path, text))


def test_ids_that_outgrow_the_room_that_was_made_for_them(tmp_path):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path, tokens=[*BYTES, b"aa"], merges=[(b"a", b"a")]))
    texts = ["aa" * 100_000, "bc" * 200_000, "", "aa"]
    batches = [tokenizer.encode_batch([text]) for text in texts]
    assert [batch[0].as_py() for batch in batches] == [[256] * 100_000, [98, 99] * 200_000, [], [256]]
