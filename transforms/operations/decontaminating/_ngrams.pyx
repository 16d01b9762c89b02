# distutils: language = c++
"""Bindings for the word folder and the index of n-grams."""

from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libcpp cimport bool as cbool
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector

from ...native.views cimport Buffer, Strings, StringsView, copy_to_arrow


cdef extern from "ngram_index.h" namespace "tokenbeam" nogil:
    cdef cppclass CppWordFolder "tokenbeam::WordFolder":
        CppWordFolder(const uint32_t*, const uint8_t*) except +

    cdef cppclass FoldedTexts:
        Buffer[uint8_t] words
        Buffer[int64_t] offsets
        size_t word_count
        cbool fold(const CppWordFolder&, const Strings&, size_t, size_t) except +

    cdef struct NgramMatch:
        size_t row, offset, size

    cdef cppclass CppNgramIndex "tokenbeam::NgramIndex":
        CppNgramIndex(const Strings&, size_t) except +
        vector[NgramMatch] find(const CppWordFolder&, const Strings&) except +


cdef class WordFolder:
    cdef unique_ptr[CppWordFolder] folder
    cdef object borrowed

    def __cinit__(self, const uint32_t[::1] roles, const uint8_t[::1] replacements):
        self.borrowed = (roles, replacements)
        self.folder.reset(new CppWordFolder(&roles[0], &replacements[0]))

    def fold(self, texts, size_t fewest_words, size_t most_bytes):
        cdef StringsView view = StringsView(texts)
        cdef FoldedTexts folded
        cdef cbool fits
        with nogil:
            fits = folded.fold(dereference(self.folder), view.strings, fewest_words, most_bytes)
        if not fits:
            return None
        offsets = copy_to_arrow(folded.offsets.data(), folded.offsets.size() * sizeof(int64_t))
        return offsets, copy_to_arrow(folded.words.data(), folded.words.size()), folded.word_count


cdef class NgramIndex:
    cdef unique_ptr[CppNgramIndex] index
    cdef WordFolder folder
    cdef StringsView items

    def __cinit__(self, WordFolder folder not None, items, size_t ngram):
        self.folder = folder
        self.items = StringsView(items)
        with nogil:
            self.index.reset(new CppNgramIndex(self.items.strings, ngram))

    def find(self, documents):
        cdef StringsView view = StringsView(documents)
        cdef vector[NgramMatch] matches
        with nogil:
            matches = self.index.get().find(dereference(self.folder.folder), view.strings)
        return [(it.row, it.offset, it.size) for it in matches]
