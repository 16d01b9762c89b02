"""One shard of a finished dataset, in whichever formats it was written."""

import collections
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.measure import edges_of
from ..data.provenance import position_of
from ..errors import DataError, Place
from ..outputs import FORMAT_NAMES, format_named
from ..outputs.shard_format import Pieces, RowFile, Series, ShardInfo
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
        """Reads the file, position, key and length of each document."""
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
        """Gives the number of the document's file among the manifest's inputs, and its place in that file."""
        found = index.slice(document, 1).to_pylist()[0]
        with blaming(self.folder, self.index_file):
            file = self._inputs[found["file"]]
        return found["file"], Place(file.path, file.unit, position_of(found))

    def origin(self, index: pa.Table, document: int) -> Place:
        """Gives where the document first came from, through however many datasets."""
        found = index.slice(document, 1).to_pylist()[0]
        if found.get("origin") is None:
            return self.provenance(index, document)[1]
        with blaming(self.folder, self.index_file):
            file = self._origins[found["origin"]]
        return Place(file.path, file.unit, position_of(found | {"position": found["origin_position"]}))

    def row_files(self) -> list[DataFile]:
        """Lists the file that holds the rows in each format, the quickest to read first."""
        files = [file for file in self.files if file.path.endswith(format_named(file.format).extensions[0])]
        return sorted(files, key=lambda file: FORMAT_NAMES.index(file.format))

    def stem_of(self, row_file: DataFile) -> str:
        return f"{self.folder}/{row_file.path}".removesuffix(format_named(row_file.format).extensions[0])

    def ids_in(self, file: DataFile) -> np.ndarray | None:
        """Reads all ids, end to end. Gives None if `columns` left them out of this format."""
        require_present(self.folder, file)
        with blaming(self.folder, file):
            return format_named(file.format).read_ids(self.stem_of(file), self.info)


class MissingColumn(DataError):
    """A sign that the job left the ids or their mask out of its files."""


class Excerpts:
    """Any stretches of a shard's ids or loss mask, read with as little else as the format allows.

    A stretch counts tokens from the start of the shard. Hashes are not checked, which would take whole files.
    """

    def __init__(self, shard: Shard, index: pa.Table, series: Series) -> None:
        self._shard, self._series, mask = shard, series, shard.info.tokens.mask
        self._is_all_trained = series == "mask" and (not mask or mask.trains_all)
        holders = [file for file in shard.row_files() if series == "ids" or format_named(file.format).holds_mask]
        self._file = file = (holders or shard.row_files())[0]
        #: The least that can be read alone.
        self.piece = "token"
        self._pieces = Pieces(lambda wanted: [None] * len(wanted))
        self._edges = np.zeros(0, np.int64)  # the token with which each piece begins, and then the shard's end
        if series == "ids" or (mask and holders):
            require_present(shard.folder, file)
            format, row_file = format_named(file.format), RowFile(file.path, file.bytes, file.rows)
            self.piece = format.piece
            with blaming(shard.folder, file):
                self._pieces = format.pieces(shard.stem_of(file), shard.info, series, row_file)
                if format.piece != "token":
                    edges, first_rows = edges_of(shard.info.packing.row_lengths(index)), self._pieces.first_rows
                    self._edges = edges if first_rows is None else edges[first_rows]
        self.bytes_held = self._pieces.bytes_held + self._edges.nbytes

    def around(self, stretch: range) -> range:
        """Widens a stretch to all that has to be read for it."""
        return self._tokens_of(self._pieces_with(stretch))

    def read(self, stretches: Sequence[range]) -> list[np.ndarray]:
        """Reads the stretches, and no piece twice for those that need the same ones."""
        needing = collections.defaultdict(list)
        for stretch in stretches:
            needing[self._pieces_with(stretch)].append(stretch)
        wanted, found = sorted(needing, key=lambda pieces: (pieces.start, pieces.stop)), {}
        with blaming(self._shard.folder, self._file):
            for pieces, stored in zip(wanted, self._pieces.read(wanted), strict=True):
                tokens = self._tokens_of(pieces)
                items = self._checked(stored, len(tokens))
                for stretch in needing[pieces]:
                    own = items[stretch.start - tokens.start : stretch.stop - tokens.start]
                    found[stretch] = own if stretch == tokens else own.copy()  # which lets go of the rest
        return [found[stretch] for stretch in stretches]

    def joined(self, groups: Sequence[Sequence[range]]) -> list[np.ndarray]:
        """Reads groups of stretches, such as those of a document, and joins each group."""
        parts = iter(self.read([stretch for group in groups for stretch in group]))
        return [np.concatenate([next(parts) for _ in group]) for group in groups]

    def _pieces_with(self, stretch: range) -> range:
        """Gives the pieces that hold a stretch. An empty one gets a piece too, which shows if the column is there."""
        if self.piece == "token":
            return stretch
        first = max(int(self._edges.searchsorted(min(stretch.start, self._shard.tokens - 1), "right")) - 1, 0)
        return range(first, max(int(self._edges.searchsorted(stretch.stop)), first + 1))

    def _tokens_of(self, pieces: range) -> range:
        return pieces if self.piece == "token" else range(self._edges[pieces.start], self._edges[pieces.stop])

    def _checked(self, items: np.ndarray | None, count: int) -> np.ndarray:
        if items is None and self._is_all_trained:
            return np.broadcast_to(np.int8(1), count)
        if items is None:
            column = self._shard.info.column_of(self._series)
            raise MissingColumn(f"{self._shard.folder}/{self._file.path} has no column {column}.")
        if len(items) != count:
            raise ValueError(f"it has {len(items):,} tokens where its index has {count:,}")
        return items
