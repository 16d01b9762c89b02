"""How many records each step of a job has filtered, and how many were left after it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transforms.dataset import Counts, FilterCount, StepRecord

from .terminal import print_result


class Stage(NamedTuple):
    step: str
    reasons: list[FilterCount]  # the most frequent first
    left: int  # with any that are rejected, at whichever step

    @property
    def filtered(self) -> int:
        return sum(why.records for why in self.reasons)


def funnel_of(counts: Counts, filtered: Iterable[FilterCount], steps: Sequence[StepRecord]) -> list[Stage]:
    """Gives the steps that filtered records, in the job's order. The writer's passes come last."""

    def place(why: FilterCount) -> tuple[int, str]:
        own = [number for number, step in enumerate(steps) if step.type == why.step]
        conditions = (" ".join(str(steps[number].config.get("condition")).split()) for number in own)
        exact = [number for number, sql in zip(own, conditions, strict=True) if why.reason.startswith(f"{sql} is ")]
        return next(iter(exact or own), len(steps)), why.step

    stages, left = [], counts.read + counts.added
    for (_, step), reasons in itertools.groupby(sorted(filtered, key=lambda why: (place(why), -why.records)), place):
        stage = Stage(step, list(reasons), left)
        left -= stage.filtered
        stages.append(stage._replace(left=left))
    return stages


def print_funnel(counts: Counts, stages: Sequence[Stage]) -> None:
    entered = max(counts.read + counts.added, 1)
    for stage in stages:
        print_result(f"  {stage.step} leaves {stage.left:,} ({stage.left / entered:.1%})")
        for why in stage.reasons:
            print_result(f"    {why.records / entered:6.1%} {why.records:>{len(f'{entered:,}')},}  {why.reason}")
