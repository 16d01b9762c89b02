import numpy as np
import pyarrow as pa

def mark_tokens(
    texts: pa.Array,
    edge_offsets: np.ndarray,
    edges: np.ndarray,
    id_offsets: np.ndarray,
    ids: np.ndarray,
    spellings: pa.Array,
    takes_space_after: np.ndarray,
) -> tuple[np.ndarray, list[int]]:
    """Returns a 1 for each id that overlaps a span of its text, and the rows whose ids do not spell their text.

    A row's edges are the start and the end of each span, in bytes. `spellings` and `takes_space_after` go by id.
    """
