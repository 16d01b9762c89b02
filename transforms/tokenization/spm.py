"""SentencePiece on the compiled core, and on the library for any model that the core does not reproduce exactly."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .core import _core
from .engine import Encoded, Engine, Kind
from .files import TokenizerFiles
from .framing import Framing
from .spm_file import BPE, UNIGRAM, PieceType, SpmFile, not_a_model, read_spm_file
from .vocabulary import BYTE_TOKENS, SPACE_SYMBOL, UNKNOWN_PENALTY, AddedToken, with_added, with_stated_ids

_MATCHED = (PieceType.NORMAL, PieceType.USER_DEFINED)


def _core_covers(model: SpmFile) -> bool:
    types, pieces = set(model.types), list(zip(model.pieces, model.types, strict=True))
    normal = {piece for piece, kind in pieces if kind == PieceType.NORMAL}
    user_defined = [piece for piece, kind in pieces if kind == PieceType.USER_DEFINED]
    known = model.model_type in (UNIGRAM, BPE) and types <= set(PieceType) and PieceType.UNKNOWN in types
    # The core spells the space piece as one byte, and the library looks at no more than 64 nested symbols.
    if not (
        known and model.escape_spaces and SPACE_SYMBOL in normal and all(len(piece) <= 64 for piece in user_defined)
    ):
        return False
    return model.model_type == UNIGRAM or (PieceType.UNUSED not in types and set("".join(normal)) <= normal)


def _scores(model: SpmFile) -> list[float]:
    """Gives the scores as the unigram search uses them."""
    scores = list(model.scores)
    lowest = min(score for score, kind in zip(scores, model.types, strict=True) if kind == PieceType.NORMAL)
    for number, kind in enumerate(model.types):
        if kind == PieceType.UNKNOWN:
            scores[number] = lowest - UNKNOWN_PENALTY
        elif kind == PieceType.USER_DEFINED:
            scores[number] = 0.1 * (len(model.pieces[number].encode()) - 1)
    return scores


def _compile(model: SpmFile) -> _core.Model:
    pieces = list(zip(model.pieces, model.types, strict=True))
    byte_ids = {piece: number for number, (piece, kind) in enumerate(pieces) if kind == PieceType.BYTE}
    # No normalised text has a plain space, so a piece with one never matches.
    matched = [piece if kind in _MATCHED and " " not in piece else None for piece, kind in pieces]
    return _core.sentencepiece(
        pc.replace_substring(pa.array(matched), SPACE_SYMBOL, " "),
        unigram=model.model_type == UNIGRAM,
        scores=_scores(model),
        user_defined=[kind == PieceType.USER_DEFINED for kind in model.types],
        byte_ids=[byte_ids[name] for name in BYTE_TOKENS] if model.byte_fallback else [],
        unknown=model.types.index(PieceType.UNKNOWN),
        character_map=model.character_map,
        protected_texts=[piece.encode() for piece, kind in pieces if kind == PieceType.USER_DEFINED],
        add_dummy_space=model.add_dummy_space,
        dummy_space_last=model.dummy_space_last,
        remove_extra_spaces=model.remove_extra_spaces,
    )


class SpmEngine(Engine):
    def __init__(self, files: TokenizerFiles) -> None:
        import sentencepiece  # here, to keep its import off byte-level jobs

        label, file, model = files.label, files["model"], read_spm_file(files["model"])
        self._library = sentencepiece.SentencePieceProcessor()
        try:
            self._library.LoadFromSerializedProto(file.content)
        except (RuntimeError, ValueError, IndexError, OSError) as error:
            raise not_a_model(file, error) from None
        special = {piece: n for n, piece in enumerate(model.pieces) if model.types[n] == PieceType.CONTROL}
        of_folder = with_stated_ids(label, model.pieces)  # a BOS or EOS, which is never matched
        markers = special | {token.content: token.id for token in of_folder if token.special}
        added = [AddedToken(name, number) for name, number in markers.items()]
        super().__init__(label, with_added(model.pieces, of_folder), added, Kind.SENTENCEPIECE)
        if _core_covers(model):
            self._model = _compile(model)
        else:
            self.implementation = "library"
            self.why_slow = (
                "the compiled core does not cover this model, so it runs slowly, on the `sentencepiece` library"
            )
        self.unknown = None if model.byte_fallback else self._library.unk_id()
        longest_first = sorted(special, key=len, reverse=True)
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def _own_marker(self, role: str) -> int | None:
        if f"{role}_token" in self.label.folder:
            return None
        number = self._library.bos_id() if role == "bos" else self._library.eos_id()
        return number if number >= 0 else None

    def _has_bos_by_default(self) -> bool:
        return self._library.bos_id() >= 0

    def decode(self, ids: list[int]) -> str:
        runs = itertools.groupby(ids, lambda number: number < self._library.vocab_size())
        return "".join(
            self._library.decode(list(run)) if is_own else "".join(self.tokens[number] or "" for number in run)
            for is_own, run in runs
        )

    def encode(self, texts: pa.Array, framing: Framing) -> Encoded:
        if self.implementation == "compiled" and not framing.match_special:
            return super().encode(texts, framing)
        rows, truncated = self._by_segments(texts.to_pylist(), framing, self._segment_ids, int)
        return Encoded(pa.array(rows, pa.list_(self.id_type)), truncated)

    def _segment_ids(self, segments: list[str]) -> list[list[int]]:
        if self.implementation == "library":
            return self._library.encode(segments, num_threads=1)
        return super().encode(pa.array(segments, pa.large_string()), Framing()).ids.to_pylist()

    def pieces(self, texts: pa.Array, ids: pa.Array, framing: Framing) -> pa.Array:
        """Spells the ids. The library spells each row with an unknown piece, whose text its id cannot give."""
        pieces = super().pieces(texts, ids, framing)
        if self.unknown is None:
            return pieces
        rows = pc.unique(pc.list_parent_indices(ids).filter(pc.equal(ids.flatten(), self.unknown)))
        spelled, _ = self._by_segments(
            texts.take(rows).to_pylist(),
            framing,
            lambda segments: self._library.encode(segments, out_type=str, num_threads=1),
            self.tokens.__getitem__,
        )
        order = np.arange(len(pieces))
        order[rows.to_numpy()] = np.arange(len(rows)) + len(pieces)
        return pa.concat_arrays([pieces, pa.array(spelled, pieces.type)]).take(order)

    def _by_segments(
        self,
        texts: Sequence[str | None],
        framing: Framing,
        encode: Callable[[list[str]], list[list[Any]]],
        token_of: Callable[[int], Any],
    ) -> tuple[list[list[Any] | None], int]:
        """Encodes the text between special tokens, and frames each row as the core would."""
        # Text and special tokens alternate in each list.
        parts = [self._special_pattern.split(text or "") if framing.match_special else [text or ""] for text in texts]
        encoded = iter(encode([segment for row in parts for segment in row[::2]]) if parts else [])
        rows = []
        for row in parts:
            stretches = ([token_of(self._special[part])] if n % 2 else next(encoded) for n, part in enumerate(row))
            rows.append(list(itertools.chain.from_iterable(stretches)))
        return framing.around(texts, rows, token_of)
