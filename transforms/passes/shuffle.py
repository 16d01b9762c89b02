"""Shuffles all documents of each split: every row gets a random key, and the rows are sorted by it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from ..data.columns import conform
from ..errors import Advice, ConfigError, DataError, Option
from ..writer.selection import Selected
from ..writer.staged_files import BUCKETS, ORDER, StagedRows
from . import base
from .base import Pass, Result, Rounds, Staged
from .external_sort import ROUNDS, external_sort

_INPUT_BYTES_OF_ROUNDS = 256 << 20, 16 << 30  # up to here, one round is usually enough, and two are
_MAX_TABLE_BYTES = 6 * 10**9  # with a cell in every column of the job. A task takes a 64th of that
_USUAL_COLUMNS = 100
_BYTES_OF_AN_ARRAY = 256


@dataclasses.dataclass(frozen=True)
class Shuffle(Pass):
    option, required_keys, turn, doing = "shuffle", ("seed",), 30, "shuffling"
    columns: ClassVar = {ORDER: pa.uint64()}

    seed: int

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        if settings["seed"] < 0:
            raise ConfigError(f"shuffle: seed cannot be {settings['seed']}.", "shuffle")
        return cls(**settings)

    def prepare(self, rows: Selected) -> None:
        origin = rows.batch.origin
        # Unlike a Generator's methods, the raw stream is the same in every version of NumPy.
        keys = np.random.PCG64([self.seed, origin.reader + 1, origin.work_unit, origin.sequence])
        rows.hidden[ORDER] = keys.random_raw(rows.table.num_rows)

    def heavy_rounds(self, input_bytes: float) -> int:
        return next((count for count, most in enumerate(_INPUT_BYTES_OF_ROUNDS, 1) if input_bytes <= most), ROUNDS)

    def run(self, staged: Staged) -> Rounds:
        tables = list(_as_large_as_when_sorted(staged.tables, staged.workspace.schema()))
        output = staged.workspace.output
        # Each shard that has a row of an outlined table sorts all of it, so the shards must be larger than those.
        is_large = min(output.limits) >= base.TASK_BYTES
        return [Result((yield from external_sort(tables, may_outline=is_large and output.passes[-1] == self)))]


def _as_large_as_when_sorted(tables: Sequence[StagedRows], schema: pa.Schema) -> Iterator[StagedRows]:
    """Gives each table the size that it has with the columns of all batches, which it gets in order to be sorted."""
    row_bytes = sum(conform(pa.nulls(64), field.type).nbytes for field in schema) // 64
    array_bytes = max(len(schema) - _USUAL_COLUMNS, 0) * _BYTES_OF_AN_ARRAY * BUCKETS
    for rows in tables:
        size = rows.row_count * row_bytes + array_bytes
        if size > max(_MAX_TABLE_BYTES, rows.bytes):
            raise DataError(
                f"The rows have {len(schema):,} different columns, and a shuffle would give each row a cell in all. "
                f"That makes {size / 1e9:,.0f} GB of one batch, and the limit is {_MAX_TABLE_BYTES / 1e9:.0f} GB.",
                advice=[Advice.of("Name the columns that you need with {}", Option("columns"))],
            )
        yield rows._replace(bytes=max(rows.bytes, size))


PASS = Shuffle
