"""Leaves a shuffle's last sort to the task that writes the shard, which saves writing the sorted rows.

Planning needs only the sizes of the rows in their new order. So the last round stages a list of the tables that it
has read, in place of the rows. A shard's task reads those tables again, and sorts them in memory.
"""

import json
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from .output import OutputSpec
from .staged_files import (
    BYTES,
    ORDER,
    TOKENS,
    StagedRows,
    UnstagedRows,
    blocks_of,
    changed_after_counting,
    read_joined,
    read_staged,
    write_staged,
)


def shuffled_order(table: pa.Table) -> np.ndarray:
    return np.argsort(table[ORDER].to_numpy(), kind="stable")


def fits_a_shard(table: pa.Table, output: OutputSpec) -> bool:
    """Then at most two shards have rows of it. Each reads and sorts them all."""
    return all(table[name].to_numpy().sum() <= most for name, most in zip((TOKENS, BYTES), output.limits, strict=True))


def stage_unsorted(
    stream: BinaryIO, path: str, members: Sequence[StagedRows], table: pa.Table, blocks: int, output: OutputSpec
) -> StagedRows:
    """`table` has the rows of the members."""
    listing = UnstagedRows(members[0].split, pa.table({"members": [json.dumps(members)]}))
    (staged,) = write_staged(stream, path, [listing], output, None)
    sizes = table.select([TOKENS, BYTES]).take(shuffled_order(table))
    return staged._replace(blocks=blocks_of(sizes, blocks, output), sorts_late=True)


def read_unsorted(staging: str, rows: StagedRows, schema: pa.Schema) -> tuple[pa.Table, np.ndarray]:
    """The rows, and the order in which to take them."""
    (listing,) = read_staged(staging, [rows._replace(blocks="")])
    members = [StagedRows.from_json(it) for it in json.loads(listing["members"][0].as_py())]
    table = read_joined(staging, members, schema)
    if table is None or table.num_rows != rows.row_count:
        raise changed_after_counting(f"{staging}/{rows.path}")
    return table, shuffled_order(table)
