"""Keys that look random, and are the same on every run."""

import numpy as np

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def scrambled(numbers: np.ndarray, salt: int | np.ndarray = 0) -> np.ndarray:
    """Gives random-looking keys, by SplitMix64. With one salt, different numbers give different keys."""
    keys = numbers.astype(np.uint64) + (np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)) * _STEP
    for shift, factor in _MIXING:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))
