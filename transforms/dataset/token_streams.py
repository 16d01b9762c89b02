"""A shard's ids and aligned columns, document by document, however they were packed."""

from collections.abc import Sequence

import pyarrow as pa

from ..data.provenance import StoredIds
from ..data.reorder import take_lists
from ..data.row_queue import RowQueue
from .manifest import DataFile
from .shard import Shard
from .shard_streams import IdsInFile, aligned_of, damaged, ids_of, mask_of


class DocumentTokens:
    def __init__(self, shard: Shard, file: DataFile, others: Sequence[str] = ()) -> None:
        """It gives the ids, their mask if they have one, and these other aligned columns."""
        uneven = damaged(shard, file, "its tokens are not those of its index")
        queues = [ids_of(shard, file, uneven)]
        if mask := shard.info.tokens.mask:
            queues.append(RowQueue(mask_of(shard, file, mask), uneven))
        if others:
            queues.append(RowQueue(aligned_of(shard, file, others), uneven))
        self._queues = [shard.info.packing.in_document_order(it, shard.index_parts()) for it in queues]

    def take(self, index: pa.Table) -> dict[str, pa.ChunkedArray]:
        """Those of the next documents, which have these rows of the index."""
        tables = [take_lists(queue, index["tokens"].to_numpy()) for queue in self._queues]
        return {name: table[name] for table in tables for name in table.column_names}

    @property
    def latest_stored_ids(self) -> StoredIds | None:
        ids = self._queues[0]
        return ids.latest if isinstance(ids, IdsInFile) else None

    def require_end(self) -> None:
        for queue in self._queues:
            queue.require_end()
