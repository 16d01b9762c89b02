"""The SentencePiece family as a tokenizer.json has it, on the compiled core: BPE with byte fallback, and unigram."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .core import _core
from .json_file import JsonDocument, Normalizer, Normalizing, preparation, read_normalizers, require_plain_bpe
from .library import JsonEngine
from .vocabulary import (
    BYTE_TOKENS,
    MAX_ID,
    SPACE_SYMBOL,
    TEXT_BYTES,
    UNKNOWN_PENALTY,
    AddedToken,
    NotCompiled,
    is_control_token,
    tokens_by_id,
)

_SPACES_TO_SYMBOLS = Normalizer(Normalizing.REPLACE, b" ", SPACE_SYMBOL.encode())


class Spaces(NamedTuple):
    """MetaspaceSpec of core/metaspace.h."""

    prefix_first: bool = False
    prefix_others: bool = False
    split: bool = False
    whitespace_split: bool = False


class CharacterBpeEngine(JsonEngine):
    def __init__(self, document: JsonDocument) -> None:
        model, ids = document.model, document.model["vocab"]
        require_plain_bpe(model)
        if model.get("ignore_merges"):
            raise NotCompiled("BPE over characters with ignore_merges")
        if not model.get("byte_fallback"):
            raise NotCompiled("BPE over characters without byte_fallback")
        tokens, added, rules = (
            tokens_by_id(ids, document.path),
            document.added_to(ids, len(ids)),
            document.merge_rules(),
        )
        byte_ids = _byte_ids(ids, spelled_otherwise=[byte for byte in range(128) if chr(byte) in ids])
        if np.isin(rules[:, :2], [ids[name] for name in BYTE_TOKENS if name in ids]).any():
            raise NotCompiled("merges of byte tokens")
        normalizers, spaces = _read_spaces(document, ids, added)
        super().__init__(document, tokens, added)
        self._model = _core.character_bpe(
            _tokens_for_core(tokens, added),
            rules=rules,
            byte_ids=byte_ids,
            preparation=preparation(normalizers, added),
            spaces=spaces._asdict(),
        )


class UnigramEngine(JsonEngine):
    def __init__(self, document: JsonDocument) -> None:
        model = document.model
        tokens, scores = [token + "" for token, _ in model["vocab"]], [score + 0.0 for _, score in model["vocab"]]
        ids, unknown = {token: number for number, token in enumerate(tokens)}, model.get("unk_id")
        if type(unknown) is not int or not 0 <= unknown < len(tokens) <= MAX_ID:
            raise NotCompiled("a unigram model without an unknown token")
        added = document.added_to(ids, len(tokens))
        byte_ids = _byte_ids(ids, spelled_otherwise=()) if model.get("byte_fallback") else []
        normalizers, spaces = _read_spaces(document, ids, added)
        del ids  # before the core needs its own memory
        super().__init__(document, tokens, added)
        self.unknown = None if byte_ids else unknown
        self._model = _core.word_unigram(
            _tokens_for_core(tokens, added),
            scores=scores,
            unknown=unknown,
            unknown_score=min(scores) - UNKNOWN_PENALTY,
            byte_ids=byte_ids,
            preparation=preparation(normalizers, added),
            spaces=spaces._asdict(),
        )


def _tokens_for_core(tokens: Sequence[str | None], added: Sequence[AddedToken]) -> pa.Array:
    """Makes null those that must never match: control tokens, and any with a plain space, which no text has by then."""
    control = [token.content for token in added if is_control_token(token.content, token.special)]
    every = pa.array(tokens, pa.large_string())
    is_hidden = pc.or_(pc.match_substring(every, " "), pc.is_in(every, pa.array(control, pa.large_string())))
    return pc.if_else(is_hidden, None, pc.replace_substring(every, SPACE_SYMBOL, " "))


def _byte_ids(ids: dict[str, int], spelled_otherwise: Collection[int]) -> list[int]:
    if any(BYTE_TOKENS[byte] not in ids and byte not in spelled_otherwise for byte in TEXT_BYTES):
        raise NotCompiled("byte_fallback without a token for each byte")
    return [ids.get(name, 0) for name in BYTE_TOKENS]


def _read_spaces(
    document: JsonDocument, ids: dict[str, int], added: Sequence[AddedToken]
) -> tuple[list[Normalizer], Spaces]:
    if SPACE_SYMBOL not in ids:
        raise NotCompiled(f"no token {SPACE_SYMBOL}")
    normalizers, parts = list(read_normalizers(document.normalizers)), document.pre_tokenizers
    if normalizers[-1:] == [_SPACES_TO_SYMBOLS]:
        # No space is left to split at. The core takes the two for one, so only added tokens need the replacing done.
        at_spaces = "Split", {"String": " "}, False
        parts = [part for part in parts if (part["type"], part.get("pattern"), part.get("invert")) != at_spaces]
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
