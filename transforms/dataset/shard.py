"""One shard of a finished dataset, in whichever formats it was written."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.provenance import position_of
from ..errors import DataError, Place
from ..outputs import FORMAT_NAMES, format_named
from ..outputs.shard_format import ShardInfo
from .folder import blaming, require_present
from .manifest import DataFile, IndexFile, Manifest


class Shard:
    def __init__(self, folder: str, manifest: Manifest, index_file: IndexFile, files: list[DataFile]) -> None:
        self.folder, self.index_file, self.files = folder, index_file, files
        self.split, self.number = index_file.split, index_file.shard
        self.documents, self.tokens = index_file.rows, index_file.tokens
        self.info = ShardInfo(
            manifest.token_columns, np.dtype(manifest.id_type), self.tokens, self.number, manifest.packing
        )
        self._inputs, self._origins = manifest.inputs, manifest.origins

    def index(self) -> pa.Table:
        """File, position, key and length of each document."""
        return pa.concat_tables(self.index_parts())

    def index_parts(self) -> Iterator[pa.Table]:
        require_present(self.folder, self.index_file)
        content = storage.read_bytes(f"{self.folder}/{self.index_file.path}")
        with blaming(self.folder, self.index_file):
            if hashlib.sha256(content).hexdigest() != self.index_file.sha256:
                raise ValueError("its SHA-256 is not the manifest's")
            file = pa.ipc.open_file(content)
            yield from (pa.table(file.get_batch(number)) for number in range(file.num_record_batches))

    def provenance(self, index: pa.Table, document: int) -> tuple[int, Place]:
        """The number of the document's file among the manifest's inputs, and its place in that file."""
        found = index.slice(document, 1).to_pylist()[0]
        with blaming(self.folder, self.index_file):
            file = self._inputs[found["file"]]
        return found["file"], Place(file.path, file.unit, position_of(found))

    def origin(self, index: pa.Table, document: int) -> Place:
        """Where the document first came from, through however many datasets."""
        found = index.slice(document, 1).to_pylist()[0]
        if found.get("origin") is None:
            return self.provenance(index, document)[1]
        with blaming(self.folder, self.index_file):
            file = self._origins[found["origin"]]
        return Place(file.path, file.unit, position_of(found | {"position": found["origin_position"]}))

    def row_files(self) -> list[DataFile]:
        """The file that holds the rows in each format, the quickest to read first."""
        files = [file for file in self.files if file.path.endswith(format_named(file.format).extensions[0])]
        return sorted(files, key=lambda file: FORMAT_NAMES.index(file.format))

    def ids_in(self, file: DataFile) -> np.ndarray | None:
        """All ids end to end, or None if `columns` left them out of this format."""
        require_present(self.folder, file)
        with blaming(self.folder, file):
            return format_named(file.format).read_ids(f"{self.folder}/{stem_of(file)}", self.info)

    def ids(self) -> np.ndarray:
        file = self.row_files()[0]
        if (ids := self.ids_in(file)) is None:
            raise DataError(f"{self.folder}/{file.path} has no column {self.info.tokens.ids}.")
        if len(ids) != self.tokens:
            raise DataError(f"{self.folder}/{file.path} has {len(ids):,} tokens, and its index {self.tokens:,}.")
        return ids

    def mask_in(self, file: DataFile) -> np.ndarray | None:
        """The loss mask of all ids, or None if this format does not have it."""
        format = format_named(file.format)
        if not self.info.tokens.mask or not format.holds_mask:
            return None
        require_present(self.folder, file)
        with blaming(self.folder, file):
            return format.read_mask(f"{self.folder}/{stem_of(file)}", self.info)

    def mask(self) -> np.ndarray:
        """Ones if every token is trained, as in a dataset that has no loss mask."""
        if not (known := self.info.tokens.mask):
            return np.broadcast_to(np.int8(1), self.tokens)
        for file in self.row_files():
            if (mask := self.mask_in(file)) is not None:
                if len(mask) != self.tokens:
                    found = f"a loss mask for {len(mask):,} tokens"
                    raise DataError(f"{self.folder}/{file.path} has {found}, and its index {self.tokens:,} tokens.")
                return mask
        if not known.trains_all:
            raise DataError(f"{self.folder}/{self.row_files()[0].path} has no column {known.column}.")
        return np.broadcast_to(np.int8(1), self.tokens)


def stem_of(row_file: DataFile) -> str:
    return row_file.path.removesuffix(format_named(row_file.format).extensions[0])
