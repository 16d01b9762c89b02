# distutils: language = c++
# cython: boundscheck=False, wraparound=False
"""Divides ids into their low 16 bits and their next two, and joins them again.

Byte i of `high` has the two bits of id i of each quarter of the ids, so that the compiler can vectorise the loops.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memset


cdef size_t _quarter(size_t ids, size_t low, size_t high) except 0:
    if not ids or low != ids or high != (ids + 3) // 4:
        raise ValueError("the parts do not fit the number of ids")
    return high


def divide(const uint32_t[::1] ids, uint16_t[::1] low, uint8_t[::1] high):
    cdef size_t count = ids.shape[0], quarter = _quarter(count, low.shape[0], high.shape[0]), i, first
    cdef const uint32_t* whole = &ids[0]
    cdef uint16_t* lows = &low[0]
    cdef uint8_t* highs = &high[0]
    cdef uint32_t any_bits = 0, part
    with nogil:
        memset(highs, 0, quarter)
        for part in range(4):
            first = min(part * quarter, count)
            for i in range(min(quarter, count - first)):
                any_bits |= whole[first + i]
                highs[i] |= whole[first + i] >> 16 << 2 * part
                lows[first + i] = whole[first + i]
    return any_bits >> 18 == 0


def join(const uint16_t[::1] low, const uint8_t[::1] high, uint32_t[::1] ids):
    cdef size_t count = ids.shape[0], quarter = _quarter(count, low.shape[0], high.shape[0]), i, first
    cdef uint32_t* whole = &ids[0]
    cdef const uint16_t* lows = &low[0]
    cdef const uint8_t* highs = &high[0]
    cdef uint32_t part
    with nogil:
        for part in range(4):
            first = min(part * quarter, count)
            for i in range(min(quarter, count - first)):
                whole[first + i] = lows[first + i] | (<uint32_t>highs[i] >> 2 * part & 3) << 16
