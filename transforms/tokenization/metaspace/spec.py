"""Reads the SentencePiece family from a tokenizer.json."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..json_file.normalizers import Normalizer, Normalizing, read_normalizers
from ..json_file.parts import SPACE_SYMBOL, JsonDocument, JsonSpec, require_plain_bpe
from ..spec import NotCompiled
from ..vocabulary import MAX_ID, TEXT_BYTES, AddedToken, tokens_by_id

_UNKNOWN_PENALTY = 10.0
_SPACES_TO_SYMBOLS = Normalizer(Normalizing.REPLACE, b" ", SPACE_SYMBOL.encode())


class Spaces(NamedTuple):
    """MetaspaceSpec of core/metaspace.h."""

    prefix_first: bool = False
    prefix_others: bool = False
    split: bool = False
    whitespace_split: bool = False


@dataclasses.dataclass
class MetaspaceSpec(JsonSpec):
    normalizers: list[Normalizer]
    spaces: Spaces
    tokens: Sequence[str | None]
    byte_ids: list[int]  # 256 with byte fallback, else none


@dataclasses.dataclass
class CharacterBpeSpec(MetaspaceSpec):
    rules: NDArray[np.uint32]


@dataclasses.dataclass
class UnigramSpec(MetaspaceSpec):
    scores: list[float]
    unknown: int
    unknown_score: float


def read_character_bpe(document: JsonDocument) -> CharacterBpeSpec:
    model, ids = document.model, document.model["vocab"]
    require_plain_bpe(model)
    if not model.get("byte_fallback") or model.get("ignore_merges"):
        raise NotCompiled(
            "BPE over characters " + ("with ignore_merges" if model.get("ignore_merges") else "without byte_fallback")
        )
    tokens, added = tokens_by_id(ids, document.path), document.added_to(ids)
    rules = document.merge_rules()
    byte_ids = _byte_ids(ids, spelled_otherwise=[byte for byte in range(128) if chr(byte) in ids])
    if np.isin(rules[:, :2], [ids[name] for byte in range(256) if (name := _byte_token(byte)) in ids]).any():
        raise NotCompiled("merges of byte tokens")
    return CharacterBpeSpec(
        document.label, document.file, added, *_read_spaces(document, ids, added), tokens, byte_ids, rules
    )


def read_unigram(document: JsonDocument) -> UnigramSpec:
    model = document.model
    tokens, scores = [token + "" for token, _ in model["vocab"]], [score + 0.0 for _, score in model["vocab"]]
    ids, unknown = {token: number for number, token in enumerate(tokens)}, model.get("unk_id")
    if type(unknown) is not int or not 0 <= unknown < len(tokens) <= MAX_ID:
        raise NotCompiled("a unigram model without an unknown token")
    added = document.added_tokens(ids.get, len(tokens), lambda _: False)
    byte_ids = _byte_ids(ids, spelled_otherwise=()) if model.get("byte_fallback") else []
    normalizers, spaces = _read_spaces(document, ids, added)
    return UnigramSpec(
        *(document.label, document.file, added, normalizers, spaces, tokens, byte_ids),
        *(scores, unknown, min(scores) - _UNKNOWN_PENALTY),
    )


def _byte_token(byte: int) -> str:
    return f"<0x{byte:02X}>"


def _byte_ids(ids: dict[str, int], spelled_otherwise: Collection[int]) -> list[int]:
    if any(_byte_token(byte) not in ids and byte not in spelled_otherwise for byte in TEXT_BYTES):
        raise NotCompiled("byte_fallback without a token for each byte")
    return [ids.get(_byte_token(byte), 0) for byte in range(256)]


def _read_spaces(
    document: JsonDocument, ids: dict[str, int], added: Sequence[AddedToken]
) -> tuple[list[Normalizer], Spaces]:
    if SPACE_SYMBOL not in ids:
        raise NotCompiled(f"no token {SPACE_SYMBOL}")
    normalizers, parts = list(read_normalizers(document.normalizers)), document.pre_tokenizers
    if normalizers[-1:] == [_SPACES_TO_SYMBOLS]:
        # No space is left to split at. The core takes the two for one, so only added tokens need the replacing done.
        parts = [
            it for it in parts if (it["type"], it.get("pattern"), it.get("invert")) != ("Split", {"String": " "}, False)
        ]
        if not parts:
            return normalizers if any(token.normalized for token in added) else normalizers[:-1], Spaces()
    types = [part["type"] for part in parts]
    if types not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]) or parts[-1]["replacement"] != SPACE_SYMBOL:
        raise NotCompiled(f"the pre-tokenizer {' and '.join(types)}" if types else "no pre-tokenizer")
    spaces = _spaces_of(parts[-1], whitespace_split=len(parts) == 2)
    # "First" asks where a text stood before it was normalised.
    if (spaces.prefix_first != spaces.prefix_others and normalizers) or (spaces.whitespace_split and not all(spaces)):
        raise NotCompiled("an unusual Metaspace pre-tokenizer")
    return normalizers, spaces


def _spaces_of(metaspace: dict[str, Any], whitespace_split: bool) -> Spaces:
    scheme = metaspace.get("prepend_scheme", "always")
    if metaspace.get("add_prefix_space") is False and scheme != "never":
        raise NotCompiled("a Metaspace pre-tokenizer that contradicts itself")
    first, others = {"always": (True, True), "first": (True, False), "never": (False, False)}[scheme]
    return Spaces(first, others, metaspace.get("split") is not False, whitespace_split)
