"""Folds the evaluation items at launch, and packs the texts that can match into a file for the workers."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import whole
from ...data.documents import Json
from ...data.provenance import position_of
from ...errors import Advice, ConfigError, Option, listed
from ...storage.shipping import ShippedFile
from .folding import word_folder
from .questions import Kind, texts_of
from .records import EvaluationFile, RecordReader

# Of the texts that can match. Together they bound an index at about 250 MB.
MAX_TEXTS = 400_000
MAX_WORDS = 12_000_000
MAX_BYTES = 80_000_000  # kPlaceBits in ngram_index.h must be able to address them

_TABLE_TEXTS = 10_000
# `file` and `column` are numbers, which stand for the entries of a Legend.
_TEXTS = pa.schema(
    {
        "text": pa.large_binary(),
        "kind": pa.uint8(),
        "file": pa.int32(),
        "position": pa.int64(),
        "key": pa.string(),
        "column": pa.int32(),
    }
)

_NAME_COLUMNS = Advice.of("Name fewer files, or only the fields that matter with {}", Option("columns"))
_SHORTEN = Advice.of("Check the path, or match fewer words with {}", Option("ngram"))


class Legend(NamedTuple):
    ngram: int
    #: The path of each, and what its positions count.
    files: list[tuple[str, str]]
    columns: list[str]

    def place_of(self, row: Json) -> Json:
        path, unit = self.files[row["file"]]
        return {"file": path, "unit": unit, "position": position_of(row), "column": self.columns[row["column"]]}


class PackedItems(NamedTuple):
    file: ShippedFile
    #: Of the texts and their places, but not of the files' names.
    sha256: str
    legend: Legend
    questions: int
    too_short: pa.Table
    #: The paths of the files that hold no string.
    empty_files: Sequence[str]

    def short_items(self) -> Iterator[Json]:
        for batch in self.too_short.to_batches(_TABLE_TEXTS):
            yield from (self.legend.place_of(row) | {"text": row["text"].decode()} for row in batch.to_pylist())


def pack_items(sources: Sequence[EvaluationFile], columns: Sequence[str], ngram: int) -> PackedItems:
    legend = Legend(ngram, [(file.path, reader.unit) for reader, file in sources], [])
    reader, digest, kept = RecordReader(columns), hashlib.sha256(), _KeptTexts(ngram)
    for rows in _rows(reader, sources, legend):
        encoded, *others = zip(*rows, strict=True)
        digest.update(b"".join([json.dumps([list(map(len, encoded)), *others]).encode(), *encoded]))
        kept.add(pa.table(list(map(list, [encoded, *others])), schema=_TEXTS))
    reader.require_strings(legend.columns)
    paths = [path for path, _ in legend.files]
    if not kept.count:
        found = f"None of the {kept.questions:,} evaluation items in {listed(paths, 3)} is long enough"
        raise ConfigError(f"{found}, so no document could match.", "path", advice=[_SHORTEN])
    digest.update(json.dumps(legend.columns).encode())
    sha256, stored_legend = digest.hexdigest(), json.dumps(legend)
    name = f"evaluation-items-{hashlib.sha256(f'{sha256}{stored_legend}'.encode()).hexdigest()[:32]}.arrow"
    file = ShippedFile.named(name, lambda: kept.pack(stored_legend))
    empty_files = [path for number, path in enumerate(paths) if number not in kept.files]
    return PackedItems(file, sha256, legend, kept.questions, pa.concat_tables(kept.too_short), empty_files)


def _rows(reader: RecordReader, sources: Sequence[EvaluationFile], legend: Legend) -> Iterator[list[tuple[Any, ...]]]:
    """Gives rows of _TEXTS, some whole records at a time, and fills the legend. Only texts decide where a list ends."""
    rows, size, columns = [], 0, dict[str, int]()
    for number, source in enumerate(sources):
        for place, record in reader.records(source):
            legend.files[number] = place.path, place.unit
            position, key = (None, place.position) if isinstance(place.position, str) else (place.position, None)
            for text, column, kind in texts_of(record):
                encoded = text.encode(errors="replace")  # JSON may hold half a surrogate pair
                rows.append((encoded, int(kind), number, position, key, columns.setdefault(column, len(columns))))
                size += len(encoded)
            if len(rows) >= _TABLE_TEXTS or size >= MAX_BYTES // 16:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows
    legend.columns.extend(columns)


class _KeptTexts:
    def __init__(self, ngram: int) -> None:
        self._ngram = ngram
        self._tables: list[pa.Table] = []
        self._texts: list[pa.Buffer] = []
        self._words = self._bytes = self.count = self.questions = 0
        self.files: set[int] = set()
        self.too_short: list[pa.Table] = []

    def add(self, texts: pa.Table) -> None:
        too_many_bytes = f"{MAX_BYTES:,} bytes of text"
        if (buffers := word_folder().fold(whole(texts["text"]), MAX_BYTES)) is None:
            raise _too_large(too_many_bytes)
        folded = pa.Array.from_buffers(pa.large_binary(), texts.num_rows, [None, *buffers])
        given = texts["kind"].to_numpy()
        kinds = word_folder().choose_kinds(folded, given, self._ngram)
        self.questions += int((given == Kind.QUESTION).sum())
        self.files.update(texts["file"].unique().to_pylist())
        self.too_short.append(texts.filter(kinds == Kind.TOO_SHORT))

        is_kept = kinds < Kind.UNUSED
        folded = folded.filter(is_kept)
        sizes = pc.binary_length(folded)
        places = texts.set_column(1, "kind", pa.array(kinds)).filter(is_kept).set_column(0, "size", sizes)
        words = folded.buffers()[2].slice(0, sizes.to_numpy().sum())
        self.count += places.num_rows
        self._words += words.to_pybytes().count(b" ")
        self._bytes += words.size + (pc.sum(pc.binary_length(places["key"])).as_py() or 0)
        if self._bytes > MAX_BYTES:
            raise _too_large(too_many_bytes)
        if self._words > MAX_WORDS:
            raise _too_large(f"{MAX_WORDS:,} words")
        if self.count > MAX_TEXTS:
            raise _too_large(f"{MAX_TEXTS:,} strings")
        self._tables.append(places)
        self._texts.append(words)

    def pack(self, legend: str) -> bytes:
        """Gives an Arrow stream of the texts' sizes, kinds and places, and after it their words."""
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
