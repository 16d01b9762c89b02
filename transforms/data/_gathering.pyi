import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

def gather(
    buffers: list[pa.Buffer], sources: NDArray[np.int64], starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> pa.Buffer:
    """Stretch n is `sizes[n]` bytes of `buffers[sources[n]]`, from `starts[n]` on."""
