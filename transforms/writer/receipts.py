"""A receipt is all that goes on to planning from a batch: where it was staged, and what it counts."""

import dataclasses
import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from .. import storage
from ..data.column_check import ColumnCheck
from ..data.documents import to_document
from ..data.provenance import FileTally, Origin
from ..data.rejects import Filter, Reject
from ..data.tokens import TokenizerInfo
from ..dataset.manifest import StoredFile
from .staged_files import StagedRows

_RECEIPTS_FILE = re.compile(r"/(-?\d+_){6}[0-9a-f]+\.json$")


class StagedRejects(NamedTuple):
    """Where a batch's rejects, its rows with nulled cells or its contaminated rows are in a staged file."""

    path: str
    start: int
    bytes: int
    rows: int
    checksum: int
    line_base: int = 0  # planning adds the lines of the file's earlier ranges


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
    staged_rows: Sequence[StagedRows] = ()
    staged_rejects: StagedRejects | None = None
    staged_nulled: StagedRejects | None = None
    filtered: Sequence[tuple[Filter, int]] = ()
    left_out: Sequence[str] = ()  # the columns that packing has dropped
    train_tokens: Sequence[int] = ()  # of each of `files`; empty if all rows are train's
    squared_lengths: float = 0
    staged_contaminated: StagedRejects | None = None
    staged_hashes: StagedRows | None = None
    has_equal_rows: bool = False
    found_mask: bool = False  # it has a loss mask that the job did not declare

    def to_text(self) -> str:
        return json.dumps(self._asdict() | {"columns": self.columns.to_json()}, default=to_document)

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        stored = json.loads(text)
        tokenizer, reject, rejects = stored["tokenizer"], stored["first_reject"], stored["staged_rejects"]
        stored.update(
            origin=Origin(*stored["origin"]),
            files=[FileTally(*tally) for tally in stored["files"]],
            columns=ColumnCheck.from_json(stored["columns"]),
            tokenizer=TokenizerInfo(**tokenizer) if tokenizer else None,
            first_reject=Reject.from_json(reject) if reject else None,
            staged_rows=tuple(map(StagedRows.from_json, stored["staged_rows"])),
            staged_rejects=StagedRejects(*rejects) if rejects else None,
            staged_nulled=StagedRejects(*nulled) if (nulled := stored["staged_nulled"]) else None,
            filtered=[(Filter(*why), count) for why, count in stored["filtered"]],
            staged_contaminated=StagedRejects(*listed) if (listed := stored["staged_contaminated"]) else None,
            staged_hashes=StagedRows.from_json(hashes) if (hashes := stored["staged_hashes"]) else None,
        )
        return cls(**stored)


@dataclasses.dataclass(frozen=True)
class ReceiptsFile:
    """The receipts of the batches that share a staged file. It is saved after that file."""

    staged: list[StoredFile]  # empty if the batches had neither rows nor rejects
    receipts: list[str]


class ReceiptsName(NamedTuple):
    """A file of receipts says in its name what it covers, so that progress and resume need only a listing."""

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
