# distutils: language = c++
# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""Finds each token in the text that it came from, by its spelling. So the encoders need not keep offsets."""

from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from ..native.views cimport Strings, StringsView

import numpy as np


cdef struct Slot:  # a token that is compared at once. Its size is 0 if it is too long, or takes the space after it
    uint8_t spelling[15]
    uint8_t size


cdef bytes _ONES_THEN_ZEROS = b"\xff" * 16 + bytes(16)
cdef const uint8_t* ONES_THEN_ZEROS = _ONES_THEN_ZEROS


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte == 32 or 9 <= byte <= 13


cdef inline bint starts_alike(const uint8_t* text, const Slot& token) noexcept nogil:
    """With no loop to mispredict. The text must have as many bytes that can be read as a slot has."""
    cdef uint64_t found[2]
    cdef uint64_t wanted[2]
    cdef uint64_t compared[2]
    memcpy(found, text, 16)
    memcpy(wanted, &token, 16)
    memcpy(compared, ONES_THEN_ZEROS + 16 - token.size, 16)
    return ((found[0] ^ wanted[0]) & compared[0]) | ((found[1] ^ wanted[1]) & compared[1]) == 0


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


cdef inline int64_t end_of(
    const uint8_t* text, int64_t at, int64_t size, const uint8_t* token, int64_t token_size
) noexcept nogil:
    """Of the token, which is the next in the text, or else -1."""
    cdef int64_t length
    while True:
        length = length_at(text + at, size - at, token, token_size)
        if length < 0 and token[0] == 32:  # a space that the tokenizer put in
            length = length_at(text + at, size - at, token + 1, token_size - 1)
        if length >= 0:
            return at + length
        if at == size or not is_space(text[at]):  # which a marker may take with it
            return -1
        at += 1


cdef class Aligner:
    cdef StringsView spellings
    cdef const uint8_t[::1] takes_space_after
    cdef vector[Slot] slots

    def __init__(self, spellings, takes_space_after):
        self.spellings, self.takes_space_after = StringsView(spellings), takes_space_after
        cdef Strings tokens = self.spellings.strings
        cdef size_t token, size
        if len(takes_space_after) != tokens.count:
            raise ValueError("the arrays do not go together")
        self.slots.resize(tokens.count)
        for token in range(tokens.count):
            size = tokens.offsets[token + 1] - tokens.offsets[token]
            if size < sizeof(Slot) and not self.takes_space_after[token]:
                memcpy(self.slots[token].spelling, tokens.data + tokens.offsets[token], size)
                self.slots[token].size = size

    cdef bint mark_row(
        self, const uint8_t* text, int64_t size, const int64_t* edge, const int64_t* last_edge, const uint32_t* ids,
        int64_t count, int8_t* mask,
    ) noexcept nogil:
        cdef Strings tokens = self.spellings.strings
        cdef const Slot* slots = self.slots.data()
        cdef int64_t at = 0, start, first, n
        cdef size_t token
        for n in range(count):
            token, start = ids[n], at
            if token >= tokens.count:
                return False
            if slots[token].size and size - at >= 16 and starts_alike(text + at, slots[token]):
                at += slots[token].size
            else:
                first = tokens.offsets[token]
                at = end_of(text, at, size, tokens.data + first, tokens.offsets[token + 1] - first)
                if at < 0:
                    return False
                while self.takes_space_after[token] and at < size and is_space(text[at]):
                    at += 1
            while edge < last_edge and edge[1] <= start:
                edge += 2
            mask[n] = edge < last_edge and max(at, start + 1) > edge[0]
        return at == size

    def mark(
        self, texts, const int64_t[::1] edge_offsets, const int64_t[::1] edges, const int64_t[::1] id_offsets,
        const uint32_t[::1] ids,
    ):
        cdef StringsView text_view = StringsView(texts)
        cdef Strings rows = text_view.strings
        cdef size_t row
        if not (
            len(edge_offsets) == len(id_offsets) == rows.count + 1
            and (edge_offsets[rows.count], id_offsets[rows.count]) == (len(edges), len(ids))
        ):
            raise ValueError("the arrays do not go together")
        mask, is_spelled = np.zeros(len(ids), np.int8), np.zeros(rows.count, np.uint8)
        cdef int8_t[::1] marks = mask
        cdef uint8_t[::1] spelled = is_spelled
        with nogil:
            for row in range(rows.count):
                spelled[row] = self.mark_row(
                    rows.data + rows.offsets[row], rows.offsets[row + 1] - rows.offsets[row],
                    &edges[0] + edge_offsets[row], &edges[0] + edge_offsets[row + 1],
                    &ids[0] + id_offsets[row], id_offsets[row + 1] - id_offsets[row], &marks[0] + id_offsets[row],
                )
        return mask, np.flatnonzero(is_spelled == 0).tolist()
