"""All that writing, reading and verifying need to know about a format."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.packing import EndToEnd, Packing, Unpacked
from ..data.tokens import TokenColumns

#: Opens the shard's file with the given extension.
CreateFile = Callable[[str], BinaryIO]
AddRows = Callable[[pa.Table], None]
#: What a shard has for each token. The mask is read unshifted, as int8, and only from a shard that has one.
Series = Literal["ids", "mask"]

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no name, no time, and an unknown system


@dataclasses.dataclass(frozen=True)
class ShardInfo:
    tokens: TokenColumns
    id_type: np.dtype
    token_count: int
    number: int = 0  # in its split
    packing: Packing = dataclasses.field(default_factory=Unpacked)

    def column_of(self, series: Series) -> str:
        return self.tokens.mask.column if series == "mask" and self.tokens.mask else self.tokens.ids

    def typed(self, stored: np.ndarray, series: Series) -> np.ndarray:
        """Converts stored items to the type in which the series is read."""
        return stored.astype(self.id_type if series == "ids" else np.int8, copy=False)


class Pieces(NamedTuple):
    """The ids or the mask of a shard, divided into the least amounts that can be read alone. No file is kept open."""

    #: Takes ascending ranges of pieces. Gives the items of each range, or None if the file lacks the column.
    read: Callable[[Sequence[range]], Iterable[np.ndarray | None]]
    #: The row with which each piece begins, and last the number of rows. Only groups have these.
    first_rows: np.ndarray | None = None
    bytes_held: int = 0


class WrittenShard(NamedTuple):
    stem: str
    split: str
    info: ShardInfo


class RowFile(NamedTuple):
    """The file that has a shard's rows."""

    name: str  # without its folder
    bytes: int
    rows: int


class TrainerPaths(NamedTuple):
    arguments_file: str  # for arguments that are too many for a command line
    cache: str  # a folder that only this dataset has, for what a trainer derives from it


class TrainerArguments(NamedTuple):
    trainer: str
    words: list[str]
    warnings: list[str]
    file_content: bytes | None = None
    code: Sequence[str] = ()  # lines of Python, for a trainer that has no command line


class ShardFormat(abc.ABC):
    #: A shard's files are named PREFIX-00000, which is their stem, and one of the extensions. The first has the rows.
    #: A prefix that ends in a dot gets no hyphen.
    prefix: str
    extensions: tuple[str, ...]
    #: The name of a file beside a split's shards that describes them all.
    split_file: str | None = None
    #: False if it has a place for nothing but the ids.
    holds_columns = True
    #: False if it has no place for a loss mask.
    holds_mask = True
    holds_tokenizer_name = False
    #: The least that can be read alone: a token, a row or a group of rows.
    piece: Literal["token", "row", "group"]
    max_bytes = 2**63 - 1
    #: The most that a shard has besides what `row_bytes` counts.
    header_bytes = 0
    #: What it must know of each document besides its columns. Unless they are packed, its rows end with this column.
    side_column: pa.Field | None = None

    def extensions_of(self, tokens: TokenColumns) -> tuple[str, ...]:
        """Gives the extensions of a shard with these columns."""
        return self.extensions

    def side_values(self, documents: pa.Table, provenance: pa.Table) -> pa.Array:
        raise NotImplementedError

    def header_bytes_of(self, tokens: TokenColumns) -> int:
        return self.header_bytes

    def has_plain_ids(self, shard: ShardInfo) -> bool:
        """Tells whether its first file is the rows' ids end to end, in the shard's type, and nothing else."""
        return False

    def describe_split(self, files: Sequence[RowFile], tokens: TokenColumns) -> bytes:
        """Gives the content of `split_file`."""
        raise NotImplementedError

    @abc.abstractmethod
    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        """Gives the bytes that each document adds to the shard's largest file. Shards are cut by this.

        `documents` end with the side column, if the format has one and they are not packed.
        """

    @abc.abstractmethod
    def writing(self, create: CreateFile, shard: ShardInfo) -> contextlib.AbstractContextManager[AddRows]:
        """Writes the rows that the block adds, in tables that are never empty. The caller closes the files."""

    @abc.abstractmethod
    def parts(self, stem: str, shard: ShardInfo, series: Series) -> Iterator[np.ndarray]:
        """Reads the series from start to end, some MB at a time. Gives nothing if the file lacks the column."""

    @abc.abstractmethod
    def pieces(self, stem: str, shard: ShardInfo, series: Series, file: RowFile) -> Pieces:
        """Prepares to read the series in any order."""

    def read_ids(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        """Reads all ids. Gives None if the rows have none."""
        return joined(self.parts(stem, shard, "ids"))

    def read_mask(self, stem: str, shard: ShardInfo) -> np.ndarray | None:
        """Reads the loss mask of all ids. Gives None if the rows have none."""
        return joined(self.parts(stem, shard, "mask")) if self.holds_mask and shard.tokens.mask else None

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        """Gives each fault with the extension of its file. Hashes and ids are checked elsewhere."""
        return iter(())

    def file_bytes(self, shard: ShardInfo) -> int | None:
        """Gives the size of the file that has the rows, if it follows from the number of tokens."""
        return None

    def warnings(self, largest: ShardInfo) -> list[str]:
        """Says what the format's usual trainers cannot do with shards like this."""
        return []

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        """Says how each of the format's trainers reads these shards."""
        return []


def leaves_room(packing: Packing) -> bool:
    """Tells whether any packed row may be short, and not only a shard's last. All but one are then over half full."""
    return bool(packing.length) and not isinstance(packing, EndToEnd)


def joined(parts: Iterable[np.ndarray]) -> np.ndarray | None:
    """Joins arrays without holding them all twice. Gives None if there are none."""
    found, item_type = bytearray(), None
    for part in parts:
        found += part.data
        item_type = part.dtype
    return None if item_type is None else np.frombuffer(found, item_type)


def items(lists: pa.ChunkedArray) -> np.ndarray:
    """Gives the items of all lists, end to end. Raises ValueError if one is null."""
    flat = lists.combine_chunks().flatten()
    if flat.null_count:
        raise ValueError("a list has a null in it")
    return flat.to_numpy()


def open_for_a_little(path: str) -> BinaryIO:
    """Opens a file so that, in a bucket, nothing is fetched ahead of what is read."""
    return storage.open_read(path, end=1)


def gzipped(content: bytes) -> bytes:
    """Compresses to the same bytes at any time and on any machine.

    Arrow brings its own zlib, and the manifest has Arrow's version. Python's zlib is whichever the system has.
    """
    return _GZIP_HEADER + pa.Codec("gzip", 6).compress(content, asbytes=True)[len(_GZIP_HEADER) :]
