"""The package's fixed Unicode data, taken from the reference libraries so that ids never depend on a worker's own."""

import functools
import json
from importlib import resources
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Reference = Literal["tokenizers", "tiktoken"]

CODE_POINTS = 0x110000

# The bits of CharFlag in core/characters.h.
_NUMBER, _UNSTABLE = 2, 128
_FLAGS = {1: ["L"], 4: ["space"], 8: ["Lu", "Lt"], 16: ["Lm", "Lo", "M"], 32: ["M"], 64: ["single_word"]}
_HANGUL_VOWELS_AND_TRAILS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]


class NfcTables(NamedTuple):
    combining: list[list[int]]
    decompositions: list[list[int]]
    compositions: list[list[int]]


@functools.cache
def _tables() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("unicode_tables.json").read_bytes())


def nfc_tables() -> NfcTables:
    return NfcTables(*(_tables()[name] for name in NfcTables._fields))


def members(name: str, reference: Reference = "tokenizers") -> NDArray[np.bool_]:
    """Tells which code points are in a category, a script, "space" or "word". None are, if the name is unknown."""
    classes = _tables()["tokenizers"] | _tables()[reference]
    parts = [name] if name in classes else [part for part in classes if len(part) == 2 and part[0] == name]
    found = np.zeros(CODE_POINTS, np.bool_)
    for part in parts:
        for first, end in zip(classes[part][::2], classes[part][1::2], strict=True):
            found[first:end] = True
    return found


def lowercase_letters() -> dict[int, list[int]]:
    return {code: lower for code, *lower in _tables()["lowercase"]}


@functools.cache
def grapheme_kinds() -> bytes:
    """Gives the table of core/precompiled.h. It is stored as where each run of one value starts, and that value."""
    starts, values = np.array(_tables()["graphemes"]).T
    return values.astype(np.uint8).repeat(np.diff(starts, append=CODE_POINTS)).tobytes()


def _unstable() -> list[int]:
    """Gives a superset of what NFC may change, reorder or join to the character before."""
    tables = nfc_tables()
    joining = {code for code, _ in tables.combining} | {second for _, second, _ in tables.compositions}
    composed = {result for _, _, result in tables.compositions}
    changing = [code for code, first, *_ in tables.decompositions if code not in composed or first in joining]
    return [*joining, *changing, *_HANGUL_VOWELS_AND_TRAILS]


@functools.cache
def character_flags(number_class: str) -> NDArray[np.uint8]:
    """Gives the core's table of characters. `Digits` knows more numbers ("numeric") than the patterns do ("N")."""
    flags = np.zeros(CODE_POINTS, np.uint8)
    for bit, names in (_FLAGS | {_NUMBER: [number_class]}).items():
        for name in names:
            flags[members(name)] |= bit
    flags[_unstable()] |= _UNSTABLE
    return flags
