"""The manifest, as types. docs/dataset-folder.md says what each field means."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable
from typing import Self

from ..data.best_fit import BestFit
from ..data.documents import Count, Json, to_document
from ..data.layout import WRITTEN_BY
from ..data.packing import Packing, PackMethod, packing_of
from ..data.tokens import ChatInfo, IdType, LossMask, TokenColumns, TokenizerInfo, TooLong, main_chat
from .identity import Identity, SourceRecord, StepRecord, UnreadFile

#: docs/dataset-folder.md says how they differ. The last is the one that is written.
FORMAT_VERSIONS = (1, 2, 3)
#: What the checksum covers in a manifest of version 1 or 2, which does not list that itself.
_FIRST_CHECKED_KEYS = (
    "written_by format_version run launch counts filtered notes ordered id_type token_column text_column "
    "pack_length pack_method pack_rows pack_waste aligned_columns mask chats columns_left_out tokenizer config "
    "columns split_rule sources routes splits identity versions files split_files indexes rejects nulled "
    "duplicates contaminated inputs origins"
)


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
    source: str = ""  # 0.1.0 has none


@dataclasses.dataclass(frozen=True)
class OriginFile:
    """A file from which documents came into a dataset that the job has read."""

    path: str
    unit: str


@dataclasses.dataclass(frozen=True)
class SplitRule:
    """Hashes each document to a point from 0 to 1. The held-out splits take the lowest points, and train the rest."""

    fractions: dict[str, float]
    by: str | None  # None stands for the document itself: its text, or with `by_ids` its question or ids
    by_ids: bool = False
    # Format version 3 has these three.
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
    launch: str | None = None  # 0.1.0 has none

    @property
    def launch_id(self) -> str:
        return self.launch or self.run


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest(Author):
    counts: Counts
    filtered: list[FilterCount] | None = None  # 0.1.0 has none
    notes: dict[str, Count]
    ordered: bool
    id_type: IdType
    token_column: str
    text_column: str | None = None  # that all ids were made from. 0.1.0 has none
    pack_length: Count | None
    # 0.1.0 has none of these six.
    pack_method: PackMethod | None = None
    pack_rows: Count | None = None
    pack_waste: float | None = None  # the share of those rows' places that have no token
    aligned_columns: list[str] = dataclasses.field(default_factory=list)
    mask: MaskRecord | None = None
    chats: list[ChatInfo] = dataclasses.field(default_factory=list)
    columns_left_out: list[str] = dataclasses.field(default_factory=list)
    tokenizer: TokenizerInfo | None
    config: list[StepRecord]
    # 0.1.0 has none of these five.
    columns: list[str] | None = None
    split_rule: SplitRule | None = None
    sources: list[SourceCounts] = dataclasses.field(default_factory=list)
    routes: list[SourceRecord] | None = None
    splits: list[str] | None = None
    identity: Identity | None
    versions: dict[str, str]
    files: list[DataFile]
    split_files: list[HashedFile] = dataclasses.field(default_factory=list)
    indexes: list[IndexFile]
    rejects: list[RejectsFile]
    nulled: list[RejectsFile] = dataclasses.field(default_factory=list)
    duplicates: list[RejectsFile] = dataclasses.field(default_factory=list)
    contaminated: list[RejectsFile] = dataclasses.field(default_factory=list)
    inputs: list[InputFile]
    origins: list[OriginFile] = dataclasses.field(default_factory=list)
    # Format version 3 has these six.
    exact_counts: bool = True  # false if transforms that keep no accounts stood between two of ours
    short_items: list[Json] = dataclasses.field(default_factory=list)
    split_salt: Count = 0  # for splitting these documents, whose points under any lower salt are no longer even
    passed_over: list[UnreadFile] = dataclasses.field(default_factory=list)  # the largest, if there are many
    passed_over_count: Count = 0
    checked_keys: list[str] | None = None  # that the checksum covers
    checksum: str | None = None  # 0.1.0 has none

    @property
    def source_records(self) -> list[SourceRecord]:
        """Empty unless every input is known to belong to one. 0.1.0 could repeat only jobs with one reader."""
        records = self.routes
        if records is None:
            records = [SourceRecord(list(range(len(self.config) - 1)), len(self.inputs))]
        has_all_inputs = sum(record.files for record in records) == len(self.inputs)
        has_known_steps = all(record.steps and max(record.steps) < len(self.config) for record in records)
        return records if has_all_inputs and has_known_steps else []

    @property
    def held_out_splits(self) -> list[str]:
        """Those that the job asked for, whether or not any document fell into them."""
        if self.splits is None:
            return list(rule.fractions) if (rule := self.applied_split) else []
        return self.splits[1:]

    @property
    def applied_split(self) -> SplitRule | None:
        rule, split = self.split_rule, self.config[-1].config.get("split") if self.config else None
        if self.splits is None and isinstance(split, dict):
            by = split.get("by")
            rule = SplitRule(dict(split.get("fractions", ())), None if by == self.tokenized_column else by)
        if rule and rule.by and self.format_version < 3 and self.notes.get("rows_without_split_key"):
            return dataclasses.replace(rule, covers_all=False)  # those rows all fell into one split
        return rule

    @property
    def tokenized_column(self) -> str | None:
        if self.splits is not None:
            return self.text_column
        return next((it.config.get("column", "text") for it in self.config if "tokenizer" in it.config), None)

    @property
    def framing(self) -> TokenizerInfo | None:
        """The tokenizer, if it says how plain documents begin and end here. Chats go by their template."""
        is_all_chats = self.chats and self.tokenizer and self.tokenizer.bos is self.tokenizer.eos is None
        return None if is_all_chats else self.tokenizer

    @property
    def every_file(self) -> list[OriginFile]:
        """That a document may have come from: the inputs, and then the origins."""
        return [*(OriginFile(file.path, file.unit) for file in self.inputs), *self.origins]

    @property
    def format_names(self) -> list[str]:
        """Those that the job asked for."""
        given = self.config[-1].config.get("format", "megatron") if self.config else []
        return list(dict.fromkeys(map(str, given))) if isinstance(given, list) else [str(given)]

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
        return [*self.files, *self.split_files, *self.indexes, *self.list_files]

    @property
    def list_files(self) -> list[RejectsFile]:
        return [*self.rejects, *self.nulled, *self.duplicates, *self.contaminated]

    def document(self) -> Json:
        """As it is stored, with its checksum. Counts have the keys `added` and `repeated` only if the job has any."""
        document = json.loads(json.dumps(self, default=to_document))
        for key in [key for key in ("added", "repeated") if not document["counts"][key]]:
            for counts in (document["counts"], *document["inputs"]):
                del counts[key]
        document["checked_keys"] = [key for key in document if key != "checksum"]
        return document | {"checksum": checksum_of(document)}


def checksum_of(document: Json) -> str:
    """Hashes the keys that the manifest was written with, however the JSON is laid out. Users may add others."""
    keys = document.get("checked_keys") or _FIRST_CHECKED_KEYS.split()
    own = {key: document[key] for key in keys if key in document}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()
