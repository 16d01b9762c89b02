"""How a column's cells are spelled as members, and what those members are called."""

import itertools
import re

import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import plain, plain_type
from ...data.json.columns import check_documents, strings_in, to_json_texts
from ...data.members import TEXT_KINDS, kind_of
from ...data.tokens import TokenColumns
from ...data.type_names import is_json, is_list
from .npy import to_npy

BYTES, TEXT, JSON, NPY, CLASS = "", "txt", "json", "npy", "cls"

_MAX_NAME_CHARACTERS = 1000
_NOT_IN_A_NAME = re.compile(r"[/\x00-\x1f]")
# Readers add these to a sample themselves.
_RESERVED = re.compile(r"__\w+__|sample_key|file_path")


def _is_numbers(type: pa.DataType) -> bool:
    return is_list(type) and (pa.types.is_integer(type.value_type) or pa.types.is_floating(type.value_type))


def _usual_endings(name: str, type: pa.DataType) -> list[str]:
    """Lists the endings that `spelled` gives for such a column, rare cells aside."""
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
    """Gives the members' contents by their ending. Each cell that is not null is in exactly one of the arrays.

    A cell's own value decides, so a string is text even where other batches have made its column JSON.
    """
    by_ending = _spelled(kind_of(name.lower()), plain(column))
    return {ending: some.cast(pa.large_binary()) for ending, some in by_ending.items() if some.null_count < len(some)}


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
    """Quotes each text but a JSON object or array, since a function that edits JSON gives it back as a string."""
    documents = check_documents(texts.cast(pa.binary()))[0].storage
    is_document = pc.match_substring_regex(documents, r"^[\[{]").fill_null(False)
    return pc.if_else(is_document, texts, to_json_texts(texts))


def field_for(column: str, ending: str) -> str:
    """Gives what follows the key and its dot in a member's name."""
    name = _NOT_IN_A_NAME.sub("_", column[:_MAX_NAME_CHARACTERS]) or "_"
    if ending == BYTES:
        return f"{name}.bin" if _RESERVED.fullmatch(name.lower()) else name
    says_so = kind_of(name.lower()) in (TEXT_KINDS if ending == TEXT else (ending,))
    return name if says_so else f"{name}.{ending}"


class Fields:
    """The fields of a shard's members, no two alike in any case of letters. All shards of one schema have the same."""

    def __init__(self, schema: pa.Schema, tokens: TokenColumns) -> None:
        self._chosen: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        if tokens.tokenizer or tokens.ids in schema.names:
            self.of(tokens.ids, NPY)
        if tokens.mask:
            self.of(tokens.mask.column, NPY)
        wanted = [(column.name, ending) for column in schema for ending in _usual_endings(column.name, column.type)]
        # A tar's columns are named as its members were, and they keep those names.
        for column, ending in sorted(wanted, key=lambda pair: field_for(*pair).lower() != pair[0]):
            self.of(column, ending)

    def of(self, column: str, ending: str) -> str:
        if (column, ending) not in self._chosen:
            field = field_for(column, ending)
            # The number goes in front, since readers go by a field's end.
            candidates = itertools.chain([field], (f"{number}.{field}" for number in itertools.count(2)))
            self._chosen[column, ending] = field = next(name for name in candidates if name.lower() not in self._taken)
            self._taken.add(field.lower())
        return self._chosen[column, ending]
