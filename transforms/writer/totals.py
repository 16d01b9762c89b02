"""A job's counts between its steps. Deduplicating and mixing each save them anew, with what they changed."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..data.rejects import Filter
from ..data.tokens import IdType, TokenizerInfo
from ..dataset.manifest import Counts, FilterCount, InputFile, OriginFile, SourceCounts
from .masking import FOUND_MASK
from .output import OutputSpec
from .receipts import StagedRejects
from .staged_files import StagedRows
from .workspace import Workspace

SETTLED, DEDUPLICATED, MIXED = "accounts.json", "accounts-deduplicated.json", "accounts-mixed.json"


class FileChange(NamedTuple):
    """What a step has done to the rows of one input file."""

    file: int
    filtered: int
    repeated: int
    tokens: int
    train_tokens: int


def changes_by_file(files: np.ndarray, tokens: np.ndarray, copies: np.ndarray, is_train: bool) -> list[FileChange]:
    """`copies` says how often each row is written."""
    numbers, places = np.unique(files, return_inverse=True)
    more_tokens = tokens * (copies - 1)
    amounts = [copies == 0, np.maximum(copies - 1, 0), more_tokens, more_tokens * is_train]
    sums = [np.bincount(places, amount).astype(np.int64).tolist() for amount in amounts]
    return [FileChange(*change) for change in zip(numbers.tolist(), *sums, strict=True) if any(change[1:])]


class SourceMap(NamedTuple):
    """Which source each input file belongs to. The files of one reader take its sources in turn."""

    first_files: list[int]
    sources: list[list[str]]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for of_reader in self.sources for name in of_reader))

    def numbers_of(self, files: np.ndarray) -> np.ndarray:
        """Places among `names`, for files of one reader."""
        reader, names = int(np.searchsorted(self.first_files, files[0], "right")) - 1, self.names
        numbers = np.array([names.index(name) for name in self.sources[reader]])
        return numbers[(files - self.first_files[reader]) % len(numbers)]


@dataclasses.dataclass(frozen=True)
class Totals:
    notes: dict[str, int]
    ordered: bool
    tokenizer: TokenizerInfo | None
    id_type: IdType
    inputs: list[InputFile]
    origins: list[OriginFile]
    input_versions: dict[str, str]
    filtered: list[tuple[Filter, int]]
    source_map: SourceMap
    train_tokens: dict[str, int]  # by source, as are the next two
    unmixed_tokens: dict[str, int]
    squared_lengths: dict[str, float]  # no less than the sum over its documents
    columns_left_out: list[str]
    rejects: list[StagedRejects]
    nulled: list[StagedRejects]
    contaminated: list[StagedRejects]
    duplicates: list[StagedRows] = dataclasses.field(default_factory=list)
    found_mask: bool = False
    lacks_some_masks: bool = False  # so those rows will weigh more than they were staged with

    def completing(self, output: OutputSpec) -> OutputSpec:
        """With what only the rows could tell."""
        output = dataclasses.replace(output, tokens=dataclasses.replace(output.tokens, tokenizer=self.tokenizer))
        return output.with_mask(FOUND_MASK) if self.found_mask else output

    @property
    def counts(self) -> Counts:
        return Counts.of_all(self.inputs)

    def changed(self, changes: Iterable[FileChange], why: Filter) -> "Totals":
        inputs = [dataclasses.replace(file) for file in self.inputs]
        filtered, train_tokens = collections.Counter(dict(self.filtered)), dict(self.train_tokens)
        for change in changes:
            file, more_rows = inputs[change.file], change.repeated - change.filtered
            file.add(Counts(0, more_rows, change.filtered, 0, change.tokens, repeated=change.repeated))
            filtered[why._replace(source=file.source)] += change.filtered
            train_tokens[file.source] += change.train_tokens
        return dataclasses.replace(self, inputs=inputs, filtered=list(filtered.items()), train_tokens=train_tokens)

    def reasons(self, sources: Sequence[str]) -> list[FilterCount]:
        """The most frequent first."""
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        for why, count in self.filtered:
            if why.source in sources:
                counts[why.step, why.reason] += count
        return [FilterCount(*why, count) for why, count in sorted((+counts).items(), key=lambda it: (-it[1], it[0]))]

    def by_source(self) -> list[SourceCounts]:
        rows = []
        for name in self.source_map.names:
            train_tokens, unmixed = self.train_tokens[name], self.unmixed_tokens[name]
            rows.append(
                SourceCounts(
                    **dataclasses.asdict(Counts.of_all(file for file in self.inputs if file.source == name)),
                    name=name,
                    reasons=self.reasons([name]),
                    train_tokens=train_tokens,
                    share=train_tokens / max(sum(self.train_tokens.values()), 1),
                    epochs=train_tokens / unmixed if unmixed else 1.0,
                )
            )
        return rows


def unmixed_totals(workspace: Workspace) -> Totals:
    return workspace.load(DEDUPLICATED if workspace.output.dedup else SETTLED, Totals)


def final_totals(workspace: Workspace) -> Totals:
    return workspace.load(MIXED, Totals) if workspace.output.mix else unmixed_totals(workspace)
