"""A receipt is all that goes on to planning from a batch: where it was staged, and what it counts."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from .. import storage
from ..data.column_check import ColumnCheck
from ..data.documents import from_document, to_document
from ..data.provenance import FileTally, Origin
from ..data.rejects import Filter, Reject
from ..data.tokens import TokenizerInfo
from ..dataset.manifest import Counts
from .staged_files import StagedRows

_RECEIPTS_FILE = re.compile(r"/(-?\d+_){6}[0-9a-f]+\.json$")


class Receipt(NamedTuple):
    origin: Origin
    files: Sequence[FileTally]
    written: Sequence[int]  # rows and tokens of each of `files`
    tokens: Sequence[int]
    notes: Mapping[str, int]
    columns: ColumnCheck
    schema: str  # Arrow's, in base64
    inexact: Sequence[str]  # the integer columns that a float column could not hold
    max_id: int  # 0 if the job knows its tokenizer beforehand
    tokenizer: TokenizerInfo | None  # only if the ids are not of the tokenizer that the job expects
    first_reject: Reject | None  # without its content
    filtered: Sequence[tuple[Filter, int]]
    left_out: Sequence[str]  # the columns that packing has dropped
    train_tokens: Sequence[int]  # of each of `files`; empty if all rows are train's
    squared_lengths: float
    found_mask: bool  # it has a loss mask that the job did not declare
    staged: Sequence[StagedRows] = ()

    def counts(self) -> Iterator[Counts]:
        """Gives those of each of `files`."""
        for tally, written, tokens in zip(self.files, self.written, self.tokens, strict=True):
            yield Counts(tally.read, written, tally.filtered, tally.rejected, tokens, added=tally.added)

    def to_text(self) -> str:
        return json.dumps(self._asdict() | {"columns": self.columns.to_json()}, default=to_document)

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        stored = json.loads(text)
        tokenizer, reject = stored["tokenizer"], stored["first_reject"]
        stored.update(
            origin=Origin(*stored["origin"]),
            files=[FileTally(*tally) for tally in stored["files"]],
            columns=ColumnCheck.from_json(stored["columns"]),
            tokenizer=TokenizerInfo(**tokenizer) if tokenizer else None,
            first_reject=from_document(Reject, reject) if reject else None,
            filtered=[(Filter(*why), count) for why, count in stored["filtered"]],
            staged=tuple(map(StagedRows.from_json, stored["staged"])),
        )
        return cls(**stored)


class ReceiptsName(NamedTuple):
    """The name of a file of receipts. It says what they cover, so that progress and resume need only a listing."""

    reader: int
    first_work_unit: int
    first_sequence: int
    last_work_unit: int
    input_bytes: int
    tokens: int

    def unique_path(self) -> str:
        return f"receipts/{'_'.join(map(str, self))}_{uuid.uuid4().hex[:12]}.json"


def list_receipts(staging: str) -> Iterator[tuple[str, ReceiptsName]]:
    for file in storage.list_tree(f"{staging}/receipts"):
        if _RECEIPTS_FILE.search(file.path):  # a file manager or NFS may leave files of its own
            *numbers, _ = file.path.rpartition("/")[2].split("_")
            yield file.path, ReceiptsName(*map(int, numbers))
