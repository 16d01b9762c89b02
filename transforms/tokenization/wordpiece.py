"""WordPiece with the normalizer and pre-tokenizer of BERT, on the compiled core."""

import functools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import ConfigError, quoted
from .companions import LIKE_BERT, SAVE_AS_JSON, Companions, stem_of
from .core import _core
from .files import TokenizerFile
from .json_file import JsonDocument, Normalizer, Normalizing, Part, preparation
from .library import JsonEngine
from .unicode_tables import CODE_POINTS, lowercase_letters, members, nfc_tables
from .vocabulary import NotCompiled, tokens_by_id

# A `Letter`: a code point, a combining class from bit 21, and a kind from bit 29.
_IN_WORD, _SPACE, _PUNCTUATION, _CHINESE, _STRIPPED, _SEVERAL = (kind << 29 for kind in range(6))
_COMBINING_SHIFT = 21
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


class BertOptions(NamedTuple):
    clean_text: bool = False
    handle_chinese_chars: bool = False
    strip_accents: bool = False
    lowercase: bool = False


class WordPieceEngine(JsonEngine):
    def __init__(self, document: JsonDocument) -> None:
        model, ids = document.model, document.model["vocab"]
        if (types := [part["type"] for part in document.pre_tokenizers]) != ["BertPreTokenizer"]:
            raise NotCompiled(f"WordPiece with the pre-tokenizer {' and '.join(types) or 'left out'}")
        tokens, added = tokens_by_id(ids, document.path), document.added_to(ids, len(ids))
        letters, normalizers = letter_table(_read_options(document.normalizers)), []
        # Normalising only the words that the cache lacks is far quicker, but some added tokens need all the text done.
        if any(token.normalized for token in added):
            letters, normalizers = letter_table(BertOptions()), [Normalizer(Normalizing.BERT, letters)]
        super().__init__(document, tokens, added)
        self.unknown = unknown = ids[model["unk_token"]]
        self._model = _core.wordpiece(
            pa.array(tokens, pa.large_string()),
            letters=letters,
            continuing_prefix=model["continuing_subword_prefix"].encode(),
            unknown=unknown,
            most_characters=model["max_input_chars_per_word"],
            preparation=preparation(normalizers, added),
        )


def _read_options(normalizers: list[Part]) -> BertOptions:
    if not normalizers:
        return BertOptions()
    types, first = [part["type"] for part in normalizers], normalizers[0]
    clean, chinese, lower = flags = [first.get(key) for key in ("clean_text", "handle_chinese_chars", "lowercase")]
    if types != ["BertNormalizer"] or any(type(flag) is not bool for flag in flags):
        raise NotCompiled(f"WordPiece with the normalizer {' and '.join(types)}")
    strip = lower if first.get("strip_accents") is None else first["strip_accents"]
    return BertOptions(*map(bool, (clean, chinese, strip, lower)))


@functools.cache
def letter_table(options: BertOptions) -> bytes:
    """Gives what `BertNormalizer` makes of each character, as the table that core/bert_letters.h reads."""
    alone = _letters_alone(options)
    decomposed = dict(_decompositions()) if options.strip_accents else {}
    lower = lowercase_letters() if options.lowercase else {}
    changed = {
        code: [letter for part in decomposed.get(code, [code]) for letter in lower.get(part, [part])]
        for code in decomposed | lower
    }
    if options.clean_text:
        changed |= {code: [] for code in np.flatnonzero(members("bert_dropped")).tolist()}
    table, several = alone.copy(), list[int]()
    for code, parts in changed.items():
        if len(parts) == 1:
            table[code] = alone[parts[0]]
        else:
            table[code] = _SEVERAL | len(parts) << _COMBINING_SHIFT | CODE_POINTS + len(several)
            several += parts
    return table.tobytes() + alone[several].tobytes()


def _letters_alone(options: BertOptions) -> np.ndarray:
    """Gives each character as the letter that it is if it is not replaced."""
    letters = np.arange(CODE_POINTS, dtype=np.uint32)
    if options.clean_text:
        letters[members("space")] = ord(" ")
    letters[members("space")] |= _SPACE
    letters[members("punctuation")] |= _PUNCTUATION
    if options.handle_chinese_chars:
        letters[members("bert_chinese")] |= _CHINESE
    if options.strip_accents:
        letters[members("bert_accent")] |= _STRIPPED
        for code, combining in nfc_tables().combining:
            letters[code] |= combining << _COMBINING_SHIFT
    return letters


def _decompositions() -> Iterator[tuple[int, list[int]]]:
    for code, *parts in nfc_tables().decompositions:
        yield code, parts
    for number, code in enumerate(_HANGUL_SYLLABLES):
        (lead, vowel), trail = divmod(number // 28, 21), number % 28
        yield code, [0x1100 + lead, 0x1161 + vowel, *([0x11A7 + trail] if trail else [])]


def words_as_json(file: TokenizerFile, companions: Companions) -> TokenizerFile:
    """Gives BERT's vocab.txt as a tokenizer.json, without the special tokens, which the folder's summary adds."""
    kind, config = companions.tokenizer_class(), companions.config
    if kind is None or stem_of(kind) not in LIKE_BERT:
        lack = f"does not know the class {quoted(kind)}" if kind else "finds no config beside it that names a class"
        raise ConfigError(f"{file.path} does not say how text is split, and tokenbeam {lack}.", advice=[SAVE_AS_JSON])
    if config.get("never_split") or config.get("do_basic_tokenize") is False:
        raise ConfigError(f"{file.path}: its config sets never_split or do_basic_tokenize.", advice=[SAVE_AS_JSON])

    # Only LF ends a line: U+2028 and the like may be tokens.
    ids = {line.rstrip("\r"): number for number, line in enumerate(file.text().rstrip("\r\n").split("\n"))}
    if lacking := [role for role in ("unk", "cls", "sep") if companions.marker(role) not in ids]:
        raise ConfigError(f"{file.path} lacks the token {quoted(str(companions.marker(lacking[0])))}.")
    around = {role: [name, ids[name]] for role in ("cls", "sep") if (name := companions.marker(role))}
    document = {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": config.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **around},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": companions.marker("unk"),
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    return TokenizerFile(file.path, json.dumps(document).encode())
