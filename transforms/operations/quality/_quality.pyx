# distutils: language = c++
"""Bindings for the quality rules."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libcpp cimport bool as cbool

from ...native.views cimport Buffer, Room, Strings, StringsView


cdef extern from "judge.h" namespace "tokenbeam::quality" nogil:
    const int kRules

    cdef struct Verdict:
        pass

    void judge_all(
        const Strings&, const uint16_t*, const double*, cbool, cbool, Verdict*, int64_t*, Buffer[uint8_t]&
    ) except +


def judge(texts, const uint16_t[::1] traits, const double[:, ::1] limits, cbool is_english, cbool cleans):
    """Gives each text's Verdict as a row. If it `cleans`, the offsets and bytes of the cleaned texts follow."""
    assert traits.shape[0] == 0x110000 and limits.shape[0] == 2 and limits.shape[1] == kRules
    cdef StringsView view = StringsView(texts)
    cdef int32_t[:, ::1] verdicts = np.empty((len(texts) + 1, 3), np.int32)
    cdef int64_t[::1] offsets = np.zeros(len(texts) + 1, np.int64)
    cdef Room room = Room(view.strings.offsets[view.strings.count] - view.strings.offsets[0] + 64 if cleans else 0)
    cdef Buffer[uint8_t] cleaned
    cleaned.borrow(room.start, room.size)
    with nogil:
        judge_all(
            view.strings, &traits[0], &limits[0, 0], is_english, cleans, <Verdict*>&verdicts[0, 0], &offsets[0], cleaned
        )
    return np.asarray(verdicts)[:len(texts)], np.asarray(offsets), room.holding(cleaned.data(), cleaned.size())
