"""Assigns rows to train and other splits.

A row keeps the split of its dataset, or that which the words of its file's path name, such as `test` in
`data/test-00000.parquet`. Any other goes by a hash, so that adding data moves no row.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..data.batch import Batch
from ..data.random_keys import scrambled
from ..dataset.folder import TRAIN
from ..dataset.manifest import SplitRule
from ..inputs.cards import CardSplit, split_in_card

#: The words that the `datasets` library knows, each with our name for its split.
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_WORD = re.compile(r"[^-._ 0-9/=]+")


def words_of(path: str) -> list[str]:
    return _WORD.findall(path.lower())


def splits_among(words: list[str]) -> list[str]:
    """Gives each split that the words name, once and in their order."""
    return list(dict.fromkeys(_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD))


class SplitNames(NamedTuple):
    """How to tell the split of each file of one reader. It holds no list of files, since it travels to the workers."""

    shared_words: int = 0  # at the start of every path, which say nothing
    outermost_only: bool = False  # a folder names the split, and a file's own name is the title of a document
    of_all: str | None = None  # if given, the split of every file
    card: tuple[CardSplit, ...] = ()  # which decides for the files that it lists
    has_train: bool = True  # some file goes there

    def named_by(self, path: str) -> list[str]:
        if self.card and (name := split_in_card(self.card, path)):
            return self._split_of_card(name)
        if self.of_all:
            return [self.of_all]
        return splits_among(words_of(path)[self.shared_words :])[: 1 if self.outermost_only else None]

    def split_of(self, path: str) -> str:
        return next((split for split in self.named_by(path) if split != TRAIN), TRAIN)

    def _split_of_card(self, name: str) -> list[str]:
        """Gives our name for a card's split. Beside a train, one with a name of its own is held out under that."""
        if known := splits_among(words_of(name)):
            return known
        has_train = any(TRAIN in splits_among(words_of(split.name)) for split in self.card)
        return [re.sub(r"^(?=_|rejects$)|\W", "x", name, flags=re.ASCII)] if has_train else []


@dataclasses.dataclass(frozen=True)
class Holdout:
    rule: SplitRule | None = None
    asked: tuple[str, ...] = ()  # the splits that the user gave a fraction
    names_a_column: bool = False  # the user has said what decides
    kept: tuple[str, ...] = ()  # the held-out splits that the inputs have already
    #: By the number of a reader whose files name their splits.
    names: Mapping[int, SplitNames] = dataclasses.field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        return [TRAIN, *sorted({*(self.rule.fractions if self.rule else ()), *self.kept})]

    def rule_for(self, batch: Batch) -> SplitRule | None:
        """Gives the rule if the rows must be hashed. A dataset's rows stay held out, and are never split twice."""
        held_in = batch.held_in
        if self.rule and held_in and (held_in.split != TRAIN or held_in.held_out >= self.rule.held_out):
            return None
        return self.rule

    def assign(self, batch: Batch, hashes: np.ndarray | None) -> np.ndarray:
        """Gives the place of each row's split among `splits`. The hashes are needed if `rule_for` gives a rule."""
        held_in, every = batch.held_in, self.splits
        splits = np.full(batch.table.num_rows, every.index(held_in.split if held_in else TRAIN))
        if self.rule and hashes is not None:
            keys = scrambled(hashes, self.rule.salt) if self.rule.salt else hashes
            points, (names, ends) = (keys >> np.uint64(11)) / 2**53, zip(*self.rule.ranges, strict=True)
            splits = np.array([every.index(name) for name in (*names, TRAIN)])[np.searchsorted(ends, points, "right")]
            splits[points < (held_in.held_out if held_in else 0)] = 0  # their dataset has given that share already
        if named := self.names.get(batch.origin.reader):
            of_rows = batch.of_each_row(np.array([every.index(named.split_of(file.path)) for file in batch.files]))
            splits = np.where(of_rows, of_rows, splits)
        return splits
