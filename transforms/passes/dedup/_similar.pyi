import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BANDS: int
MOST_IN_GROUP: int

class Matcher:
    """Its methods need at least one text. See documents.h for `prompt_bytes`."""

    def __init__(self, roles: NDArray[np.uint32], replacements: bytes) -> None: ...
    def keys(self, texts: pa.Array, prompt_bytes: NDArray[np.int64], hashes_in_band: int) -> NDArray[np.uint64]:
        """Gives a row for each text: its own hash, and a key for each band. See signatures.h."""
    def matches(
        self,
        texts: pa.Array,
        prompt_bytes: NDArray[np.int64],
        firsts: NDArray[np.uint32],
        fates: NDArray[np.uint8],
        threshold: float,
    ) -> np.ndarray:
        """Gives records of a `row`, an `earlier` row and their `similarity`. See matches.h."""

def choose(documents: NDArray[np.int64], earlier: NDArray[np.int64], dropped: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Chooses each document's first match with one that is not dropped, and then sets its own bit in `dropped`."""
