"""The one small step between staging and assembling: from receipts to totals, and from those to tasks."""

import collections
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..dataset.folder import TRAIN
from ..dataset.manifest import Counts
from ..dataset.split_files import split_file_paths
from ..errors import Advice, DataError, Option
from ..outputs.shard_format import ShardInfo
from .accounts import Accounts
from .assemble import ShardTask, Slice
from .holdout import Holdout
from .launch import Launch
from .lists import DuplicatesTask, RejectsTask, list_tasks
from .output import OutputSpec
from .ownership import take_over
from .receipts import Receipt
from .shard_cuts import cut_evenly
from .spending import may_spend
from .staged_files import StagedBatch, StagedRows, encode_blocks, hidden_schema
from .totals import SETTLED, Totals, final_totals
from .uneven_shards import uneven_runs
from .workspace import PLAN, Plan, Workspace

Task = ShardTask | RejectsTask | DuplicatesTask
_MOST_EXCESS, _ROWS_BY_CHANCE = 3, 100


def settle_accounts(launch: Launch, receipts: Iterable[Receipt]) -> list[StagedBatch]:
    """Checks and saves the totals, and gives the batches that have rows, in input order."""
    accounts = Accounts(launch.output, receipts)
    accounts.check()
    if not accounts.schema().names:
        raise DataError("There is nothing to write: the rows have no columns.")
    placed = accounts.placed()
    totals = Totals(
        notes=dict(sorted({**accounts.notes, **launch.output.notes}.items())),
        ordered=accounts.ordered,
        tokenizer=accounts.tokenizer(),
        id_type=accounts.id_type(),
        inputs=accounts.inputs,
        origins=placed.origins,
        input_versions=accounts.versions,
        filtered=sorted(accounts.filtered.items()),
        source_map=placed.source_map,
        train_tokens={name: accounts.train_tokens[name] for name in placed.source_map.names},
        unmixed_tokens={name: accounts.train_tokens[name] for name in placed.source_map.names},
        squared_lengths={name: accounts.squared_lengths[name] for name in placed.source_map.names},
        columns_left_out=sorted(accounts.left_out),
        rejects=placed.rejects,
        nulled=placed.nulled,
        contaminated=placed.contaminated,
        found_mask=accounts.undeclared_masks.are_found(),
        lacks_some_masks=accounts.undeclared_masks.are_mixed,
    )
    workspace = Workspace(launch)
    workspace.save_schema(pa.schema([*accounts.schema(), *hidden_schema(launch.output)]))
    workspace.save(SETTLED, totals)
    return placed.batches


def plan_files(ordered: Iterable[StagedRows], launch: Launch) -> list[Task]:
    workspace = Workspace(launch)
    totals = final_totals(workspace)
    output = totals.completing(launch.output)
    by_split, digest = collections.defaultdict(list), hashlib.sha256()
    for rows in ordered:
        by_split[rows.split].append(rows)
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
    tasks: list[Task] = [*(_spending(shards, totals, output) if may_spend(launch) else shards), *list_tasks(totals)]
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


def _spending(shards: list[ShardTask], totals: Totals, output: OutputSpec) -> Iterator[ShardTask]:
    """With uneven shards, the staged files are too small to be worth it."""
    listed = frozenset(it.path for it in (*totals.rejects, *totals.nulled, *totals.contaminated))
    paths = [{it.staged.path for it in shard.slices if output.even_shards} for shard in shards]
    readers = collections.Counter(itertools.chain(listed, *paths))
    for shard, read in zip(shards, paths, strict=True):
        yield shard._replace(own_files=sorted(path for path in read if readers[path] == 1))


def _cut_into_shards(ordered: list[StagedRows], limits: tuple[int, int]) -> Iterator[tuple[list[Slice], int]]:
    """The slices of each shard, and its number of tokens."""
    sizes = [rows.sizes() for rows in ordered]
    first_blocks = np.cumsum([0, *map(len, sizes)])
    block_rows, block_tokens, block_bytes = np.concatenate(sizes).T
    # A task needs only a table's totals, and travels through the runner.
    ordered = [rows._replace(blocks=encode_blocks(it.sum(axis=0))) for rows, it in zip(ordered, sizes, strict=True)]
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
