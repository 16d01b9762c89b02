import functools
import http.server
import json
import random
import threading

import pytest
import tokenizers

from tests.support.corpora import write
from tests.support.vocabularies import added, all_pairs, random_texts, write_tokenizer
from transforms import ConfigError
from transforms.tokenization import load_tokenizer

VOCABULARY = {"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "aba": 5, "#": 6, "##": 7}


def pair(folder, merges, names=("vocab.json", "merges.txt")):
    write(folder / names[0], json.dumps(VOCABULARY))
    write(folder / names[1], merges)
    return folder


@pytest.mark.parametrize(
    "merges",
    [
        "#version: 0.2\n# #\nb c\n",
        "#version: 0.2 - Trained by `huggingface/tokenizers`\n# #\nb c\n",
        "# #\nb c",
        "\ufeff#version: 0.2\n# #\nb c\n",
        "\ufeff# #\nb c\n",
        "#version: 0.2\r\n# #\r\nb c\r\n",
        "#version: 0.2\n# #\nb c\n\n",
    ],
)
def test_first_and_last_merge_are_read(tmp_path, merges):
    assert load_tokenizer(pair(tmp_path, merges)).encode("##bc") == [7, 4]


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        ("#version: 0.3\na b\n", "0.3"),
        ("#version: 0.2\na b\na b c\n", "merges.txt, line 3: expected two"),
        ("a b\nab\n", "merges.txt, line 2: expected two"),
        ("a b\na x\n", 'merges.txt, line 2: "x" is not in'),
        ("a c\n", 'merges.txt, line 1: "ac" is not in'),
    ],
)
def test_bad_merges_are_refused(tmp_path, merges, message):
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(pair(tmp_path, merges))


@pytest.mark.parametrize("merges", [[("a", "b"), ("b", "c"), ("a", "b")], [("ab", "a"), ("a", "b")]])
def test_repeated_and_unordered_merges_act_as_in_the_reference(merges):
    reference = tokenizers.Tokenizer(tokenizers.models.BPE(VOCABULARY, merges))
    for text in ("abc", "ababa", "abab" * 100, "abcab" * 9):
        assert load_tokenizer((VOCABULARY, merges)).encode(text) == reference.encode(text).ids


def test_every_way_to_name_a_pair(tmp_path):
    old = pair(tmp_path / "old", "a b\n", ("encoder.json", "vocab.bpe"))
    new = pair(tmp_path / "new", "a b\n")
    for source in (old, old / "vocab.bpe", str(new), new / "vocab.json", (old / "encoder.json", new / "merges.txt")):
        assert load_tokenizer(source).encode("abc") == [3, 2]


def test_a_url(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=pair(tmp_path, "a b\n"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert load_tokenizer(f"http://127.0.0.1:{server.server_port}/vocab.json").encode("abc") == [3, 2]
        with pytest.raises(ConfigError, match="missing"):
            load_tokenizer(f"http://127.0.0.1:{server.server_port}/tokenizer.json")
        server.shutdown()


def test_what_is_no_tokenizer(tmp_path):
    for source, message in [(tmp_path / "no", "does not exist"), (tmp_path, "holds no tokenizer"), (({}, 3), "dict")]:
        with pytest.raises(ConfigError, match=message):
            load_tokenizer(source)


def test_eos_comes_from_the_config_or_the_one_known_marker(tmp_path):
    markers = [added(name, special=True) for name in ("<|endoftext|>", "</s>", "<|im_end|>")]
    path = write_tokenizer(tmp_path, tokens=all_pairs()[:256], added_tokens=markers)
    with pytest.raises(ConfigError, match=r'several possible EOS tokens.*"<\|endoftext\|>", "</s>"'):
        load_tokenizer(path).encode("", eos=True)
    with pytest.raises(ConfigError, match="Did you mean"):
        load_tokenizer(path).encode("", eos="<|im_end>")
    assert load_tokenizer(path).encode("a", bos="</s>") == [257, 97]
    write(tmp_path / "tokenizer_config.json", json.dumps({"eos_token": {"content": "<|im_end|>"}}))
    assert load_tokenizer(path).encode("a", eos=True) == [97, 258]


@pytest.mark.parametrize(
    "vocabulary",
    [
        '{"a": -1}',
        '{"a": 99999999999}',
        '{"a": "0"}',
        '{"a": 0, "b": 0}',
        "{}",
        "[]",
        "[" * 100_000,
        '{"\\ud800": 0}',
        b"\xff",
    ],
    ids=range(9),
)
def test_a_hostile_vocabulary_is_refused(tmp_path, vocabulary):
    write(pair(tmp_path, "") / "vocab.json", vocabulary)
    with pytest.raises(ConfigError):
        load_tokenizer(tmp_path)


def test_a_corrupt_tokenizer_json_is_refused_or_works(tmp_path):
    tokens = [*all_pairs()[:256], b"ab", b"cd"]
    good = write_tokenizer(tmp_path, tokens=tokens, added_tokens=[added("<x>")], normalizer={"type": "NFC"}).read_text()
    rng, refused = random.Random(0), 0
    for _ in range(150):
        document = parent = json.loads(good)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or rng.random() < 0.3:
                break
            parent = parent[key]
        parent[key] = rng.choice([None, -1, 2**40, "", "x", [], {}, [[]], True, 1.5])
        try:
            load_tokenizer(write(tmp_path / "tokenizer.json", json.dumps(document))).encode_batch(random_texts(5))
        except ConfigError:
            refused += 1
    assert refused > 50
