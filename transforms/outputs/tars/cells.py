"""How a column's cells are spelled as members, and which ending tells a reader so."""

import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import plain, plain_type
from ...data.json.columns import check_documents, strings_in, to_json_texts
from ...data.members import kind_of
from ...data.type_names import is_json, is_list
from .npy import to_npy

BYTES, TEXT, JSON, NPY, CLASS = "", "txt", "json", "npy", "cls"


def _is_numbers(type: pa.DataType) -> bool:
    return is_list(type) and (pa.types.is_integer(type.value_type) or pa.types.is_floating(type.value_type))


def usual_endings(name: str, type: pa.DataType) -> list[str]:
    """Those that `spelled` gives for such a column, rare cells aside."""
    kind, type = kind_of(name.lower()), plain_type(type)
    if pa.types.is_binary(type) or pa.types.is_fixed_size_binary(type):
        return [BYTES]
    if kind == JSON:
        return [JSON]
    if pa.types.is_string(type) or _is_numbers(type):
        return [NPY if _is_numbers(type) else TEXT]
    others = [CLASS, JSON] if kind == CLASS else [JSON]
    return [TEXT, *others] if is_json(type) else others


def only(contents: pa.Array, wanted: pa.Array) -> pa.Array:
    return pc.if_else(wanted, contents, pa.scalar(None, contents.type))


def spelled(name: str, column: pa.Array) -> dict[str, pa.Array]:
    """The contents by their ending. Each cell that is not null is in exactly one of the arrays.

    A cell's own value decides, so a string is text even where other batches have made its column JSON.
    """
    by_ending = _spelled(kind_of(name.lower()), plain(column))
    return {ending: it.cast(pa.large_binary()) for ending, it in by_ending.items() if it.null_count < len(it)}


def _spelled(kind: str, column: pa.Array) -> dict[str, pa.Array]:
    type = column.type
    if pa.types.is_binary(type) or pa.types.is_fixed_size_binary(type):
        return {BYTES: column}
    if pa.types.is_string(type):
        return {JSON: _documents_or_quoted(column)} if kind == JSON else {TEXT: column}
    if is_json(type):
        if kind == JSON:
            return {JSON: column.storage}
        texts = strings_in(column)[0]
        return {TEXT: texts} | _json_or_class(kind, only(column.storage, texts.is_null()))
    if _is_numbers(type) and kind != JSON:
        arrays = to_npy(column)
        if arrays.null_count == column.null_count:
            return {NPY: arrays}
        return {NPY: arrays, JSON: only(to_json_texts(column), arrays.is_null())}
    return _json_or_class(kind, to_json_texts(column))


def _json_or_class(kind: str, texts: pa.Array) -> dict[str, pa.Array]:
    if kind != CLASS:
        return {JSON: texts}
    is_integer = pc.match_substring_regex(texts, r"^-?[0-9]+$")
    return {CLASS: only(texts, is_integer), JSON: only(texts, pc.invert(is_integer))}


def _documents_or_quoted(texts: pa.Array) -> pa.Array:
    """A function that edits a sample's JSON gives it back as a string."""
    documents = check_documents(texts.cast(pa.binary()))[0].storage
    is_document = pc.match_substring_regex(documents, r"^[\[{]").fill_null(False)
    return pc.if_else(is_document, texts, to_json_texts(texts))
