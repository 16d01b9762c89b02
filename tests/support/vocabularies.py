"""Real vocabularies from the Hub, small made-up ones, and the reference libraries set up to compare with."""

import copy
import functools
import importlib.util
import json
import random
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers
from huggingface_hub import snapshot_download
from hypothesis import strategies as st

from transforms.tokenization import load_tokenizer
from transforms.tokenization.file_choice import PLAIN_TEXT
from transforms.tokenization.files import TokenizerLabel
from transforms.tokenization.library import open_in_library
from transforms.tokenization.locations import read_file
from transforms.tokenization.spm_file import as_json, read_spm_file
from transforms.tokenization.vocabulary import spell

# Something of every class that a pattern or NFC tells apart, and runs that cross a 64-byte block.
FRAGMENTS = [
    *" \n\r\t\x0b\x1c\x00'/!._-asStTmMdDAZ09éÉяЯǅʰ中あ한ſ٣Ⅷ²",
    *"\u0301\u0323\u093e\u1100\u1161\u11a8\u00a0\u2003\u3000\u0085\u212b😀𝟘𐐀▁",
    *[
        "'s",
        "'re",
        "'LL",
        "'ve",
        "  ",
        "\r\n",
        "\n\n",
        " the",
        "Hello",
        "123",
        "4567",
        "<|endoftext|>",
        "</s>",
        "<mask>",
    ],
    *[" " * 31, " " * 70, "a" * 40, "7" * 23, "中" * 21, "=" * 65, "\n" * 33],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8"), max_size=40).map("".join)


def random_texts(count, seed=0, longest=60):
    rng = random.Random(seed)
    alphabets = (rng.sample(FRAGMENTS, rng.choice([3, 6, 12, 40])) for _ in range(count))
    return ["".join(rng.choices(alphabet, k=rng.randrange(longest))) for alphabet in alphabets]


def code_point_texts(context, count=None):
    """Puts every code point, or the first `count`, into the blanks of the context, a thousand contexts to a text.

    A character fills every blank. Past the first two planes, those that are unassigned or private fill one each.
    """
    every = list(map(chr, [*range(0xD800), *range(0xE000, 0x110000)][:count]))
    parts, frames, waiting = context.split("_"), [], []
    for character in every:
        if character < "\U00020000" or unicodedata.category(character) not in ("Cn", "Co"):
            frames.append(character.join(parts))
        else:
            waiting.append(character)
    blanks, fill = len(parts) - 1, "{}".join(parts).format
    waiting += waiting[: -len(waiting) % blanks]
    frames += map(fill, *(waiting[blank::blanks] for blank in range(blanks)))
    return ["".join(frames[at : at + 1000]) for at in range(0, len(frames), 1000)]


@functools.cache
def hub_folder(name):
    patterns = ["tokenizer*.json", "config.json", "vocab.json", "vocab.txt", "merges.txt", "*.model"]
    return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def mistral_file(name):
    return Path(importlib.util.find_spec("mistral_common").origin).parent / "data" / name


def mistral_as_json():
    return json.loads(_mistral_as_json())


@functools.cache
def _mistral_as_json():
    return as_json(read_spm_file(read_file(str(mistral_file("tokenizer.model.v1")))), {})


loaded = functools.lru_cache(maxsize=8)(load_tokenizer)


def portable(tokenizer):
    """Gives the same tokenizer without vector code, and without loading it again."""
    twin, engine = object.__new__(type(tokenizer)), copy.copy(tokenizer._engine)
    engine.uses_vector_code, engine._idle_encoders = False, []
    vars(twin).update(vars(tokenizer), _engine=engine, _engines={PLAIN_TEXT: engine})
    return twin


class Library:
    """A tokenizer.json on `tokenizers`. A typed control token gets the ids that it would in a file without it."""

    def __init__(self, path):
        self._path, self.tokenizer = path, tokenizers.Tokenizer.from_file(str(path))
        self._special = {
            n: token.content for n, token in self.tokenizer.get_added_tokens_decoder().items() if token.special
        }

    @functools.cached_property
    def _without_control_tokens(self):
        return open_in_library(read_file(str(self._path)), TokenizerLabel("", "", "", None, {}))

    def encode(self, texts, match_special=False):
        self.tokenizer.encode_special_tokens = not match_special
        # One text at a time, since the library keeps hundreds of bytes for each token.
        rows = [self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids for text in texts]
        for n, text in enumerate(texts if self._special and not match_special else ()):
            if any(self._special[number] in text for number in self._special.keys() & set(rows[n])):
                rows[n] = self._without_control_tokens.encode(text, add_special_tokens=False).ids
        return rows


library = functools.lru_cache(maxsize=8)(Library)


def reference(path, match_special=False):
    return functools.partial(library(path).encode, match_special=match_special)


def assert_same(texts, found, expected):
    if found.equals(pa.array(expected, found.type)):
        return
    for text, ours, theirs in zip(texts, found.to_pylist(), expected, strict=True):
        assert ours == list(theirs), ascii(text[:300])


def check(path, texts, engine="compiled", special_tokens="text"):
    """Checks that a tokenizer.json gives its library's ids, with and without vector code."""
    expected = reference(path, special_tokens == "match")(texts)
    assert loaded(path).engine == engine
    for tokenizer in [loaded(path), portable(loaded(path))] if engine == "compiled" else [loaded(path)]:
        assert_same(texts, tokenizer.encode_batch(texts, special_tokens=special_tokens), expected)


@functools.cache
def all_pairs():
    """Gives each byte and each pair, those with one ASCII side first, so that a misplaced boundary changes the ids."""
    pairs = [bytes([a, b]) for a in range(256) for b in range(256)]
    random.Random(0).shuffle(pairs)
    return [bytes([byte]) for byte in range(256)] + sorted(
        pairs, key=lambda pair: sum(byte < 128 for byte in pair) != 1
    )


def pairs_in(texts):
    """Gives the tokens of `all_pairs` that the texts can have, in NFC too, or after a space. They load far quicker."""
    joined = "".join(texts)
    content = (joined + unicodedata.normalize("NFC", joined)).encode()
    codes = np.frombuffer(content, np.uint8).astype(np.uint16)
    present = {code.to_bytes(2, "big") for code in np.unique(codes[:-1] << 8 | codes[1:]).tolist()}
    return [token for token in all_pairs() if len(token) == 1 or token in present or token.startswith(b" ")]


def byte_level(use_regex=True, add_prefix_space=False):
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def added(content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **off, **flags}


_spell = functools.cache(spell)


def write_tokenizer(folder, *steps, tokens=None, merges=None, model=(), **parts):
    tokens = tokens or all_pairs()
    merges = [(token[:1], token[1:]) for token in tokens if len(token) == 2] if merges is None else merges
    vocabulary = {_spell(token): number for number, token in enumerate(tokens)}
    document = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps or [byte_level()])},
        "model": {
            "type": "BPE",
            "vocab": vocabulary,
            "merges": [list(map(_spell, pair)) for pair in merges],
            **dict(model),
        },
        **parts,
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder / "tokenizer.json"
