"""The manifest, as types. docs/dataset-folder.md says what each field means."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable
from typing import Self, get_args

from ..data.best_fit import BestFit
from ..data.documents import Count, Json, to_document
from ..data.layout import WRITTEN_BY
from ..data.packing import Packing, PackMethod, packing_of
from ..data.rejects import ListKind
from ..data.tokens import ChatInfo, IdType, LossMask, TokenColumns, TokenizerInfo, TooLong, main_chat
from .identity import Identity, SourceRecord, StepRecord, UnreadFile

#: docs/dataset-folder.md says how they differ. The last is the one that is written.
FORMAT_VERSIONS = (1, 2, 3)


@dataclasses.dataclass(frozen=True)
class StoredFile:
    path: str  # relative to a folder
    bytes: Count


@dataclasses.dataclass(frozen=True)
class HashedFile(StoredFile):
    sha256: str


@dataclasses.dataclass(frozen=True)
class IndexFile(HashedFile):
    split: str
    shard: Count
    tokens: Count
    rows: Count
    trained_tokens: Count | None = None  # None without a loss mask


@dataclasses.dataclass(frozen=True)
class DataFile(HashedFile):
    split: str
    shard: Count
    tokens: Count
    format: str
    rows: Count


@dataclasses.dataclass(frozen=True)
class RejectsFile(HashedFile):
    rows: Count


@dataclasses.dataclass(frozen=True)
class FilterCount:
    step: str
    reason: str
    records: Count


@dataclasses.dataclass(slots=True)
class Counts:
    read: Count
    written: Count
    filtered: Count
    rejected: Count
    tokens: Count
    repeated: Count = dataclasses.field(default=0, kw_only=True)
    added: Count = dataclasses.field(default=0, kw_only=True)

    @classmethod
    def zero(cls) -> Self:
        return cls(0, 0, 0, 0, 0)

    @staticmethod
    def of_all(several: Iterable["Counts"]) -> "Counts":
        total = Counts.zero()
        for counts in several:
            total.add(counts)
        return total

    def add(self, other: "Counts") -> None:
        self.read += other.read
        self.written += other.written
        self.filtered += other.filtered
        self.rejected += other.rejected
        self.tokens += other.tokens
        self.repeated += other.repeated
        self.added += other.added

    @property
    def is_balanced(self) -> bool:
        return self.read + self.added + self.repeated == self.written + self.filtered + self.rejected

    def balance(self) -> str:
        more = {"added": self.added, "repeated": self.repeated}
        entered = " + ".join([f"read {self.read:,}", *(f"{name} {count:,}" for name, count in more.items() if count)])
        return f"{entered} = written {self.written:,} + filtered {self.filtered:,} + rejected {self.rejected:,}"


@dataclasses.dataclass(slots=True)
class InputFile(Counts):
    path: str
    bytes: Count
    unit: str
    damaged: bool
    source: str = ""


@dataclasses.dataclass(frozen=True)
class OriginFile:
    """A file from which documents came into a dataset that the job has read."""

    path: str
    unit: str


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """How documents are held out: each is hashed to a point from 0 to 1, and train takes the highest points."""

    fractions: dict[str, float]
    by: str | None  # None stands for the document itself: its text, or with `by_ids` its question or ids
    by_ids: bool = False
    salt: Count = 0
    ends: list[tuple[str, float]] | None = None  # of each split's ranges. None if they simply lie in order of name
    covers_all: bool = True  # no document was held out by another rule

    @property
    def ranges(self) -> list[tuple[str, float]]:
        """Each split's name with the end of a range of points, in ascending order."""
        names = sorted(self.fractions)
        return self.ends or list(zip(names, itertools.accumulate(map(self.fractions.__getitem__, names)), strict=True))

    @property
    def held_out(self) -> float:
        """The fraction of all splits together, without the noise of adding floats."""
        return round(sum(self.fractions.values()), 12)


@dataclasses.dataclass(slots=True)
class SourceCounts(Counts):
    name: str
    reasons: list[FilterCount]
    train_tokens: Count
    share: float  # of train's tokens
    epochs: float


@dataclasses.dataclass(frozen=True)
class MaskRecord:
    column: str
    trains_all: bool
    too_long: TooLong
    trained_tokens: Count  # without the first of each sequence


