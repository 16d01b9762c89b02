from libc.stdint cimport int64_t, uint8_t


cdef extern from "<string_view>" namespace "std" nogil:
    cdef cppclass string_view:
        const char* data()
        size_t size()

cdef extern from "transforms/native/bytes.h" namespace "tokenbeam" nogil:
    cdef struct Strings:
        const int64_t* offsets
        const uint8_t* data
        const uint8_t* valid
        size_t count
        size_t spare

cdef extern from "transforms/native/buffer.h" namespace "tokenbeam" nogil:
    cdef cppclass Buffer[T]:
        T* data()
        size_t size()
        void borrow(void*, size_t)
        T& operator[](size_t)


cdef class StringsView:
    cdef Strings strings
    cdef object borrowed


cdef class Room:
    cdef object buffer
    cdef void* start
    cdef size_t size
    cdef holding(self, const void* data, size_t size)


cdef copy_to_arrow(const void* data, size_t size)
