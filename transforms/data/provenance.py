"""Where a batch and each of its rows came from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .. import storage
from ..errors import Place

#: Of each row: its file among the reader's files, its line or row from 1, and a sample's key.
PROVENANCE = pa.schema([("file", pa.int32()), ("position", pa.int64()), ("key", pa.string())])

#: Of a row that was read from a dataset: its original file, among that dataset's inputs and then its origins.
ORIGINS = pa.schema([("origin", pa.int32()), ("origin_position", pa.int64())])
#: Once rows have been added, a number that the rows of one record share within their batch.
RECORD = "record"
#: Of a chat, the hash of its first question. ChatEncode gives it as a column too, which ordinary elements keep.
QUESTION = "question_hash"
#: A note that counts the chats which did not keep it.
LOST_QUESTIONS = "chats_without_question"

#: `Origin.reader` of rows that came from ordinary Beam elements, and the path that they are counted under.
NO_READER = -1
ROWS_PATH = "(rows)"
NO_TASK = -1


class Origin(NamedTuple):
    reader: int  # in the order in which readers were applied to the pipeline
    work_unit: int
    work_unit_count: int
    sequence: int  # among the work unit's batches
    last: bool
    input_bytes: int = 0  # what this batch took from its files
    job_bytes: int = 0  # the size of all of the reader's files
    receipts: Sequence[str] | None = None  # if given, the work unit is staged, and this empty batch stands for it
    task: int = NO_TASK  # the first of the work units that one worker reads together with this one


class StoredIds(NamedTuple):
    """Ids that were read from a dataset's file, byte for byte."""

    path: str
    start: int
    content: pa.Buffer


class FileTally(NamedTuple):
    """What a batch holds of one input file."""

    file: int  # among the reader's files
    path: str
    size: int = 0
    unit: str = "row"  # what a position counts
    start: int = 0  # lines are counted from this byte, since a range cannot know how many came before
    lines: int = 0
    read: int = 0
    filtered: int = 0
    rejected: int = 0
    damaged: bool = False
    version: str = ""  # as it was listed
    on_error: str = "fail"  # its reader's
    source: str = ROWS_PATH
    dataset: str = ""  # the folder, if the file is a shard that ReadDataset reads
    added: int = 0  # the rows that steps made of its records, beyond one of each

    def lines_before(self) -> int:
        """Counts the lines before the range. That reads them, so it is for the one error that ends a job."""
        if self.unit != "line" or not self.start:
            return 0
        count, left = 1, self.start - 1  # the line that holds the byte before the range is an earlier range's
        with storage.open_read(self.path, self.start) as stream:
            while left and (block := stream.read(min(left, 1 << 24))):
                count, left = count + block.count(b"\n"), left - len(block)
        return count

    def place_of(self, position: int | str | None) -> Place:
        """Gives the place in the whole file. That costs as much as `lines_before`."""
        return Place(self.path, self.unit, position + self.lines_before() if isinstance(position, int) else position)


def position_of(provenance: Mapping[str, Any]) -> int | str:
    """Gives the key of a row in the layout of PROVENANCE, or else its number."""
    return provenance["position"] if provenance["key"] is None else provenance["key"]
