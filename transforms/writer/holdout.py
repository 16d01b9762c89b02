"""Assigns rows to train and other splits: as their input had them, or by a hash, so that adding data moves no row."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ..data.batch import Batch
from ..dataset.folder import TRAIN
from ..dataset.manifest import SplitRule
from .scrambling import scrambled
from .split_names import SplitNames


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
        """None unless the rows must be hashed. A dataset's rows stay held out, and are never split twice."""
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
