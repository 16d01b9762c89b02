"""A job's counts between its steps. Each pass saves them anew, with what it has changed."""

import collections
import dataclasses
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from ..data.rejects import Filter
from ..data.tokens import IdType, TokenizerInfo
from ..dataset.manifest import Counts, FilterCount, InputFile, OriginFile, SourceCounts
from .masks import FOUND_MASK
from .output import OutputSpec
from .workspace import Workspace


class FileChange(NamedTuple):
    """What a pass has done to the rows of one input file."""

    file: int
    filtered: int
    repeated: int
    tokens: int
    train_tokens: int


def changes_by_file(files: np.ndarray, tokens: np.ndarray, copies: np.ndarray, is_train: bool) -> list[FileChange]:
    """Adds up the changes, where `copies` says how often each row is written."""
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
        """Gives the place among `names` of each file's source. The files are of one reader."""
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
    epoch_tokens: dict[str, int]  # what it has for train, whatever share a mix gives it
    squared_lengths: dict[str, float]  # no less than the sum over its documents
    columns_left_out: list[str]
    staged_counts: Counts  # the sum of the receipts
    found_mask: bool = False
    lacks_some_masks: bool = False  # so those rows will weigh more than they were staged with

    def completed(self, output: OutputSpec) -> OutputSpec:
        """Gives the output with what only the rows could tell."""
        output = dataclasses.replace(output, tokens=dataclasses.replace(output.tokens, tokenizer=self.tokenizer))
        return output.with_mask(FOUND_MASK) if self.found_mask else output

    @property
    def counts(self) -> Counts:
        return Counts.of_all(self.inputs)

    def changed(self, changes: Iterable[FileChange], why: Filter, sets_epochs: bool) -> "Totals":
        inputs, filtered = [dataclasses.replace(file) for file in self.inputs], collections.Counter(dict(self.filtered))
        train_tokens, epoch_tokens = dict(self.train_tokens), dict(self.epoch_tokens)
        for change in changes:
            file, more_rows = inputs[change.file], change.repeated - change.filtered
            file.add(Counts(0, more_rows, change.filtered, 0, change.tokens, repeated=change.repeated))
            filtered[why._replace(source=file.source)] += change.filtered
            train_tokens[file.source] += change.train_tokens
            epoch_tokens[file.source] += 0 if sets_epochs else change.train_tokens
        return dataclasses.replace(
            self, inputs=inputs, filtered=list(filtered.items()), train_tokens=train_tokens, epoch_tokens=epoch_tokens
        )

    def reasons(self, sources: Collection[str]) -> list[FilterCount]:
        """Gives the reasons for which records of the sources were filtered, the most frequent first."""
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        for why, count in self.filtered:
            if why.source in sources:
                counts[why.step, why.reason] += count
        reasons = [FilterCount(*why, count) for why, count in sorted((+counts).items())]
        return sorted(reasons, key=lambda reason: -reason.records)

    def by_source(self) -> list[SourceCounts]:
        counts = {name: Counts.zero() for name in self.source_map.names}
        for file in self.inputs:
            counts[file.source].add(file)
        in_train = max(sum(self.train_tokens.values()), 1)
        return [
            SourceCounts(
                **dataclasses.asdict(of_source),
                name=name,
                reasons=self.reasons([name]),
                train_tokens=self.train_tokens[name],
                share=self.train_tokens[name] / in_train,
                epochs=self.train_tokens[name] / self.epoch_tokens[name] if self.epoch_tokens[name] else 1.0,
            )
            for name, of_source in counts.items()
        ]


def totals_after(pass_count: int) -> str:
    """Names the note that has the totals after so many passes."""
    return f"accounts-{pass_count}.json" if pass_count else "accounts.json"


def final_totals(workspace: Workspace) -> Totals:
    return workspace.load(totals_after(len(workspace.output.passes)), Totals)
