"""Gives each source its share of train: whole epochs, and then a uniform sample of its documents.

Each document has a random key, from the seed and its place in the input. A source's sample is the documents whose keys
are at most some threshold, and the least threshold that meets the target overshoots it by less than one document.

Say that a source has 1,000M tokens, and must give 2,300M. That is two epochs and a sample of 300M, so the threshold is
near 0.3 of the keys' range. From the documents' lengths it is sure to lie between, say, 0.299 and 0.301. A survey adds
up the tokens below 0.299, and lists only the few documents between the two. That is enough to find it exactly.
"""

import base64
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..data.columns import with_column
from ..data.rejects import Filter
from ..data.take import take_rows
from ..dataset.folder import TRAIN
from ..errors import DataError
from .launch import Launch
from .restaging import Ranked, Restaged, Restager, Unwritten, in_rank_order, restaging
from .scrambling import scrambled
from .shard_cuts import group_by_size
from .shuffle import TASK_BYTES
from .staged_files import FILE, ORDER, PART, POSITION, TOKENS, StagedRows, read_staged
from .totals import MIXED, SourceMap, changes_by_file, unmixed_totals
from .workspace import Workspace

FOLDER = "mixed"
_NOT_DRAWN = Filter("WriteDataset", "not drawn for the mix")
_LAST_KEY = 2**64 - 1
_POSITION_BITS = 40
# By Hoeffding's inequality, the threshold then lies outside the surveyed keys less than once in 10^21 jobs.
_DEVIATIONS = 5


class _Draw(NamedTuple):
    """What one source gives."""

    epochs: int
    sample_tokens: int
    first_key: int  # the threshold lies from here
    last_key: int  # to here. Once it has been found, the two are the same


class _Share(NamedTuple):
    """Some tables of train, and all that a task must know to draw from them."""

    number: int  # of the first among all tables
    tables: list[StagedRows]
    source_map: SourceMap
    draws: list[_Draw]
    seed: int

    def read(self, workspace: Workspace) -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray]]:
        """Each table, with the source and the key of each row."""
        for table in read_staged(workspace.staging, self.tables):
            files, positions = table[FILE].to_numpy(), table[POSITION].to_numpy()
            salt = scrambled(np.array([self.seed], np.uint64))
            if PART in table.column_names:
                positions = positions ^ (table[PART].to_numpy().astype(np.int64) << _POSITION_BITS)
            yield table, self.source_map.numbers_of(files), scrambled(positions, scrambled(files, salt))


@dataclasses.dataclass(frozen=True)
class _Survey:
    """For each source."""

    tokens_below: list[int]
    between: list[str]  # pairs of key and length: uint64, in base64

    def is_present(self, launch: Launch) -> bool:
        return True


class Surveyed(NamedTuple):
    share: _Share
    survey: _Survey


class SurveyTask(NamedTuple):
    share: _Share

    def perform(self, workspace: Workspace) -> list[Surveyed]:
        return [
            Surveyed(self.share, workspace.once(f"survey-{self.share.number}", _Survey, lambda: self._of(workspace)))
        ]

    def _of(self, workspace: Workspace) -> _Survey:
        draws = self.share.draws
        below, between = [0] * len(draws), [b""] * len(draws)
        for table, sources, keys in self.share.read(workspace):
            lengths = table[TOKENS].to_numpy().astype(np.uint64)
            for source in np.unique(sources).tolist():
                is_own, draw = sources == source, draws[source]
                if draw.sample_tokens:
                    below[source] += int(lengths[is_own & (keys < draw.first_key)].sum())
                    is_between = is_own & (keys >= draw.first_key) & (keys <= draw.last_key)
                    between[source] += np.stack([keys[is_between], lengths[is_between]], 1).astype("<u8").tobytes()
        return _Survey(below, [base64.b64encode(pairs).decode() for pairs in between])


def plan_survey(tables: Sequence[StagedRows], launch: Launch) -> Iterator[SurveyTask | Restaged]:
    mix, totals = launch.output.mix, unmixed_totals(Workspace(launch))
    assert mix
    supplies = {name: totals.train_tokens[name] for name in totals.source_map.names}
    draws = [_draw(it, supplies[name], totals.squared_lengths[name]) for name, it in mix.targets(supplies).items()]
    train, number = [rows for rows in tables if rows.split == TRAIN], 0
    for group in group_by_size(train, lambda rows: rows.bytes, TASK_BYTES).values():
        yield SurveyTask(_Share(number, group, totals.source_map, draws, mix.seed))
        number += len(group)
    yield from (Restaged([Ranked((n,), rows)]) for n, rows in enumerate(tables) if rows.split != TRAIN)


