"""Cuts the staged rows into shards, and makes a task for each file of the dataset."""

import collections
import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..dataset.folder import TRAIN
from ..dataset.manifest import Counts
from ..dataset.split_files import split_file_paths
from ..errors import Advice, DataError, Option
from ..outputs.shard_format import ShardInfo
from .assembling import ShardTask, Slice
from .lists import ListTask, list_tasks
from .output import OutputSpec
from .ownership import take_over
from .reuse import may_delete_when_used
from .shard_cuts import cut_evenly
from .splits import Holdout
from .staged_files import StagedRows, encode_blocks
from .totals import final_totals
from .uneven_shards import uneven_runs
from .workspace import PLAN, Plan, Workspace

_MOST_EXCESS, _ROWS_BY_CHANCE = 3, 100


def plan_files(workspace: Workspace, tables: Sequence[StagedRows]) -> list[ShardTask | ListTask]:
    totals = final_totals(workspace)
    output = totals.completed(workspace.output)
    by_split, digest = collections.defaultdict(list), hashlib.sha256()
    for rows in tables:
        by_split[rows.name].append(rows)
        digest.update(rows.path.encode())
    _require_documents(output, by_split, totals.counts)
    plan_id = digest.hexdigest()[:16]

    most_tokens, most_bytes = output.limits
    # A mask is no larger than its ids.
    limits = most_tokens, max(most_bytes // 2, 1) if totals.lacks_some_masks else most_bytes
    shards = []
    for split in filter(by_split.get, output.splits):
        runs = [by_split[split]] if output.even_shards or split != TRAIN else uneven_runs(by_split[split], limits)
        cut = itertools.chain.from_iterable(_cut_into_shards(run, limits) for run in runs)
        for shard, (slices, token_count) in enumerate(cut):
            info = ShardInfo(output.tokens, np.dtype(totals.id_type), token_count, shard, output.packing)
            shards.append(ShardTask(split, shard, slices, info, plan_id))
    tasks: list[ShardTask | ListTask] = [*_with_own_files(workspace, shards, tables), *list_tasks(tables)]
    paths = [path for task in tasks for path in task.paths(output)]
    describing = split_file_paths(output.formats.values(), paths)
    take_over(workspace, paths + describing, (file.path for file in totals.inputs))
    workspace.save(PLAN, Plan(plan_id, len(paths)))
    return tasks


def _require_documents(output: OutputSpec, by_split: Mapping[str, list[StagedRows]], counts: Counts) -> None:
    """Fails if train, or a split that the user gave a fraction, is empty, or if large groups have bloated a split."""
    holdout = output.holdout or Holdout()
    sizes = {name: sum(rows.row_count for rows in by_split.get(name, ())) for name in output.splits}
    found = f"The documents in each split: {', '.join(f'{name} {size:,}' for name, size in sizes.items())}."
    regroup = []
    if (output.has_questions or counts.added) and holdout.asked and not holdout.names_a_column:
        group = "The chats of one first question" if output.has_questions else "The rows of one record"
        by = Option("split_by", output.tokens.ids if output.chats else output.usual_text_column)
        regroup = [Advice.of(f"{group} share a split. To split them one by one, use {{}}", by)]
    if empty := [split for split in (TRAIN, *holdout.asked) if not sizes[split]]:
        advice = [Advice.of("Give {} other fractions, or add data", Option("split"))] if holdout.asked else []
        raise DataError(f"The split {empty[0]} would be empty. {found}", advice=advice + regroup)
    for split, fraction in holdout.rule.fractions.items() if regroup and holdout.rule else ():
        most = _MOST_EXCESS * fraction * (counts.read + counts.added) + _ROWS_BY_CHANCE
        if split not in holdout.kept and sizes[split] > most:
            raise DataError(f"The split {split} would have far more than its fraction. {found}", advice=regroup)


def _with_own_files(workspace: Workspace, shards: list[ShardTask], tables: Sequence[StagedRows]) -> Iterator[ShardTask]:
    """Tells each shard the staged files that nothing else needs."""
    kept = {rows.path for rows in tables if not may_delete_when_used(workspace, rows)}
    paths = [{part.staged.path for part in shard.slices} for shard in shards]
    readers = collections.Counter(itertools.chain(kept, *paths))
    for shard, read in zip(shards, paths, strict=True):
        yield shard._replace(own_files=sorted(path for path in read if readers[path] == 1))


def _cut_into_shards(ordered: list[StagedRows], limits: tuple[int, int]) -> Iterator[tuple[list[Slice], int]]:
    """Gives the slices of each shard, and its number of tokens."""
    sizes = [rows.sizes() for rows in ordered]
    first_blocks = np.cumsum([0, *map(len, sizes)])
    block_rows, block_tokens, block_bytes = np.concatenate(sizes).T
    # A task needs only a table's totals, and travels through the runner.
    ordered = [rows._replace(blocks=encode_blocks(own.sum(axis=0))) for rows, own in zip(ordered, sizes, strict=True)]
    del sizes
    cuts = cut_evenly(block_tokens, block_bytes, limits)
    rows_before = np.concatenate([[0], np.cumsum(block_rows)])
    table_edges, shard_edges = rows_before[first_blocks].tolist(), rows_before[cuts].tolist()
    table = 0
    for shard, token_count in enumerate(np.add.reduceat(block_tokens, cuts[:-1]).tolist()):
        row, shard_end, slices = shard_edges[shard], shard_edges[shard + 1], []
        while row < shard_end:
            end = min(shard_end, table_edges[table + 1])
            slices.append(Slice(ordered[table], row - table_edges[table], end - row))
            row = end
            if end == table_edges[table + 1]:
                table += 1
        yield slices, token_count
