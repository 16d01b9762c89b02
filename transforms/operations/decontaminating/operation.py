"""Drops the documents that share words with an evaluation item, and says what each matched."""

import dataclasses
import json
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...data.documents import Json
from ...storage.shipping import ShippedFile
from ..operation import Outcome, TextOperation, text_column
from ._ngrams import ItemIndex
from .folding import readable, word_folder
from .packing import Legend

CONTAMINATED = "contaminated"

_MAX_LOADED = 8

# By path. An index outlives bundles and DoFns, and threads share it.
_loaded: dict[str, "LoadedItems"] = {}
_lock = threading.Lock()


class LoadedItems:
    def __init__(self, packed: bytes) -> None:
        self._places = pa.ipc.open_stream(packed).read_all().combine_chunks()
        self._legend = Legend(*json.loads(self._places.schema.metadata[b"legend"]))
        self._starts = np.append(0, np.cumsum(self._places["size"].to_numpy()))
        buffers = [None, pa.py_buffer(self._starts), pa.py_buffer(packed).slice(len(packed) - self._starts[-1])]
        texts = pa.Array.from_buffers(pa.large_binary(), self._places.num_rows, buffers)
        self._index = ItemIndex(word_folder(), texts, self._places["kind"].to_numpy(), self._legend.ngram)

    def matches(self, texts: pa.Array) -> dict[int, Json]:
        """Gives for each row that has any its first match, and the first item that has it."""
        if not (found := self._index.find(texts)):
            return {}
        places = self._places.take(self._starts.searchsorted([offset for _, offset, _ in found], "right") - 1)
        return {
            row: self._legend.place_of(place) | {"words": readable(words)}
            for (row, _, words), place in zip(found, places.to_pylist(), strict=True)
        }


def _index_of(file: ShippedFile) -> LoadedItems:
    with _lock:
        known = _loaded.pop(file.path, None)
        _loaded[file.path] = known or LoadedItems(file.read("file of evaluation items"))
        if len(_loaded) > _MAX_LOADED:
            del _loaded[next(iter(_loaded))]
        return _loaded[file.path]


@dataclasses.dataclass
class DropContaminated(TextOperation):
    items: ShippedFile
    notes: Mapping[str, int]
    warnings: Sequence[str] = ()
    short_items: Sequence[Json] = ()
    step = "Decontaminate"

    @property
    def job_notes(self) -> Mapping[str, int]:
        return self.notes

    @property
    def shipped_files(self) -> list[ShippedFile]:
        return [self.items]

    def setup(self, shipping_folders: Sequence[str]) -> None:
        # It is loaded only when rows come: a job that restarts after it finished has none, and no staging either.
        self.items = self.items.also_in(shipping_folders)

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        texts, problems = text_column(self.column, columns[self.column], table)
        if not (matches := _index_of(self.items).matches(texts)):
            return Outcome({}, problems)
        return Outcome({}, problems, dropped={CONTAMINATED: np.array(list(matches))}, listed={"contaminated": matches})
