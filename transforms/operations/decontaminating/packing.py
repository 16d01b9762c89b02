"""Folds the evaluation items at launch, and packs those that can match into a file for the workers."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import whole
from ...errors import Advice, ConfigError, Option, listed
from ...storage.shipping import ShippedFile
from .folding import word_folder
from .items import ItemFiles, ItemReader

# Of the items that are long enough. Together they bound an index at about 250 MB.
MAX_ITEMS = 400_000
MAX_WORDS = 12_000_000
MAX_BYTES = 80_000_000  # kPlaceBits in ngram_index.h must be able to address them

_NAME_COLUMNS = Advice.of("Name fewer files, or only the fields that matter with {}", Option("columns"))
_SHORTEN = Advice.of("Check the path, or match fewer words with {}", Option("ngram"))


class PackedItems(NamedTuple):
    file: ShippedFile
    #: Of the items and their places, but not of the files' names.
    sha256: str
    total: int
    too_short: int
    #: The paths of the files in which no item is long enough.
    idle_files: Sequence[str]


def pack_items(groups: Sequence[ItemFiles], ngram: int) -> PackedItems:
    reader, digest, kept, count = ItemReader(groups, ngram), _Digest(), _LongItems(ngram), 0
    for items in reader.tables():
        count += items.num_rows
        digest.update(items)
        kept.add(items)
    paths = [path for path, _ in reader.files]
    if not kept.count:
        found = f"None of the {count:,} evaluation items in {listed(paths, 3)} has {ngram:,} words"
        raise ConfigError(f"{found}, so no document could match.", "path", advice=[_SHORTEN])
    sha256 = digest.finish(list(reader.columns))
    legend = json.dumps({"ngram": ngram, "files": reader.files, "columns": list(reader.columns)})
    name = f"evaluation-items-{hashlib.sha256(f'{sha256}{legend}'.encode()).hexdigest()[:32]}.arrow"
    idle_files = [path for number, path in enumerate(paths) if number not in kept.files]
    file = ShippedFile.named(name, lambda: kept.pack(legend))
    return PackedItems(file, sha256, count, count - kept.count, idle_files)


class _LongItems:
    def __init__(self, ngram: int) -> None:
        self._ngram = ngram
        self._tables: list[pa.Table] = []
        self._texts: list[pa.Buffer] = []
        self._words = self._bytes = self.count = 0
        self.files: set[int] = set()

    def add(self, items: pa.Table) -> None:
        too_many_bytes = f"{MAX_BYTES:,} bytes of text"
        if (folded := word_folder().fold(whole(items["text"]), self._ngram, MAX_BYTES)) is None:
            raise _too_large(too_many_bytes)
        offsets, data, word_count = folded
        sizes = np.diff(np.frombuffer(offsets, np.int64))
        items = items.set_column(0, "size", pa.array(sizes)).filter(sizes > 0)
        self.count += items.num_rows
        self._words += word_count
        self._bytes += data.size + (pc.sum(pc.binary_length(items["key"])).as_py() or 0)
        if self._bytes > MAX_BYTES:
            raise _too_large(too_many_bytes)
        if self._words > MAX_WORDS:
            raise _too_large(f"{MAX_WORDS:,} words")
        if self.count > MAX_ITEMS:
            raise _too_large(f"{MAX_ITEMS:,} items")
        self._tables.append(items)
        self._texts.append(data)
        self.files.update(items["file"].unique().to_pylist())

    def pack(self, legend: str) -> bytes:
        """An Arrow stream of the items' sizes and places, and after it their words."""
        table = pa.concat_tables(self._tables).replace_schema_metadata({"legend": legend})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        packed = b"".join([sink.getvalue(), *self._texts])
        self._tables.clear()
        self._texts.clear()
        pa.default_memory_pool().release_unused()  # since local workers are threads of this process
        return packed


def _too_large(limit: str) -> ConfigError:
    reason = f"The evaluation files hold more than {limit}, which is the most that Decontaminate takes."
    return ConfigError(reason, "path", advice=[_NAME_COLUMNS])


class _Digest:
    """Each field is hashed apart, so it does not matter where batches end."""

    def __init__(self) -> None:
        self._parts = [hashlib.sha256() for _ in range(7)]

    def update(self, items: pa.Table) -> None:
        fields = [items[name].to_numpy() for name in ("file", "position", "column")]
        for name in ("text", "key"):
            values = whole(items[name]).cast(pa.large_binary()).fill_null(b"")
            lengths = pc.binary_length(values).to_numpy()
            fields += [lengths, memoryview(values.buffers()[2] or b"")[: lengths.sum()]]
        for part, field in zip(self._parts, fields, strict=True):
            part.update(field)

    def finish(self, columns: Sequence[str]) -> str:
        return hashlib.sha256(json.dumps([columns, *(part.hexdigest() for part in self._parts)]).encode()).hexdigest()
