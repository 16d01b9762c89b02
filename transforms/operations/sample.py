"""Keeps a random share of the records, and the same ones each time."""

import dataclasses
import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ..data.batch import Batch
from ..data.columns import whole
from ..data.json.columns import dumps, to_python
from ..data.provenance import NO_READER
from ..data.random_keys import scrambled
from ..data.rejects import SAMPLE
from .operation import Operation, Outcome

_NOT_DRAWN = "not in the sample"
_SALT = 0x5A3C_96E1_0B7D_42F8  # so that a sample has nothing to do with a mix or a shuffle of the same seed


@dataclasses.dataclass
class KeepSample(Operation):
    fraction: float
    seed: int
    step = SAMPLE

    @property
    def inputs(self) -> None:
        return None

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {}

    def apply(self, batch: Batch) -> Batch:
        """Draws by each record's place, so that equal records are drawn apart, and a sample can be sampled again."""
        if batch.origin.reader == NO_READER or not batch.table.num_rows:
            return super().apply(batch)
        starts = batch.of_each_row(np.array([tally.start for tally in batch.files]))
        files, positions = (batch.provenance[name].to_numpy() for name in ("file", "position"))
        return batch.dropping(self.step, self._not_drawn(scrambled(positions, scrambled(starts, scrambled(files)))))

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        """Draws by each row's content, since an ordinary element has no place."""
        cells = {name: to_python(whole(table[name])) for name in sorted(table.column_names)}
        rows = (
            [(name, own[row]) for name, own in cells.items() if own[row] is not None] for row in range(table.num_rows)
        )
        digests = b"".join(hashlib.sha256(dumps(row).encode()).digest()[:8] for row in rows)
        return Outcome({}, dropped=self._not_drawn(np.frombuffer(digests, np.uint64)))

    def _not_drawn(self, keys: np.ndarray) -> dict[str, np.ndarray]:
        points = scrambled(keys, scrambled(np.array([self.seed], np.uint64), _SALT)) >> np.uint64(11)
        return {_NOT_DRAWN: np.flatnonzero(points >= self.fraction * 2**53)}
