"""From rendered chats to their ids and masks. Each text is encoded whole, since a token may straddle a turn's edge."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..data.problems import Problem, Problems
from ..tokenization.engine import Kind
from ..tokenization.framing import Framing
from ..tokenization.library import open_in_library
from ..tokenization.shipping import ShippedTokenizer
from ..tokenization.vocabulary import BYTE_TOKENS, SPACE_SYMBOL, AddedToken, token_bytes
from . import _aligning
from .rendering import RenderedChat
from .typed_markers import any_of

_MATCHING, _AS_TEXT = Framing(match_special=True), Framing()
_BYTE_OF = {name: bytes([byte]) for byte, name in enumerate(BYTE_TOKENS)}
_IN_NO_TEXT = b"\xff"
_NO_OFFSETS = Problem(
    "uncertain tokens", "the tokenizer changes its text, so it is not certain which tokens are trained"
)
_NO_TEXT_FOR_MARKER = Problem("a typed marker", "the tokenizer cannot spell a marker that was typed in it as text")


class EncodedChats(NamedTuple):
    offsets: np.ndarray
    ids: np.ndarray
    mask: np.ndarray
    problems: Problems


class ChatTokenizer:
    """An engine that also tells which tokens are trained. Threads may share it."""

    def __init__(self, shipped: ShippedTokenizer) -> None:
        self._shipped, self.engine = shipped, shipped.load()
        self.added = {token.content: token for token in self.engine.added_tokens}
        takes_space_after = np.zeros(len(self.engine.tokens), np.uint8)
        takes_space_after[[token.id for token in self.added.values() if token.rstrip]] = 1
        self._aligner = _aligning.Aligner(self._spell_tokens(), takes_space_after)

    def _spell_tokens(self) -> pa.Array:
        tokens = self.engine.tokens
        if self.engine.kind is Kind.BYTE_BPE:
            spelled = token_bytes(tokens).to_pylist()
        else:
            spelled = [token and (_BYTE_OF.get(token) or token.replace(SPACE_SYMBOL, " ").encode()) for token in tokens]
        for token in self.added.values():
            spelled[token.id] = token.content.replace(SPACE_SYMBOL, " ").encode()
        return pa.array([spelling or _IN_NO_TEXT for spelling in spelled], pa.large_binary())

    def encode(self, chats: Sequence[RenderedChat]) -> EncodedChats:
        texts = pa.array([chat.text for chat in chats], pa.large_string())
        encoded = self.engine.encode(texts, _MATCHING)
        problems = encoded.problems()
        offsets = encoded.ids.offsets.to_numpy().astype(np.int64)
        ids = encoded.ids.values.to_numpy().astype(np.uint32, copy=False)
        if typed := [row for row, chat in enumerate(chats) if chat.typed]:
            rows = np.split(ids, offsets[1:-1])
            for row in typed:
                if (own := self._with_typed_markers(chats[row])) is None:
                    problems[row] = _NO_TEXT_FOR_MARKER
                rows[row] = np.array(own or [], np.uint32)
            offsets, ids = np.cumsum([0, *map(len, rows)]), np.concatenate(rows)
        edges = [_in_bytes(chat.text, chat.edges) for chat in chats]
        mask, unspelled = self._mark(texts, edges, offsets, ids)
        for row in unspelled:
            place = slice(offsets[row], offsets[row + 1])
            if (own_mask := self._mask_of_changed_text(chats[row], ids[place].tolist())) is None:
                problems.setdefault(row, _NO_OFFSETS)
            mask[place] = 0 if own_mask is None else own_mask
        return EncodedChats(offsets, ids, mask, problems)

    def _mark(
        self, texts: pa.Array, edges: list[list[int]], offsets: np.ndarray, ids: np.ndarray
    ) -> tuple[np.ndarray, list[int]]:
        edge_offsets, flat = np.cumsum([0, *map(len, edges)]), np.fromiter(itertools.chain(*edges), np.int64)
        return self._aligner.mark(texts, edge_offsets, flat, offsets, ids)

    @functools.cached_property
    def _library(self) -> Any:
        files = self._shipped.files()
        try:
            return open_in_library(files["json"], files.label, match_special=True)
        except Exception:  # it is no tokenizer.json; the library raises nothing more exact
            return None

    def _mask_of_changed_text(self, chat: RenderedChat, ids: list[int]) -> np.ndarray | None:
        """Makes the mask of a text that the tokenizer normalises, or that has unknown tokens."""
        if chat.edges == [0, len(chat.text)]:
            return np.ones(len(ids), np.int8)
        # The usual change, which is not worth the library's 100 MB.
        if (mask := self._mask_of_normalised(chat, ids, functools.partial(unicodedata.normalize, "NFC"))) is not None:
            return mask
        if self._library is None:
            return None
        if (found := self._library.encode(chat.text, add_special_tokens=False)).ids != ids:
            # The library has matched typed markers, but it can tell what text the ids should spell.
            normalizer = self._library.normalizer
            return self._mask_of_normalised(chat, ids, normalizer.normalize_str) if normalizer else None
        starts, ends = np.array(found.offsets, np.int64).reshape(-1, 2).T
        spans = zip(chat.edges[::2], chat.edges[1::2], strict=True)
        return sum(((starts < end) & (ends > start) for start, end in spans), np.zeros(len(ids), bool)).astype(np.int8)

    def _mask_of_normalised(
        self, chat: RenderedChat, ids: list[int], normalise: Callable[[str], str]
    ) -> np.ndarray | None:
        """Makes the mask, if the ids spell the text as `normalise` changes it."""
        cuts = itertools.pairwise([0, *chat.edges, len(chat.text)])
        pieces = [normalise(chat.text[start:end]).encode() for start, end in cuts]
        text, edges = pa.array([b"".join(pieces)]), list(itertools.accumulate(map(len, pieces[:-1])))
        mask, unspelled = self._mark(text, [edges], np.array([0, len(ids)]), np.array(ids, np.uint32))
        return None if unspelled else mask

    def _ids(self, texts: list[str], framing: Framing) -> list[list[int]]:
        return self.engine.encode(pa.array(texts, pa.string()), framing).ids.to_pylist()

    @functools.cached_property
    def _special(self) -> re.Pattern[str]:
        return any_of(content for content, token in self.added.items() if token.special)

    @functools.cached_property
    def _spaces_after_markers(self) -> bool:
        """Whether text after a marker gets the space, if any, that text at the start gets."""
        marker = next((content for content, token in self.added.items() if token.special), "")
        alone, after_marker = self._ids(["a", f"{marker}a"], _MATCHING)
        return after_marker[-len(alone) :] == alone

    def _with_typed_markers(self, chat: RenderedChat) -> list[int] | None:
        """Encodes what lies between the template's own markers as plain text."""
        ids: list[int] = []
        typed_ids = {self.added[chat.text[start:end]].id for start, end in chat.typed}
        is_as_at_start = True
        for plain, marker in self._stretches(chat):
            if (own := self._plain_ids(plain, is_as_at_start) if plain else []) is None:
                return None
            if any(self.added[self.engine.tokens[token] or ""].special for token in typed_ids.intersection(own)):
                return None
            ids += [*own, marker.id] if marker else own
            is_as_at_start = marker is not None and self._spaces_after_markers
        return ids

    def _plain_ids(self, text: str, is_as_at_start: bool) -> list[int] | None:
        if is_as_at_start or self.engine.kind is Kind.BYTE_BPE:
            return self._ids([text], _AS_TEXT)[0]
        # A character that no token joins takes the space that the start of a text gets.
        lead, led = self._ids(["\x01", f"\x01{text}"], _AS_TEXT)
        return led[len(lead) :] if led[: len(lead)] == lead else None

    def _stretches(self, chat: RenderedChat) -> Iterator[tuple[str, AddedToken | None]]:
        """Gives each text that is encoded by itself, with the template's marker that follows it, if one does."""
        text, hidden, start = chat.text, list(chat.text), 0
        for typed_start, typed_end in chat.typed:
            hidden[typed_start:typed_end] = "\0" * (typed_end - typed_start)
        own = [(*found.span(), self.added[found[0]]) for found in self._special.finditer("".join(hidden))]
        # The tokenizer matches a marker that is not special in any text, unless the text is cut inside it.
        cuts = [(at + 1, at + 1, None) for at, end in chat.typed if not self.added[text[at:end]].special]
        token: AddedToken | None
        for marker_start, marker_end, token in sorted([*own, *cuts], key=lambda cut: cut[0]):
            before = text[start:marker_start]
            yield before.rstrip() if token and token.lstrip else before, token
            start = marker_end
            while token and token.rstrip and text[start : start + 1].isspace():
                start += 1
        yield text[start:], None


def _in_bytes(text: str, edges: list[int]) -> list[int]:
    if text.isascii():
        return edges
    return list(itertools.accumulate(len(text[start:end].encode()) for start, end in itertools.pairwise([0, *edges])))
