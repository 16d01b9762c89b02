# distutils: language = c++
"""Copies stretches of many buffers into one."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

import pyarrow as pa


def gather(list buffers, const int64_t[::1] sources, const int64_t[::1] starts, const int64_t[::1] sizes):
    cdef vector[size_t] addresses = [buffer.address for buffer in buffers]
    cdef vector[int64_t] limits = [buffer.size for buffer in buffers]
    cdef size_t total = 0, n, count = sizes.shape[0]
    for n in range(count):
        if not (0 <= starts[n] and 0 <= sizes[n] <= limits.at(sources[n]) - starts[n]):
            raise ValueError("a stretch lies outside its buffer")
        total += sizes[n]
    gathered = pa.allocate_buffer(total)
    cdef char* out = <char*><size_t>gathered.address
    with nogil:
        for n in range(count):
            if sizes[n]:
                memcpy(out, <char*>addresses[sources[n]] + starts[n], sizes[n])
                out += sizes[n]
    return gathered
