import numpy as np
import pyarrow as pa

class Aligner:
    def __init__(self, spellings: pa.Array, takes_space_after: np.ndarray) -> None:
        """Both go by id."""

    def mark(
        self, texts: pa.Array, edge_offsets: np.ndarray, edges: np.ndarray, id_offsets: np.ndarray, ids: np.ndarray
    ) -> tuple[np.ndarray, list[int]]:
        """Returns a 1 for each id that overlaps a span of its text, and the rows whose ids do not spell their text.

        A row's edges are the start and the end of each span, in bytes.
        """