def _draw(target: int, supply: int, squared_lengths: float) -> _Draw:
    epochs, sample_tokens = divmod(target, max(supply, 1))
    margin = math.ceil(_DEVIATIONS * math.sqrt(squared_lengths)) + 1
    first, last = ((sample_tokens + offset) * _LAST_KEY // max(supply, 1) for offset in (-margin, margin))
    return _Draw(epochs, sample_tokens, max(first, 0), min(last, _LAST_KEY))


def plan_drawing(found: Iterable[Surveyed | Restaged], launch: Launch) -> Iterator["DrawTask | Restaged"]:
    surveyed = []
    for element in found:
        if isinstance(element, Surveyed):
            surveyed.append(element)
        else:
            yield element
    surveys = [it.survey for it in surveyed]
    draws = [_with_threshold(draw, source, surveys) for source, draw in enumerate(surveyed[0].share.draws)]
    yield from (DrawTask(it.share._replace(draws=draws)) for it in surveyed)


def survey_alone(tables: Sequence[StagedRows], launch: Launch) -> Iterator["DrawTask | Restaged"]:
    """The survey on this worker. Gives what `plan_drawing` gives."""
    planned = plan_survey(tables, launch)
    return plan_drawing(
        [it.perform(Workspace(launch))[0] if isinstance(it, SurveyTask) else it for it in planned], launch
    )


def _with_threshold(draw: _Draw, source: int, surveys: Sequence[_Survey]) -> _Draw:
    if not draw.sample_tokens:
        return draw
    pairs = b"".join(base64.b64decode(survey.between[source]) for survey in surveys)
    keys, lengths = np.frombuffer(pairs, "<u8").reshape(-1, 2).T
    order, wanted = np.argsort(keys), draw.sample_tokens - sum(survey.tokens_below[source] for survey in surveys)
    if not 0 < wanted <= lengths.sum():
        raise DataError("The survey of the mix does not agree with the job's counts. Run the job again.")
    threshold = int(keys[order[np.cumsum(lengths[order]).searchsorted(np.uint64(wanted))]])
    return draw._replace(first_key=threshold, last_key=threshold)


class DrawTask(NamedTuple):
    share: _Share

    def perform(self, workspace: Workspace) -> list[Restaged]:
        def draw() -> Restaged:
            with restaging(workspace, FOLDER, self.share.number) as restager:
                self._write(workspace, restager)
            return restager.result

        return [workspace.once(f"mix-{self.share.number}", Restaged, draw)]

    def _write(self, workspace: Workspace, restager: Restager) -> None:
        draws, shuffles = self.share.draws, workspace.output.seed is not None
        epochs, has_sample = np.array([it.epochs for it in draws]), np.array([it.sample_tokens > 0 for it in draws])
        thresholds, drawn = np.array([it.last_key for it in draws], np.uint64), []
        for table, sources, keys in self.share.read(workspace):
            copies = epochs[sources] + (has_sample[sources] & (keys <= thresholds[sources]))
            drawn.append((table, sources, copies))
            restager.result.changes.extend(
                changes_by_file(table[FILE].to_numpy(), table[TOKENS].to_numpy(), copies, is_train=True)
            )
        for epoch in range(max(int(copies.max()) for _, _, copies in drawn)):
            unwritten = []
            for number, (staged, (table, sources, copies)) in enumerate(zip(self.share.tables, drawn, strict=True)):
                for source in np.unique(sources[copies > epoch]).tolist():
                    rank = source, epoch, self.share.number + number
                    rows = np.flatnonzero((sources == source) & (copies > epoch))
                    if shuffles and epoch:
                        unwritten.append(Unwritten(rank, _with_new_order(table, rows, epoch), staged))
                    elif len(rows) < table.num_rows:
                        unwritten.append(Unwritten(rank, take_rows(table, rows), staged))
                    else:
                        restager.result.tables.append(Ranked(rank, staged))
            restager.add_rows(unwritten)


def _with_new_order(table: pa.Table, rows: np.ndarray, epoch: int) -> pa.Table:
    """With the same key, the copies of a document would lie side by side after the shuffle."""
    keys = scrambled(table[ORDER].to_numpy()[rows], epoch)
    order = np.argsort(keys, kind="stable")
    return with_column(take_rows(table, rows[order]), ORDER, pa.array(keys[order]))


def collect(results: Iterable[Restaged], launch: Launch) -> list[StagedRows]:
    """Saves the new totals, and gives the rows by source, then by epoch, then in input order."""
    workspace, every = Workspace(launch), list(results)
    changes = (change for result in every for change in result.changes)
    mix, totals = launch.output.mix, unmixed_totals(workspace).changed(changes, _NOT_DRAWN)
    assert mix
    mix.require_shares(totals.train_tokens)
    workspace.save(MIXED, totals)
    return in_rank_order([table for result in every for table in result.tables])
