from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..unicode_tables import NfcTables

def vector_unit() -> str: ...

class Model: ...

def byte_bpe(
    tokens: pa.Array,
    *,
    flags: NDArray[np.uint8],
    rules: NDArray[np.uint32] | None,
    whole_words_first: bool,
    unknown: int | None,
    add_prefix_space: bool,
    pre_tokenizer: int | list[dict[str, Any]] | Callable[[bytes], list[bytes]],
    nfc: NfcTables | None,
    raw_added: Sequence[dict[str, Any]],
    normalized_added: Sequence[dict[str, Any]],
) -> Model: ...
def sentencepiece(
    pieces: pa.Array,
    *,
    unigram: bool,
    scores: Sequence[float],
    user_defined: Sequence[bool],
    byte_ids: Sequence[int],
    unknown: int,
    character_map: bytes,
    protected_texts: Sequence[bytes],
    add_dummy_space: bool,
    dummy_space_last: bool,
    remove_extra_spaces: bool,
) -> Model: ...
def character_bpe(
    tokens: pa.Array,
    *,
    rules: NDArray[np.uint32],
    byte_ids: Sequence[int],
    preparation: dict[str, Any],
    spaces: dict[str, bool],
) -> Model: ...
def word_unigram(
    tokens: pa.Array,
    *,
    scores: Sequence[float],
    unknown: int,
    unknown_score: float,
    byte_ids: Sequence[int],
    preparation: dict[str, Any],
    spaces: dict[str, bool],
) -> Model: ...
def wordpiece(
    tokens: pa.Array,
    *,
    letters: bytes,
    continuing_prefix: bytes,
    unknown: int,
    most_characters: int,
    preparation: dict[str, Any],
) -> Model: ...

class MergeList:
    def read(self, content: bytes) -> slice | None:
        """Finds a tokenizer.json's merges. Gives None if it has none, or if anything about them is unusual."""

    def __len__(self) -> int: ...
    def look_up(self, tokens: pa.Array, rows: NDArray[np.uint32]) -> bool:
        """Fills in the left, right and resulting row of each merge. False if one is not among the tokens."""

class MarkerCounter:
    def __init__(self, markers: Sequence[bytes]) -> None: ...
    def count(self, texts: pa.Array, counts: NDArray[np.int64]) -> None:
        """Fills in how many markers each text has."""

class Encoder:
    def __init__(self, model: Model, *, wide: bool, vector: bool) -> None: ...
    def encode(
        self,
        texts: pa.Array,
        offsets: NDArray[np.int64],
        *,
        bos: int | None,
        eos: int | None,
        max_length: int | None,
        match_special: bool,
    ) -> tuple[pa.Buffer, int]: ...
