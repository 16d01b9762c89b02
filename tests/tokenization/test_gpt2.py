import concurrent.futures
import functools
import json
import random
import string
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given

from tests.support.vocabularies import (
    TEXTS,
    added,
    assert_same,
    byte_level,
    check,
    hub_folder,
    loaded,
    pairs_in,
    portable,
    random_texts,
    reference,
    write_tokenizer,
)
from tests.tokenization import twin
from transforms.tokenization import load_tokenizer


@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.json"])
@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("", []),
        ("Hello world", [15496, 995]),
        ("a  b", [64, 220, 275]),
        ("a\n\nb", [64, 198, 198, 65]),
        ("a\n\n", [64, 628]),
        ("don't", [9099, 470]),
        ("DON'T", [41173, 6, 51]),
        ("\u00e9", [2634]),
        ("e\u0301", [68, 136, 223]),
        ("\U0001f600", [47249, 222]),
        ("\0", [188]),
        ("a\u00a0b", [64, 1849, 65]),
        ("####", [4242]),
        (" gazed", [50255]),
        ("<|endoftext|>", [27, 91, 437, 1659, 5239, 91, 29]),
    ],
)
def test_known_ids(gpt2, file, text, ids):
    assert loaded(gpt2 / file).encode(text) == ids


def test_roberta_by_hub_name():
    assert load_tokenizer("FacebookAI/roberta-base@main").encode("Hello world", bos=True, eos=True) == [
        0,
        31414,
        232,
        2,
    ]


@functools.cache
def twin_tables(folder):
    merges = (folder / "merges.txt").read_text().splitlines()[1:]
    return json.loads((folder / "vocab.json").read_text()), {
        tuple(merge.split(" ")): n for n, merge in enumerate(merges)
    }


@given(text=TEXTS)
def test_vector_portable_twin_and_reference_agree(gpt2, text):
    expected = reference(gpt2 / "tokenizer.json")([text])[0]
    assert loaded(gpt2).encode(text) == expected
    assert portable(loaded(gpt2)).encode(text) == expected
    assert twin.encode(text, *twin_tables(gpt2)) == expected
    assert loaded(gpt2).decode(expected) == text


