import numpy as np
import pyarrow as pa

def judge(
    texts: pa.Array, traits: np.ndarray, limits: np.ndarray, is_english: bool, cleans: bool
) -> tuple[np.ndarray, np.ndarray, pa.Buffer]: ...
