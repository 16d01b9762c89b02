"""Drops a document if its true similarity to an earlier one that is kept reaches a threshold.

Hashes only propose pairs. No worker holds all signatures, and no group of similar documents need fit in memory.

1. Each batch is staged with its texts and their keys (signatures.h).
2. Each document is compared with the leaders that share a key with it (exchange.py). These are surely kept, so a match
   drops it. That settles most of a cluster of copies, for one copy of the leader in each batch.
3. The followers that are left go through the exchange again, and each is compared with the first few that share a key
   with it (matches.h).
4. One worker goes through those matches in order, with one bit for each document. A document is dropped for its first
   match that is not dropped itself. So a chain of documents, each like the next, keeps some all along its length.
5. A batch that has drops is staged again without those rows, which are listed.
"""

import collections
import dataclasses
import itertools
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ...errors import ConfigError
from ...tokenization.files import TokenizerFiles
from ...writer.selection import Selected
from ...writer.shard_cuts import group_by_size
from ...writer.staged_files import BATCH, FILE, PLACE, POSITION
from .. import base
from ..base import Pass, Result, Round, Rounds, Staged
from ..external_sort import ROUNDS
from .exact import ROW, Dedup
from .exchange import DOCUMENTS, exchange, side_tables_of, tables_of
from .groups import TO_DECIDE, find_matches, signed
from .ranks import RANK, TRAIN_BIT
from .texts import texts_of
from .verdicts import LINES, MATCHES, Verdicts, compare_with_all, compare_with_leaders, decide, drop_near_duplicates

LOWEST_SIMILARITY = 0.5


@dataclasses.dataclass(frozen=True)
class NearDedup(Dedup):
    optional_keys, reason = ("by", "similarity", "tokenizer"), "near-duplicate"
    columns: ClassVar = {ROW: pa.int32()}
    light_rounds = 6 * ROUNDS

    similarity: float = 0.8
    tokenizer: str | None = None  # where a dataset's is, if it has moved
    #: Given if the texts are decoded from the ids.
    decoder: TokenizerFiles | None = dataclasses.field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Pass:
        """Gives the exact pass unless there is a similarity."""
        if not all(isinstance(name := settings.get(key, key), str) and name for key in ("by", "tokenizer")):
            raise ConfigError('dedup is written as {"by": "text"}, or {"by": "text", "similarity": 0.8}.', "dedup")
        if "similarity" not in settings:
            if "tokenizer" in settings:
                raise ConfigError("dedup: tokenizer needs a similarity.", "dedup")
            return Dedup(**settings)
        if isinstance(threshold := settings["similarity"], str) or not LOWEST_SIMILARITY <= threshold <= 1:
            wanted = f"a number from {LOWEST_SIMILARITY} to 1, such as 0.8"
            raise ConfigError(f"The similarity of near-duplicates must be {wanted}, not {threshold!r}.", "dedup")
        return cls(**settings)

    def prepare(self, rows: Selected) -> None:
        texts, prompt_bytes = texts_of(rows, self.by or rows.text_column, self.decoder)
        documents = signed(texts, prompt_bytes, self.similarity)
        for name in filter(rows.hidden.__contains__, PLACE):
            documents = documents.append_column(name, rows.hidden[name])
        in_input = np.lexsort([documents[name].to_numpy() for name in (POSITION, FILE)])
        rows.hidden[ROW] = numbers = np.argsort(in_input).astype(np.int32)
        ranks = (rows.splits == 0).astype(np.uint64) << TRAIN_BIT | numbers.astype(np.uint64)
        for name, table in side_tables_of(documents.append_column(RANK, pa.array(ranks))).items():
            if table.num_rows:
                rows.side_tables[name] = table.append_column(BATCH, pa.array(np.zeros(table.num_rows, np.int32)))

    def count_within(self, rows: Selected) -> int:
        """Counts the rows of a prepared batch that would be dropped if there were no other batch."""
        if (documents := rows.side_tables.get(DOCUMENTS)) is None:
            return 0
        return len(find_matches(documents, np.full(documents.num_rows, TO_DECIDE), self.similarity))

    def heavy_rounds(self, input_bytes: float) -> int:
        return 5

    def run(self, staged: Staged) -> Rounds:
        tasks = yield from exchange(staged.side_tables, only_leaders=True)
        found = tables_of((yield Round(compare_with_leaders, ((task, self.similarity) for task in tasks))))
        verdicts = collections.defaultdict[int, list[Verdicts]](list)
        verdicts |= {rows.batch: [(rows, None)] for rows in found if rows.name == LINES}

        tasks = yield from exchange(found, only_leaders=False)
        found = tables_of((yield Round(compare_with_all, ((task, self.similarity) for task in tasks))))
        own_tables = {batch: list(own) for batch, own in itertools.groupby(staged.tables, lambda rows: rows.batch)}
        counts = [sum(rows.row_count for rows in own_tables.get(batch, ())) for batch in range(max(own_tables) + 1)]
        matches = sorted((rows for rows in found if rows.name == MATCHES), key=lambda rows: rows.rank)
        lines = {rows.rank: rows for rows in found if rows.name == LINES}
        for chosen in tables_of((yield Round(decide, [(matches, counts)]))):
            verdicts[chosen.batch].append((lines[chosen.rank], chosen))

        batches = [(own_tables[batch], verdicts[batch]) for batch in sorted(verdicts)]
        groups = group_by_size(batches, lambda batch: sum(rows.bytes for rows in batch[0]), base.TASK_BYTES)
        dropped = yield Round(drop_near_duplicates, ((group,) for group in groups.values()))
        return [*dropped, Result([rows for rows in staged.tables if rows.batch not in verdicts])]
