# distutils: language = c++
"""Passes Arrow data to and from C++ through the buffer protocol, so that building needs no Arrow or NumPy headers."""

from libc.string cimport memcpy, memset

import numpy as np
import pyarrow as pa

cdef size_t SPARE_BYTES = 128  # kernels read a little past a text, and must copy one that ends with its memory


cdef class StringsView:
    """Keeps an array of strings or bytes alive, and points at its buffers."""

    def __cinit__(self, array):
        array = array.cast(pa.large_binary())
        _, offset_buffer, data_buffer = array.buffers()
        cdef const int64_t[::1] offsets = np.frombuffer(offset_buffer if len(array) else bytes(8), np.int64)
        cdef const uint8_t[::1] data = np.frombuffer(data_buffer or bytes(1), np.uint8)
        cdef const uint8_t[::1] valid = np.append(array.is_valid().to_numpy(zero_copy_only=False), False).view(np.uint8)
        cdef Py_ssize_t first = array.offset if len(array) else 0
        self.borrowed = (offsets, data, valid)
        self.strings = Strings(&offsets[first], &data[0], &valid[0], len(array), 0)
        if data_buffer and (whole := data_buffer.parent):
            self.strings.spare = whole.address + whole.size - data_buffer.address - data_buffer.size


cdef class Room:
    """Memory from Arrow's pool that a kernel's buffer borrows, so that a large result need not be copied."""

    def __cinit__(self, size_t size):
        self.buffer = pa.allocate_buffer(size + SPARE_BYTES, resizable=True)
        self.start, self.size = <void*><size_t>self.buffer.address, size

    cdef holding(self, const void* data, size_t size):
        """The kernel's result, which is elsewhere if it has outgrown the room."""
        buffer, self.buffer = self.buffer, None
        if data != self.start:
            del buffer
            return copy_to_arrow(data, size)
        memset(<char*>self.start + size, 0, SPARE_BYTES)
        buffer.resize(size + SPARE_BYTES, shrink_to_fit=True)
        return buffer.slice(0, size)


cdef copy_to_arrow(const void* data, size_t size):
    """Arrow's pool reuses its pages, so this copy costs less than a kernel writing to fresh ones."""
    buffer = pa.allocate_buffer(size)
    cdef uint8_t[::1] target
    if size:
        target = memoryview(buffer).cast("B")
        with nogil:
            memcpy(&target[0], data, size)
    return buffer