@pytest.mark.parametrize("special_tokens", ["text", "match"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/roberta-base", "openai/whisper-tiny"])
def test_real_vocabularies_equal_the_reference(name, special_tokens):
    path, texts = hub_folder(name) / "tokenizer.json", random_texts(1500)
    found = loaded(path).encode_batch(texts, special_tokens=special_tokens)
    assert_same(texts, found, reference(path, special_tokens == "match")(texts))


@pytest.mark.parametrize(
    ("steps", "parts"),
    [
        ([{"type": "Digits", "individual_digits": True}, byte_level()], {}),
        ([], {"normalizer": {"type": "NFC"}, "added_tokens": [added(" " * n, normalized=True) for n in range(2, 25)]}),
    ],
    ids=["SmolLM's digits", "Pythia's NFC and runs of spaces"],
)
def test_other_models_recipes_with_gpt2_s_vocabulary(gpt2, tmp_path, steps, parts):
    model = json.loads((gpt2 / "tokenizer.json").read_text())["model"]
    path, texts = write_tokenizer(tmp_path, *steps, tokens=[b"a"], model=model, **parts), random_texts(1500)
    check(path, texts)


def test_a_byte_that_the_vocabulary_lacks_is_dropped(tmp_path):
    texts = ["a\x0bb", "\x0b", *random_texts(300)]
    tokens = pairs_in([*texts, *(text.replace("\x0b", "") for text in texts)])
    path = write_tokenizer(tmp_path, tokens=[token for token in tokens if b"\x0b" not in token])
    assert_same(texts, loaded(path).encode_batch(texts), reference(path)(texts))


def test_a_marker_matches_on_request_in_a_vocabulary_pair(gpt2):
    assert loaded(gpt2 / "vocab.json").encode("a<|endoftext|>", special_tokens="match") == [64, 50256]


def test_pieces_nulls_slices_and_chunks(gpt2):
    tokenizer = loaded(gpt2)
    assert tokenizer.pieces("Hello world") == ["Hello", "Ġworld"]
    texts = pa.array(["skipped", "a", None, ""]).slice(1)
    found = tokenizer.encode_batch(pa.chunked_array([texts, texts]), eos=True)
    assert found.type == pa.list_(pa.uint16())
    assert found.to_pylist() == [[64, 50256], None, [50256]] * 2
    assert tokenizer.encode_batch([]).to_pylist() == []
    with pytest.raises(ValueError, match="50257 is not an id"):
        tokenizer.decode([50257])


@pytest.mark.parametrize("character", ["a", " ", "中"])
def test_one_huge_word(gpt2, character):
    """Quadratic merging would never finish this."""
    text = character * (1_000_000 // len(character.encode()))
    assert loaded(gpt2).decode(loaded(gpt2).encode_batch([text]).values.to_numpy()) == text
    assert loaded(gpt2).encode(text[:20_001]) == reference(gpt2 / "tokenizer.json")([text[:20_001]])[0]


def test_a_cache_that_overflows_changes_no_result(gpt2):
    rng, tokenizer = random.Random(0), load_tokenizer(gpt2)
    letters = bytes(rng.choices(string.ascii_letters.encode() + b"  ", k=256))
    probes = random_texts(300)
    for _ in range(4):
        noise = rng.randbytes(5_000_000).translate(letters).decode()
        tokenizer.encode_batch([noise])
        texts = [*probes, noise[:20_000], noise[-20_000:]]
        assert_same(texts, tokenizer.encode_batch(texts), reference(gpt2 / "tokenizer.json")(texts))


@pytest.mark.parametrize("max_length", [None, 3, 40])
def test_new_words_are_merged_across_documents_whose_ends_then_move(gpt2, max_length):
    rng, tokenizer = random.Random(0), load_tokenizer(gpt2)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.choice([2, 7, 20]))) for _ in range(2000)]
    texts = [" ".join(rng.choices(words, k=rng.choice([0, 1, 1, 5, 30]))) for _ in range(1500)]
    expected = [[*ids[: max_length and max_length - 1], 50256] for ids in reference(gpt2 / "tokenizer.json")(texts)]
    framing = tokenizer._engine.framing(None, True, max_length, "text")
    assert tokenizer._engine.encode(pa.array([*texts, None]), framing).ids.to_pylist() == [*expected, None]


def test_long_words_that_differ_only_where_their_keys_do_not_look(gpt2):
    texts = [f"{'q' * 20}{letter}{'z' * 80}" for letter in "abab"]
    tokenizer, expected = load_tokenizer(gpt2), reference(gpt2 / "tokenizer.json")(texts)
    assert [tokenizer.encode_batch(texts).to_pylist() for _ in range(2)] == [expected] * 2


def test_threads_share_a_tokenizer(gpt2):
    batches = [random_texts(300, seed) for seed in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for texts, found in zip(batches, pool.map(load_tokenizer(gpt2).encode_batch, batches), strict=True):
            assert_same(texts, found, reference(gpt2 / "tokenizer.json")(texts))


def test_beam_is_not_imported(gpt2):
    code = (
        "import sys; from transforms import open_dataset; from transforms.tokenization import load_tokenizer;"
        f"print(load_tokenizer({str(gpt2)!r}).encode('a'), 'apache_beam' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[64] False\n"


def test_a_missing_extension_is_an_error():
    code = "import sys; sys.modules['transforms.tokenization.core._core'] = None; import transforms.tokenization"
    assert "_core" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("behind", [b"", b"s" * 79, b"s" * 200, b"\x80" * 200, b" \n" * 100])
def test_what_lies_behind_the_last_text_changes_no_id(gpt2, behind):
    for text in ("it'", "a  ", "na\u00ef", "word" * 16):
        content = pa.py_buffer(text.encode() + behind)[: len(text.encode())]
        offsets = pa.array([0, content.size], pa.int32()).buffers()[1]
        texts = pa.Array.from_buffers(pa.string(), 1, [None, offsets, content])
        assert loaded(gpt2).encode_batch(texts).to_pylist() == [loaded(gpt2).encode(text)]
