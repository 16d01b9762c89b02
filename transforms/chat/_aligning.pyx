# distutils: language = c++
# cython: boundscheck=False, wraparound=False
"""Finds each token in the text that it came from, by its spelling. So the encoders need not keep offsets."""

from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ..native.views cimport Strings, StringsView

import numpy as np


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte == 32 or 9 <= byte <= 13


cdef inline bint starts_alike(const uint8_t* text, const uint8_t* token, int64_t size) noexcept nogil:
    """In their first 1 to 8 bytes, with no loop to mispredict. Both must have 8 bytes that can be read."""
    cdef uint64_t first = 0, second = 0
    memcpy(&first, text, 8)
    memcpy(&second, token, 8)
    return (first ^ second) << (64 - 8 * size) == 0


cdef inline int64_t length_at(const uint8_t* text, int64_t room, const uint8_t* token, int64_t size) noexcept nogil:
    """Of the token, where it starts the text, or else -1. SentencePiece takes U+2581 for a space."""
    cdef int64_t n, at = 0
    for n in range(size):
        if at < room and text[at] == token[n]:
            at += 1
        elif token[n] == 32 and at + 3 <= room and text[at] == 0xE2 and text[at + 1] == 0x96 and text[at + 2] == 0x81:
            at += 3
        else:
            return -1
    return at


cdef bint mark_row(
    const uint8_t* text, int64_t size, const int64_t* edge, const int64_t* last_edge, const uint32_t* ids,
    int64_t count, const Strings& spellings, const uint8_t* takes_space_after, int8_t* mask,
) noexcept nogil:
    cdef int64_t at = 0, start, length, token_size, n
    cdef const uint8_t* token
    cdef const uint8_t* spellings_end = spellings.data + spellings.offsets[spellings.count]
    for n in range(count):
        if ids[n] >= spellings.count:
            return False
        token = spellings.data + spellings.offsets[ids[n]]
        token_size, start = spellings.offsets[ids[n] + 1] - spellings.offsets[ids[n]], at
        while True:
            length = token_size
            if 0 < token_size <= 8 <= min(size - at, spellings_end - token):
                if starts_alike(text + at, token, token_size):
                    break
            length = length_at(text + at, size - at, token, token_size)
            if length < 0 and token[0] == 32:  # a space that the tokenizer put in
                length = length_at(text + at, size - at, token + 1, token_size - 1)
            if length >= 0:
                break
            if at == size or not is_space(text[at]):  # which a marker may take with it
                return False
            at += 1
        at += length
        while takes_space_after[ids[n]] and at < size and is_space(text[at]):
            at += 1
        while edge < last_edge and edge[1] <= start:
            edge += 2
        mask[n] = edge < last_edge and max(at, start + 1) > edge[0]
    return at == size


def mark_tokens(
    texts, const int64_t[::1] edge_offsets, const int64_t[::1] edges, const int64_t[::1] id_offsets,
    const uint32_t[::1] ids, spellings, const uint8_t[::1] takes_space_after,
):
    cdef StringsView text_view = StringsView(texts), spelling_view = StringsView(spellings)
    cdef Strings rows = text_view.strings
    cdef size_t row
    if not (
        len(edge_offsets) == len(id_offsets) == rows.count + 1
        and (edge_offsets[rows.count], id_offsets[rows.count]) == (len(edges), len(ids))
        and len(takes_space_after) == spelling_view.strings.count
    ):
        raise ValueError("the arrays do not go together")
    mask, is_spelled = np.zeros(len(ids), np.int8), np.zeros(rows.count, np.uint8)
    cdef int8_t[::1] marks = mask
    cdef uint8_t[::1] spelled = is_spelled
    with nogil:
        for row in range(rows.count):
            spelled[row] = mark_row(
                rows.data + rows.offsets[row], rows.offsets[row + 1] - rows.offsets[row],
                &edges[0] + edge_offsets[row], &edges[0] + edge_offsets[row + 1],
                &ids[0] + id_offsets[row], id_offsets[row + 1] - id_offsets[row],
                spelling_view.strings, &takes_space_after[0], &marks[0] + id_offsets[row],
            )
    return mask, np.flatnonzero(is_spelled == 0).tolist()
