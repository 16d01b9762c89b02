"""Turns rows into samples.

What only a row's own batch knows is noted before staging, in the side column. The members are made after it.
"""

import base64
import itertools
import json
import re
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import as_strings, whole
from ...data.json.columns import strings_in
from ...data.members import TEXT_KINDS, TarOrigin, kind_of
from ...data.tokens import TokenColumns
from ...data.type_names import is_json
from ..shard_format import gzipped
from .members import BYTES, CLASS, JSON, TEXT, Fields, field_for, only, spelled

_STORED = pa.struct([("column", pa.string()), ("ending", pa.string()), ("content", pa.large_binary())])
#: The key, if the row has one; its _Roles as JSON; and its untouched members that the columns cannot give back.
SIDE_COLUMN = pa.field(
    "_tokenbeam_sample", pa.struct([("key", pa.string()), ("roles", pa.string()), ("stored", pa.list_(_STORED))])
)

_USUAL_KEY_COLUMN, _USUAL_PATH_COLUMN = "sample_key", "file_path"
_GZIP_START = b"\x1f\x8b"
#: The one member of a row that has only nulls, which would otherwise vanish.
_EMPTY = "empty"

#: What is added to a repeated key, and a key that we make, are no longer than these.
SUFFIX_BYTES, MADE_KEY_BYTES = 12, 24
_MAX_KEY_CHARACTERS = 1000
# Readers cut a base name at its first dot and skip __such__ folders. Unpacking must stay inside the current folder.
_USABLE = re.compile(r"(?!__[^/]*__/)((?!\.\.?/)[^/\x00-\x1f]+/)*[^./\x00-\x1f]+")


class _Roles(NamedTuple):
    metadata: list[str]  # columns that are no members
    binary: list[str]  # staging makes them JSON, in base64, if another batch has another type under that name
    is_as_read: bool  # whether the bytes in a .gz column were never decompressed


def _is_usable(key: str) -> bool:
    return len(key) <= _MAX_KEY_CHARACTERS and bool(_USABLE.fullmatch(key))


class ShardKeys:
    """The keys of one shard's samples, none of them twice."""

    def __init__(self, shard: int) -> None:
        self._shard, self._rows, self._repeats = shard, itertools.count(), itertools.count(1)
        # A database without a name lies in memory as far as 16 MB, and past that in a temporary file.
        self._taken = sqlite3.connect("").cursor()
        self._taken.execute("PRAGMA cache_size = -16000")
        self._taken.execute("CREATE TABLE taken (key BLOB PRIMARY KEY) WITHOUT ROWID")

    def next_key(self, own: bytes | None) -> bytes:
        row = next(self._rows)
        key = wanted = own or b"%05d-%09d" % (self._shard, row)
        while not self._taken.execute("INSERT OR IGNORE INTO taken VALUES (?)", (key,)).rowcount:
            key = b"%b~%d" % (wanted, next(self._repeats))
        return key

    def close(self) -> None:
        self._taken.connection.close()


def side_values(documents: pa.Table, provenance: pa.Table) -> pa.Array:
    origin, keys = TarOrigin.of(provenance), whole(provenance["key"])
    key_column, path_column = (origin.key_column, origin.path_column) if origin else (_USUAL_KEY_COLUMN, None)
    is_key = np.zeros(documents.num_rows, bool)
    if key_column in documents.column_names:
        given = as_strings(whole(documents[key_column]))[0]
        pairs = zip(given.to_pylist(), keys.to_pylist(), strict=True)
        is_key = np.array([key is not None and (key == as_read or _is_usable(key)) for key, as_read in pairs], bool)
        keys = pc.if_else(is_key, given, keys)
    # Rows from ordinary elements have no positions, and only their columns can tell that a tar is behind them.
    is_from_elements = not pc.max(provenance["position"]).as_py()
    with_key = [key_column, _USUAL_PATH_COLUMN if is_from_elements else path_column]
    binary = [field.name for field in documents.schema if pa.types.is_binary(field.type)]
    roles = [
        json.dumps(_Roles(list(filter(None, metadata)), binary, bool(origin and not origin.decode)))
        for metadata in ([path_column], with_key)
    ]
    parts = [keys, pa.array(roles).take(is_key.astype(np.int8)), _untouched(documents, provenance, origin)]
    return pa.StructArray.from_arrays(parts, fields=list(SIDE_COLUMN.type))


def _ending_of(field: str) -> str:
    kind = kind_of(field)
    return TEXT if kind in TEXT_KINDS else kind if kind in (JSON, CLASS) else BYTES


def _untouched(documents: pa.Table, provenance: pa.Table, origin: TarOrigin | None) -> pa.Array:
    found: list[tuple[str, str, pa.Array]] = []
    for name in documents.column_names if origin else ():
        column, kept = whole(documents[name]), pa.nulls(documents.num_rows, pa.large_binary())
        if origin and name in origin.fields:
            ending = _ending_of(origin.fields[name])
            # Under a new name, stored bytes must still be what the name says.
            if field_for(name, ending).lower().endswith(".gz") == origin.fields[name].endswith(".gz"):
                stored, as_read = (form.cast(pa.large_binary()) for form in origin.stored(provenance, name))
                is_same = pc.equal(spelled(f"_.{ending}", column).get(ending, kept), as_read)
                is_still_null = pc.and_(column.is_null(), as_read.is_null())
                kept = only(stored, pc.or_(is_same.fill_null(False), is_still_null))
                found.append((name, ending, kept))
        if kind_of(name) == name.rpartition(".")[2] == CLASS and pa.types.is_integer(column.type):
            # Another source's floats would turn 7 into 7.0.
            found.append((name, CLASS, only(column.cast(pa.string()).cast(pa.large_binary()), kept.is_null())))
    return _by_row(found, documents.num_rows)


