"""Tokens, merges and added tokens, as every kind of vocabulary has them."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import ConfigError, quoted
from .files import TokenizerLabel

MAX_ID = 2**21 - 2
# SentencePiece's names for a space and for each byte, and how far below the lowest score it puts an unknown piece.
SPACE_SYMBOL, BYTE_TOKENS, UNKNOWN_PENALTY = "\u2581", [f"<0x{byte:02X}>" for byte in range(256)], 10.0
#: Those that UTF-8 uses.
TEXT_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]
# Vocabulary files spell each byte as a visible character: itself if it is one, else the next from U+0100.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
SPELLING = {byte: byte for byte in _VISIBLE} | {byte: 0x100 + n for n, byte in enumerate(_HIDDEN)}


class NotCompiled(Exception):
    """A part of a tokenizer that the core does not reproduce. Its message names it, as in "the normalizer NFKC"."""


@dataclasses.dataclass(frozen=True)
class AddedToken:
    content: str
    id: int
    special: bool = True
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


def with_added(tokens: Sequence[str | None], added: Iterable[AddedToken]) -> list[str | None]:
    every = list(tokens)
    for token in added:
        every.extend(None for _ in range(len(every), token.id + 1))
        every[token.id] = token.content
    return every


def with_stated_ids(label: TokenizerLabel, tokens: Sequence[str | None]) -> list[AddedToken]:
    """Gives the tokens that a folder adds to a vocabulary which has no place for them."""
    added = [AddedToken(**entry) for entry in label.folder_tokens()]
    for token in added:
        other = tokens[token.id] if token.id < len(tokens) else None
        if token.id > MAX_ID or other not in (None, token.content):
            raise ConfigError(
                f"The files of {label.name} disagree: the id {token.id} of the added token {quoted(token.content)} is "
                f"{f'that of {quoted(other)}' if other else 'too high'}."
            )
    return added


def is_control_token(content: str, is_special: bool) -> bool:
    """Tells whether ordinary text must never get its id. Some files call a plain word special, as CLIP's does "!"."""
    return is_special and len(content) > 2 and content[0] + content[-1] in ("<>", "[]")


def added_for_core(added: Sequence[AddedToken]) -> dict[str, Any]:
    entries = [vars(token) | {"content": token.content.encode()} for token in added]
    return {
        "raw_added": [entry for entry in entries if not entry["normalized"]],
        "normalized_added": [entry for entry in entries if entry["normalized"]],
    }


def tokens_by_id(ids: Any, path: str) -> list[str | None]:
    if not isinstance(ids, dict) or not ids:
        raise ConfigError(f"{path}: the vocabulary must map tokens to ids, and have at least one.")
    for token, number in ids.items():
        if type(number) is not int or not 0 <= number <= MAX_ID:
            raise ConfigError(f"{path}: the id of {quoted(token)} is not a whole number from 0 to {MAX_ID:,}.")
    tokens: list[str | None] = [None] * (max(ids.values()) + 1)
    for token, number in ids.items():
        if (other := tokens[number]) is not None:
            raise ConfigError(f"{path}: {quoted(other)} and {quoted(token)} both have the id {number}.")
        tokens[number] = token
    return tokens


def merge_rules(ids: dict[str, int], merges: Sequence[Any], place: Callable[[int], str]) -> NDArray[np.uint32]:
    """Gives the left, right and resulting id of each "a b" or pair. `place` says where the nth stands, for an error."""
    flat: list[int] = []
    try:
        for merge in merges:
            left, right = merge.split(" ") if type(merge) is str else merge
            flat += ids[left], ids[right], ids[left + right]
    except KeyError as error:
        raise ConfigError(f"{place(len(flat) // 3)}: {quoted(str(error.args[0]))} is not in the vocabulary.") from None
    except (TypeError, ValueError):
        found = quoted(str(merges[len(flat) // 3]))
        raise ConfigError(f"{place(len(flat) // 3)}: expected two tokens and one space, found {found}.") from None
    return np.array(flat, np.uint32).reshape(-1, 3)


def spell(token: bytes) -> str:
    return token.decode("latin-1").translate(SPELLING)


def token_bytes(tokens: Sequence[str | None]) -> pa.Array:
    """Gives the bytes of each token: null if it is missing, or is spelled with a character that is no byte."""
    byte_of = np.full(max(SPELLING.values()) + 2, -1, np.int16)
    byte_of[list(SPELLING.values())] = list(SPELLING)
    present = [token or "" for token in tokens]
    codes = np.frombuffer("".join(present).encode("utf-32-le"), np.uint32)
    values = byte_of[np.minimum(codes, len(byte_of) - 1)]
    offsets = np.concatenate([[0], np.cumsum(np.fromiter(map(len, present), np.int64, len(present)))])
    valid = np.diff(offsets) > 0
    valid[np.searchsorted(offsets, np.flatnonzero(values < 0), side="right") - 1] = False
    buffers = [np.packbits(valid, bitorder="little"), offsets, values.astype(np.uint8)]
    return pa.Array.from_buffers(pa.large_binary(), len(present), [pa.py_buffer(buffer) for buffer in buffers])
