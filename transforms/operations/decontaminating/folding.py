"""The fixed table that says what a word is, so that no match depends on a Python's own version of Unicode."""

import functools
import json
import re
import unicodedata
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from ._ngrams import WordFolder

_CODE_POINTS = 0x110000
_REPLACED = 6  # of CharRole in word_folder.h
# How these two turn into each other is arithmetic, and the same in every version of Unicode.
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
_HANGUL_LETTERS = re.compile("[\u1100-\u11ff]+")


def folding_tables() -> tuple[NDArray[np.uint32], bytes]:
    """Gives the roles and the replacements of word_folder.h. Roles are stored as each run's start and value."""
    stored = json.loads(resources.files(__package__).joinpath("folding.json").read_bytes())
    starts, values = np.array(stored["roles"]).T
    roles = values.astype(np.uint32).repeat(np.diff(starts, append=_CODE_POINTS))
    replaced = dict(stored["replacements"])
    replaced |= {code: unicodedata.normalize("NFD", chr(code)) for code in _HANGUL_SYLLABLES}
    sized = [bytes([len(text)]) + text for text in map(str.encode, replaced.values())]
    roles[list(replaced)] = _REPLACED + np.cumsum([0, *map(len, sized[:-1])])
    return roles, b"".join(sized)


@functools.cache
def word_folder() -> WordFolder:
    return WordFolder(*folding_tables())


def readable(folded: bytes) -> str:
    """Spells folded words as they are shown, with Korean in syllables again."""
    return _HANGUL_LETTERS.sub(lambda letters: unicodedata.normalize("NFC", letters[0]), folded.decode().rstrip(" "))