def _by_row(found: list[tuple[str, str, pa.Array]], row_count: int) -> pa.Array:
    rows, entries = [np.zeros(0, np.int64)], [pa.array([], _STORED)]
    for column, ending, contents in found:
        rows.append(np.flatnonzero(contents.is_valid()))
        names = [pa.repeat(name, len(rows[-1])) for name in (column, ending)]
        entries.append(pa.StructArray.from_arrays([*names, contents.drop_null()], fields=list(_STORED)))
    row_of_entry = np.concatenate(rows)
    order = np.argsort(row_of_entry, kind="stable")
    offsets = row_of_entry[order].searchsorted(np.arange(row_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.concat_arrays(entries).take(order))


class Samples:
    """Rows as tar members. Packed rows have no side column."""

    def __init__(self, rows: pa.Table, tokens: TokenColumns) -> None:
        self._tokens, self._count = tokens, rows.num_rows
        if SIDE_COLUMN.name in rows.column_names:
            self._table, side = rows.drop_columns([SIDE_COLUMN.name]), whole(rows[SIDE_COLUMN.name])
        else:
            self._table, side = rows, pa.repeat(pa.scalar((None, "[[], [], false]", []), SIDE_COLUMN.type), len(rows))
        self.keys, roles, stored = side.flatten()
        roles = roles.dictionary_encode()
        self._roles = [_Roles(*json.loads(text)) for text in roles.dictionary.to_pylist()]
        self._role_of_row = roles.indices.to_numpy()
        self._stored = stored.flatten()
        self._row_of_stored = np.repeat(np.arange(self._count), pc.list_value_length(stored).to_numpy())

    def members(self) -> Iterator[tuple[str, pa.Array]]:
        """Gives each field's contents, with null where a row has no such member. Every row has at least one."""
        has_any = np.zeros(self._count, bool)
        fields = Fields(self._table.schema, self._tokens)
        for name in self._table.column_names:
            for ending, contents in self._contents(name):
                has_any |= contents.is_valid().to_numpy(zero_copy_only=False)
                yield fields.of(name, ending), contents
        if not has_any.all():
            yield _EMPTY, only(pa.repeat(pa.scalar(b"", pa.large_binary()), self._count), pa.array(~has_any))

    def _rows_where(self, is_so: list[bool]) -> np.ndarray:
        return np.array(is_so)[self._role_of_row]

    def _contents(self, name: str) -> Iterator[tuple[str, pa.Array]]:
        column, stored = whole(self._table[name]), self._stored_members(name)
        is_new = self._rows_where([name not in role.metadata for role in self._roles])
        for contents in stored.values():
            is_new &= contents.is_null().to_numpy(zero_copy_only=False)
        by_ending = {}
        if (
            is_json(column.type)
            and (is_base64 := self._rows_where([name in role.binary for role in self._roles])).any()
        ):
            texts = only(strings_in(column)[0], pa.array(is_base64 & is_new)).to_pylist()
            decoded = [None if text is None else base64.b64decode(text) for text in texts]
            by_ending[BYTES] = pa.array(decoded, pa.large_binary())
            is_new &= ~is_base64
        if is_new.any():
            by_ending |= {
                ending: contents if is_new.all() else only(contents, pa.array(is_new))
                for ending, contents in spelled(name, column).items()
            }
        for ending, contents in by_ending.items():
            if field_for(name, ending).lower().endswith(".gz"):
                by_ending[ending] = self._compressed(contents, ending)
        for ending, contents in stored.items():
            by_ending[ending] = pc.coalesce(contents, by_ending[ending]) if ending in by_ending else contents
        return ((ending, contents) for ending, contents in by_ending.items() if contents.null_count < self._count)

    def _stored_members(self, name: str) -> dict[str, pa.Array]:
        by_ending = {}
        columns, endings, contents = self._stored.flatten()
        is_of_column = pc.equal(columns, name)
        for ending in endings.filter(is_of_column).unique().to_pylist():
            entries = np.flatnonzero(pc.and_(is_of_column, pc.equal(endings, ending)))
            entry_of_row = np.full(self._count, -1)
            entry_of_row[self._row_of_stored[entries]] = entries
            by_ending[ending] = contents.take(pa.array(entry_of_row, mask=entry_of_row < 0))
        return by_ending

    def _compressed(self, contents: pa.Array, ending: str) -> pa.Array:
        is_as_read = self._rows_where([role.is_as_read for role in self._roles]).tolist()
        members = contents.to_pylist()
        for row, (member, as_read) in enumerate(zip(members, is_as_read, strict=True)):
            if member is not None and not (ending == BYTES and (as_read or member.startswith(_GZIP_START))):
                members[row] = gzipped(member)
        return pa.array(members, pa.large_binary())
