# distutils: language = c++
"""Bindings for the JSON parser."""

from libc.stdint cimport int64_t, uint8_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from ...native.views cimport Buffer, Room, Strings, StringsView, copy_to_arrow


cdef extern from "json_scanner.h" namespace "tokenbeam" nogil:
    cdef cppclass JsonColumn:
        string name
        cbool present
        Buffer[uint8_t] kinds, bytes
        Buffer[int64_t] offsets

    cdef struct JsonProblem:
        int64_t record
        int fault
        int64_t begin, end, at

    cdef cppclass CppJsonScanner "tokenbeam::JsonScanner":
        vector[JsonColumn] columns
        size_t column_count, replaced_surrogates
        Buffer[int64_t] lines
        vector[JsonProblem] problems
        void reset(const vector[string]&, cbool) except +
        int64_t scan_lines(const uint8_t*, size_t, size_t) except +
        void scan_texts(const Strings&, cbool) except +

    void quote_json(const Strings&, Buffer[uint8_t]&, int64_t*) except +


cdef class JsonScanner:
    cdef CppJsonScanner scanner
    cdef Room room  # of the only column, which is usually a document's text

    cdef reset(self, const vector[string]& wanted, cbool discover):
        if self.room is not None:
            self.scanner.columns[0].bytes.borrow(NULL, 0)
            self.room = None
        self.scanner.reset(wanted, discover)

    def scan_lines(self, const uint8_t[::1] data, names, size_t max_line_bytes):
        cdef const uint8_t* start = &data[0] if data.shape[0] else NULL
        cdef int64_t line_count
        cdef vector[string] wanted = names or []
        self.reset(wanted, names is None)
        if wanted.size() == 1:
            self.room = Room(data.shape[0] + (1 << 13))
            self.scanner.columns[0].bytes.borrow(self.room.start, self.room.size)
        with nogil:
            line_count = self.scanner.scan_lines(start, data.shape[0], max_line_bytes)
        return line_count, copy_to_arrow(self.scanner.lines.data(), self.scanner.lines.size() * sizeof(int64_t))

    def scan_texts(self, texts, name):
        cdef StringsView view = StringsView(texts)
        cdef cbool whole = name is None
        cdef vector[string] wanted = [name or b""]
        self.reset(wanted, False)
        with nogil:
            self.scanner.scan_texts(view.strings, whole)

    def columns(self):
        cdef JsonColumn* column
        found = []
        for index in range(self.scanner.column_count):
            column = &self.scanner.columns[index]
            if column.present:
                found.append((
                    column.name.decode(),
                    copy_to_arrow(column.kinds.data(), column.kinds.size()),
                    copy_to_arrow(column.offsets.data(), column.offsets.size() * sizeof(int64_t)),
                    copy_to_arrow(column.bytes.data(), column.bytes.size())
                    if self.room is None else self.room.holding(column.bytes.data(), column.bytes.size()),
                ))
        return found

    def problems(self):
        return [(it.record, it.fault, it.begin, it.end, it.at) for it in self.scanner.problems]

    def replaced_surrogates(self):
        return self.scanner.replaced_surrogates


def quote(texts, int64_t[::1] offsets):
    cdef StringsView view = StringsView(texts)
    cdef Buffer[uint8_t] quoted
    if <size_t>offsets.shape[0] != view.strings.count + 1:
        raise ValueError("offsets needs one item more than there are texts")
    with nogil:
        quote_json(view.strings, quoted, &offsets[0])
    return copy_to_arrow(quoted.data(), quoted.size())
