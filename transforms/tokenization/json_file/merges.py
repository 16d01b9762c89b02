"""Parses a tokenizer.json, and leaves its merges to the core. A large vocabulary has half a million."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..core import _core
from ..files.contents import TokenizerFile


class StoredMerges(Sequence[Any]):
    """They become Python objects only if they are looked at, as when one is wrong."""

    def __init__(self, merges: _core.MergeList, text: memoryview) -> None:
        self._merges, self._text = merges, text

    @functools.cached_property
    def _parsed(self) -> list[Any]:
        return json.loads(bytes(self._text))

    def __len__(self) -> int:
        return len(self._merges)

    def __getitem__(self, index: Any) -> Any:
        return self._parsed[index]

    def rules(self, ids: dict[str, int]) -> NDArray[np.uint32] | None:
        """Left, right and result. None if a token is missing."""
        rows = np.empty(3 * len(self), np.uint32)
        if not self._merges.look_up(pa.array(list(ids), pa.large_string()), rows):
            return None
        return np.fromiter(ids.values(), np.uint32, len(ids))[rows].reshape(-1, 3)


def parse(file: TokenizerFile, parse_float: Callable[[str], float]) -> dict[str, Any]:
    merges = _core.MergeList()
    if (place := merges.read(file.content)) is None:
        return file.json_object(parse_float)
    others = dataclasses.replace(file, content=b"[]".join([file.content[: place.start], file.content[place.stop :]]))
    whole = others.json_object(parse_float)
    whole["model"]["merges"] = StoredMerges(merges, memoryview(file.content)[place])
    return whole
