# distutils: language = c++
"""Parses the usual list of messages, several times as fast as `json.loads`."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint8_t
from libcpp cimport bool as cbool

from ..native.views cimport Buffer, Strings, StringsView


cdef extern from "transforms/data/json/json_parser.h" namespace "tokenbeam" nogil:
    cdef enum JsonKind:
        kJsonString

    cdef cppclass JsonParser:
        JsonParser(const uint8_t*, const uint8_t*, cbool)
        const uint8_t* at
        size_t replaced_surrogates
        uint8_t peek()
        cbool finish()
        cbool value(Buffer[uint8_t]*, JsonKind&, int) except +


cdef inline bint takes(JsonParser* parser, uint8_t byte) noexcept:
    if parser.peek() != byte:
        return False
    parser.at += 1
    return True


cdef str next_string(JsonParser* parser, Buffer[uint8_t]* unescaped):
    cdef JsonKind kind = kJsonString
    cdef size_t start = unescaped.size()
    if parser.peek() != b'"' or not parser.value(unescaped, kind, 0):
        return None
    return PyUnicode_DecodeUTF8(<char*>unescaped.data() + start, unescaped.size() - start, NULL)


cdef dict next_object(JsonParser* parser, Buffer[uint8_t]* unescaped):
    cdef dict members = {}
    while takes(parser, b"," if members else b"{"):
        key = next_string(parser, unescaped)
        value = next_string(parser, unescaped) if key is not None and takes(parser, b":") else None
        if value is None:
            return None
        members[key] = value
    return members if members and takes(parser, b"}") else None


cdef list whole_list(JsonParser* parser):
    cdef Buffer[uint8_t] unescaped
    cdef list items = []
    while takes(parser, b"," if items else b"["):
        item = next_object(parser, &unescaped)
        if item is None:
            return None
        items.append(item)
    return items if items and takes(parser, b"]") and parser.finish() and not parser.replaced_surrogates else None


def plain_lists(texts):
    cdef StringsView view = StringsView(texts)
    cdef Strings rows = view.strings
    cdef JsonParser* parser
    cdef size_t row
    found = []
    for row in range(rows.count):
        parser = new JsonParser(rows.data + rows.offsets[row], rows.data + rows.offsets[row + 1], False)
        try:
            found.append(whole_list(parser) if rows.valid[row] else None)
        finally:
            del parser
    return found