@dataclasses.dataclass(frozen=True, kw_only=True)
class Author:
    """The start of a manifest, which says who wrote it."""

    written_by: str = WRITTEN_BY
    format_version: int = FORMAT_VERSIONS[-1]
    run: str
    launch: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest(Author):
    """A manifest of any format version, with the fields of the newest. `upgrade` fills in what older ones lack."""

    counts: Counts
    filtered: list[FilterCount]
    notes: dict[str, Count]
    ordered: bool
    id_type: IdType
    token_column: str
    text_column: str | None  # that all ids were made from
    pack_length: Count | None
    pack_method: PackMethod | None
    pack_rows: Count | None
    pack_waste: float | None  # the share of those rows' places that have no token
    aligned_columns: list[str]
    mask: MaskRecord | None
    chats: list[ChatInfo]
    columns_left_out: list[str]
    tokenizer: TokenizerInfo | None
    config: list[StepRecord]
    columns: list[str]  # of the unpacked formats that hold columns. Empty if there are none, or they are not known
    split_rule: SplitRule | None
    sources: list[SourceCounts]
    routes: list[SourceRecord]  # empty unless every input is known to belong to one
    splits: list[str]
    identity: Identity | None
    versions: dict[str, str]
    files: list[DataFile]
    split_files: list[HashedFile]
    indexes: list[IndexFile]
    rejects: list[RejectsFile]
    nulled: list[RejectsFile]
    duplicates: list[RejectsFile]
    contaminated: list[RejectsFile]
    filtered_files: list[RejectsFile]
    inputs: list[InputFile]
    origins: list[OriginFile]
    exact_counts: bool = True  # false if transforms that keep no accounts stood between two of ours
    short_items: list[Json]
    split_salt: Count  # for splitting these documents, whose points under any lower salt are no longer even
    passed_over: list[UnreadFile]  # the largest, if there are many
    passed_over_count: Count
    # `document` works these two out.
    checked_keys: list[str] = dataclasses.field(default_factory=list)  # that the checksum covers
    checksum: str = ""

    @property
    def held_out_splits(self) -> list[str]:
        """The splits but train that the job asked for, whether or not any document fell into them."""
        return self.splits[1:]

    @property
    def framing(self) -> TokenizerInfo | None:
        """The tokenizer, if it says how plain documents begin and end here. Chats go by their template."""
        is_all_chats = self.chats and self.tokenizer and self.tokenizer.bos is self.tokenizer.eos is None
        return None if is_all_chats else self.tokenizer

    @property
    def every_file(self) -> list[OriginFile]:
        """The files that a document may have come from: the inputs, and then the origins."""
        return [*(OriginFile(file.path, file.unit) for file in self.inputs), *self.origins]

    @property
    def format_names(self) -> list[str]:
        """The formats that the job asked for."""
        return names_in(self.config[-1].config.get("format", "megatron")) if self.config else []

    @property
    def token_columns(self) -> TokenColumns:
        mask = LossMask(self.mask.column, self.mask.trains_all) if self.mask else None
        return TokenColumns(self.token_column, tuple(self.aligned_columns), self.tokenizer, mask, main_chat(self.chats))

    @property
    def packing(self) -> Packing:
        if self.pack_length and self.pack_method == "best_fit":
            return BestFit(self.pack_length)
        return packing_of(self.pack_length)

    @property
    def listed_files(self) -> list[HashedFile]:
        return [*self.files, *self.split_files, *self.indexes, *itertools.chain(*self.lists.values())]

    @property
    def lists(self) -> dict[ListKind, list[RejectsFile]]:
        """The files of each kind of list."""
        return {kind: getattr(self, "filtered_files" if kind == "filtered" else kind) for kind in get_args(ListKind)}

    def records_in(self, kind: ListKind) -> int:
        return sum(file.rows for file in self.lists[kind])

    def document(self) -> Json:
        """Gives it as it is stored, with its checksum. Counts have `added` and `repeated` only if the job has any."""
        document = json.loads(json.dumps(self, default=to_document))
        for key in [key for key in ("added", "repeated") if not document["counts"][key]]:
            for counts in (document["counts"], *document["inputs"]):
                del counts[key]
        document["checked_keys"] = [key for key in document if key != "checksum"]
        return document | {"checksum": checksum_of(document)}


def names_in(option: object) -> list[str]:
    """Gives the names in an option that takes one or a list."""
    return list(dict.fromkeys(map(str, option))) if isinstance(option, list) else [str(option)]


def digest_of(files: Iterable[HashedFile]) -> str:
    return hashlib.sha256("".join(file.sha256 for file in files).encode()).hexdigest()


def checksum_of(document: Json) -> str:
    """Hashes the keys that the manifest was written with, however the JSON is laid out. Users may add others."""
    own = {key: document[key] for key in document["checked_keys"] if key in document}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()
