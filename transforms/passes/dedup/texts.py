"""The texts that near-deduplication compares, and the excerpts that show how two differ."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import select
from ...data.measure import edges_of, list_lengths
from ...data.provenance import NO_READER
from ...operations.operation import text_column
from ...tokenization.files import TokenizerFiles
from ...tokenization.shipping import engine_of
from ...writer.hashes import take_keys
from ...writer.selection import Selected
from ...writer.staged_files import QUESTION

_BYTES_BEFORE, _EXCERPT_BYTES = 150, 600


def texts_of(rows: Selected, column: str, decoder: TokenizerFiles | None) -> tuple[pa.Array, np.ndarray]:
    """Gives each row's text, and how many of its bytes are a chat's prompt. With a decoder, the column has ids."""
    batch, keys = take_keys("Deduplicating", column, rows.batch, are_ids=bool(decoder))
    rows.batch = batch.noting({"rows_without_dedup_key": keys.values.null_count})
    if decoder and keys.are_ids:
        edges = edges_of(list_lengths(keys.values))
        cuts = np.append(np.stack([edges[:-1], _body_starts(rows, edges)], axis=1), edges[-1])
        offsets, content = engine_of(decoder).texts(keys.values.flatten(), cuts)
        buffers = [keys.values.is_valid().buffers()[1], pa.py_buffer(offsets[::2].copy()), content]
        return pa.Array.from_buffers(pa.large_binary(), len(keys.values), buffers), offsets[1::2] - offsets[:-1:2]
    texts, problems = text_column(column, keys.values, batch.table)
    batch.stop_at(problems, "Deduplicating")
    return texts, np.zeros(len(texts), np.int64)


def _body_starts(rows: Selected, edges: np.ndarray) -> np.ndarray:
    """Gives where in all ids each row's last answer starts. Plain text is all body, and other chats have none."""
    starts, ends, output = edges[:-1], edges[1:], rows.output
    # Only its question tells a chat that is all trained from plain text, and ordinary elements may have lost that.
    knows_questions = [chat.has_questions for chat in output.chats if chat.train_on == "all"]
    is_unclear = bool(knows_questions) and (not all(knows_questions) or rows.batch.origin.reader == NO_READER)
    is_chat = np.full(len(starts), is_unclear)
    if output.has_questions:
        is_chat |= np.asarray(pc.is_valid(rows.hidden[QUESTION]))
    bodies = np.where(is_chat, ends, starts)
    if rows.tokens.mask and (masks := select(rows.batch.table, rows.tokens.mask.column)) is not None:
        is_trained = masks.flatten().to_numpy(zero_copy_only=False).astype(bool)
        answers = np.append(0, np.flatnonzero(is_trained[1:] & ~is_trained[:-1]) + 1)
        lasts = answers[np.maximum(answers.searchsorted(ends) - 1, 0)]
        bodies = np.where(lasts > starts + 1, lasts, bodies)  # no first token is predicted
    return bodies


def excerpts_of(text: bytes, other: bytes) -> tuple[str, str]:
    """Gives the part of each that starts a little before their first difference."""
    size = min(len(text), len(other))
    differs = np.append(np.frombuffer(text, np.uint8, size) != np.frombuffer(other, np.uint8, size), True)
    start = 0 if text == other else max(int(differs.argmax()) - _BYTES_BEFORE, 0)

    def excerpt(whole: bytes) -> str:
        end = start + _EXCERPT_BYTES
        return "…" * (start > 0) + whole[start:end].decode(errors="ignore") + "…" * (end < len(whole))

    return excerpt(text), excerpt(other)
