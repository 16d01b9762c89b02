# distutils: language = c++
"""Bindings for signing and comparing documents, and the loop that decides which are dropped."""

import numpy as np

from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector

from ...native.views cimport Strings, StringsView, copy_to_arrow


cdef extern from "matches.h" namespace "tokenbeam" nogil:
    const size_t kBands, kKeys, kMostInGroup

    cdef cppclass WordFolder:
        WordFolder(const uint32_t*, const uint8_t*) except +

    cdef struct Documents:
        Strings texts
        const int64_t* prompt_bytes

    cdef cppclass Signer:
        Signer(const WordFolder&, size_t) except +
        void sign(const Documents&, uint64_t*) except +

    cdef cppclass Match:
        pass

    vector[Match] find_matches(const WordFolder&, const Documents&, const uint32_t*, uint8_t*, double) except +

BANDS, MOST_IN_GROUP = kBands, kMostInGroup
_MATCH = np.dtype([("row", np.uint32), ("earlier", np.uint32), ("similarity", np.float64)])


cdef class Matcher:
    cdef unique_ptr[WordFolder] folder
    cdef object borrowed

    def __cinit__(self, const uint32_t[::1] roles, const uint8_t[::1] replacements):
        self.borrowed = (roles, replacements)
        self.folder.reset(new WordFolder(&roles[0], &replacements[0]))

    def keys(self, texts, const int64_t[::1] prompt_bytes, size_t hashes_in_band):
        cdef StringsView view = StringsView(texts)
        cdef Documents documents = Documents(view.strings, &prompt_bytes[0])
        cdef unique_ptr[Signer] signer
        signer.reset(new Signer(dereference(self.folder), hashes_in_band))
        found = np.empty((len(texts), kKeys), np.uint64)
        cdef uint64_t[:, ::1] keys = found
        cdef uint64_t* first_key = &keys[0, 0]
        with nogil:
            signer.get().sign(documents, first_key)
        return found

    def matches(
        self, texts, const int64_t[::1] prompt_bytes, const uint32_t[:, ::1] firsts, uint8_t[::1] fates, double threshold
    ):
        cdef StringsView view = StringsView(texts)
        cdef Documents documents = Documents(view.strings, &prompt_bytes[0])
        cdef const uint32_t* first = &firsts[0, 0]
        cdef uint8_t* first_fate = &fates[0]
        cdef vector[Match] matches
        with nogil:
            matches = find_matches(dereference(self.folder), documents, first, first_fate, threshold)
        return np.frombuffer(copy_to_arrow(matches.data(), matches.size() * sizeof(Match)), _MATCH)


def choose(const int64_t[::1] documents, const int64_t[::1] earlier, uint8_t[::1] dropped):
    found = np.zeros(len(documents), np.uint8)
    cdef uint8_t[::1] chosen = found
    cdef Py_ssize_t match
    cdef int64_t own, other
    with nogil:
        for match in range(documents.shape[0]):
            own, other = documents[match], earlier[match]
            if not (dropped[own >> 3] >> (own & 7) | dropped[other >> 3] >> (other & 7)) & 1:
                dropped[own >> 3] |= 1 << (own & 7)
                chosen[match] = 1
    return found.view(bool)
