"""What each column's members are called."""

import itertools
import re

import pyarrow as pa

from ...data.members import TEXT_KINDS, kind_of
from ...data.tokens import TokenColumns
from .cells import BYTES, NPY, TEXT, usual_endings

_MAX_NAME_CHARACTERS = 1000
_NOT_IN_A_NAME = re.compile(r"[/\x00-\x1f]")
# Readers add these to a sample themselves.
_RESERVED = re.compile(r"__\w+__|sample_key|file_path")


def field_for(column: str, ending: str) -> str:
    """What follows the key and its dot in a member's name."""
    name = _NOT_IN_A_NAME.sub("_", column[:_MAX_NAME_CHARACTERS]) or "_"
    if ending == BYTES:
        return f"{name}.bin" if _RESERVED.fullmatch(name.lower()) else name
    says_so = kind_of(name.lower()) in (TEXT_KINDS if ending == TEXT else (ending,))
    return name if says_so else f"{name}.{ending}"


class Fields:
    """No two are alike, in any case of letters. They follow from the schema, so a field is one column in all shards."""

    def __init__(self, schema: pa.Schema, tokens: TokenColumns) -> None:
        self._chosen: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()
        if tokens.tokenizer or tokens.ids in schema.names:
            self.of(tokens.ids, NPY)
        if tokens.mask:
            self.of(tokens.mask.column, NPY)
        wanted = [(it.name, ending) for it in schema for ending in usual_endings(it.name, it.type)]
        # A tar's columns are named as its members were, and they keep those names.
        for column, ending in sorted(wanted, key=lambda it: field_for(*it).lower() != it[0]):
            self.of(column, ending)

    def of(self, column: str, ending: str) -> str:
        if (column, ending) not in self._chosen:
            field = field_for(column, ending)
            # The number goes in front, since readers go by a field's end.
            candidates = itertools.chain([field], (f"{number}.{field}" for number in itertools.count(2)))
            self._chosen[column, ending] = field = next(it for it in candidates if it.lower() not in self._taken)
            self._taken.add(field.lower())
        return self._chosen[column, ending]
