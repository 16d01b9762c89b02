import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class WordFolder:
    def __init__(self, roles: NDArray[np.uint32], replacements: bytes) -> None: ...
    def fold(self, texts: pa.Array, fewest_words: int, most_bytes: int) -> tuple[pa.Buffer, pa.Buffer, int] | None:
        """Returns the 64-bit offsets and the bytes of the folded texts, and the number of their words. A text of too
        few words is left empty. None if there are too many bytes."""

class NgramIndex:
    def __init__(self, folder: WordFolder, items: pa.Array, ngram: int) -> None: ...
    def find(self, documents: pa.Array) -> list[tuple[int, int, int]]:
        """For each document with a match: its row, and the offset and size of the match in the items' bytes."""
