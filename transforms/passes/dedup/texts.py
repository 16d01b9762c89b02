"""The texts that near-deduplication compares, and the excerpts that show how two differ."""

import numpy as np
import pyarrow as pa

from ...data.columns import select
from ...data.measure import edges_of, list_lengths
from ...operations.operation import text_column
from ...tokenization.files import TokenizerFiles
from ...tokenization.shipping import engine_of
from ...writer.hashes import take_keys
from ...writer.selection import Selected

_BYTES_BEFORE, _EXCERPT_BYTES = 150, 600


def texts_of(rows: Selected, column: str, decoder: TokenizerFiles | None) -> tuple[pa.Array, np.ndarray]:
    """Gives each row's text, and how many of its bytes are a chat's prompt. With a decoder, the column has ids."""
    batch, keys = take_keys("Deduplicating", column, rows.batch, are_ids=bool(decoder))
    rows.batch = batch.noting({"rows_without_dedup_key": keys.values.null_count})
    if decoder and keys.are_ids:
        mask = rows.tokens.mask
        return _decoded(keys.values, mask and select(batch.table, mask.column), decoder)
    texts, problems = text_column(column, keys.values, batch.table)
    batch.stop_at(problems, "Deduplicating")
    return texts, np.zeros(len(texts), np.int64)


def _decoded(ids: pa.Array, masks: pa.Array | None, decoder: TokenizerFiles) -> tuple[pa.Array, np.ndarray]:
    edges = edges_of(list_lengths(ids))
    starts = bodies = edges[:-1]
    if masks is not None:
        trained = np.append(np.flatnonzero(masks.flatten().to_numpy()), edges[-1])
        firsts = trained[trained.searchsorted(starts)]
        bodies = np.where((firsts > starts + 1) & (firsts < edges[1:]), firsts, starts)  # no first token is predicted
    cuts = np.append(np.stack([starts, bodies], axis=1), edges[-1])
    offsets, content = engine_of(decoder).texts(ids.flatten(), cuts)
    buffers = [ids.is_valid().buffers()[1], pa.py_buffer(offsets[::2].copy()), content]
    return pa.Array.from_buffers(pa.large_binary(), len(ids), buffers), offsets[1::2] - offsets[:-1:2]


def excerpts_of(text: bytes, other: bytes) -> tuple[str, str]:
    """Gives the part of each that starts a little before their first difference."""
    size = min(len(text), len(other))
    differs = np.append(np.frombuffer(text, np.uint8, size) != np.frombuffer(other, np.uint8, size), True)
    start = 0 if text == other else max(int(differs.argmax()) - _BYTES_BEFORE, 0)

    def excerpt(whole: bytes) -> str:
        end = start + _EXCERPT_BYTES
        return "…" * (start > 0) + whole[start:end].decode(errors="ignore") + "…" * (end < len(whole))

    return excerpt(text), excerpt(other)
