"""Assigns rows to train and other splits by a hash of one column, so that adding data never moves a row."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ...data.batch import HeldIn
from ..folder import TRAIN
from ..manifest import SplitRule


@dataclasses.dataclass(frozen=True)
class Holdout:
    fractions: Mapping[str, float]  # of each split but train
    by: str | None = None  # None stands for the text that each row's ids were made from
    # The rest follows from the datasets that the job reads.
    by_ids: bool = False  # one of them has no text, so the ids stand in for it
    inherited: tuple[str, ...] = ()  # their held-out splits
    inherited_rule: SplitRule | None = None
    splits_alike: bool = True  # all sources are split by one rule

    @property
    def splits(self) -> list[str]:
        return [TRAIN, *sorted({*self.fractions, *self.inherited})]

    def split_of_all(self, held_in: HeldIn | None) -> str | None:
        """None if a batch's rows must be hashed. A dataset's rows stay held out, and are never split twice."""
        if held_in and (held_in.split != TRAIN or held_in.fractions == self.fractions):
            return held_in.split
        return None if self.fractions else TRAIN

    def assign(self, digests: np.ndarray) -> np.ndarray:
        """The place of each row's split among `splits`."""
        names = sorted(self.fractions)
        points = (digests[:, 0] >> np.uint64(11)) / 2**53
        bounds = np.cumsum([self.fractions[name] for name in names])
        return np.array([self.splits.index(name) for name in (*names, TRAIN)])[bounds.searchsorted(points, "right")]
