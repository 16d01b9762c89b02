import numpy as np
from numpy.typing import NDArray

def divide(ids: NDArray[np.uint32], low: NDArray[np.uint16], high: NDArray[np.uint8]) -> bool:
    """False if an id has more than 18 bits."""

def join(low: NDArray[np.uint16], high: NDArray[np.uint8], ids: NDArray[np.uint32]) -> None: ...
