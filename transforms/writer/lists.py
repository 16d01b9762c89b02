"""A dataset's lists of records, such as its rejects and its duplicates.

Every list is staged as tables, with a row for each record: its place, and the rest of its line. That is JSON text, or
the place of the document that it matched. A list may have billions of lines, so none becomes a Python object again.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.batch import Batch
from ..data.columns import whole, with_column
from ..data.json.columns import dumps, to_json_texts
from ..data.rejects import FilteredRows, ListKind
from ..dataset.folder import list_path
from ..dataset.manifest import RejectsFile
from .output import OutputSpec
from .shard_cuts import group_by_size
from .staged_files import FILE, KEY, ORIGIN, ORIGIN_POSITION, POSITION, StagedRows, UnstagedRows, read_staged
from .totals import final_totals
from .workspace import Published, Workspace

#: A table of matches may have these columns too. Most lines have no excerpts.
SIMILARITY, EXCERPTS = "similarity", ("excerpt", "matched_excerpt")
_DETAILS, _MATCHED = "details", "matched"
_FILE_BYTES = 256 << 20
_GROWTH_OF_PLACES = 8  # as JSON, which has paths in place of numbers
_LINES_AT_ONCE = 1 << 14


def lists_of(batch: Batch) -> Iterator[UnstagedRows]:
    """Gives a table for each kind of record that the batch lists."""
    by_kind = collections.defaultdict(list)
    for record in batch.listed:
        by_kind[record.kind].append(record)
    for kind, records in by_kind.items():
        positions = [record.position for record in records]
        columns = {
            FILE: pa.array([record.file for record in records], pa.int32()),
            POSITION: pa.array([number if isinstance(number, int) else None for number in positions], pa.int64()),
            KEY: pa.array([dumps(key) if isinstance(key, str) else None for key in positions], pa.string()),
            _DETAILS: pa.array((dumps(record.details())[1:] for record in records), pa.large_string()),
        }
        yield UnstagedRows(f"_{kind}", pa.table(columns))
    if batch.filtered_rows:
        yield list_of_filtered(batch.filtered_rows)


def list_of_filtered(parts: Sequence[FilteredRows]) -> UnstagedRows:
    """Lists filtered rows, in the order of the input."""
    details = [dumps({"step": why.step, "reason": why.reason})[1:] for part in parts for why in part.filters]
    firsts = np.cumsum([0, *(len(part.filters) for part in parts)], dtype=np.int32)
    causes = np.concatenate([part.causes + first for part, first in zip(parts, firsts, strict=False)])
    files, positions, keys = map(whole, pa.concat_tables(part.places for part in parts).columns)
    columns = [files, positions, to_json_texts(keys), pa.DictionaryArray.from_arrays(causes, details)]
    table = pa.table(columns, [FILE, POSITION, KEY, _DETAILS])
    return UnstagedRows("_filtered", table.take(np.lexsort([positions.to_numpy(), files.to_numpy()])))


def list_of_matches(kind: ListKind, places: pa.Table, matched: pa.Table) -> UnstagedRows:
    """Lists staged rows, each with another row that it matched. Both tables have the columns of PLACE."""
    own, other = (with_column(table, KEY, to_json_texts(whole(table[KEY]))) for table in (places, matched))
    names = [*own.column_names, *(_MATCHED + name for name in other.column_names)]
    return UnstagedRows(f"_{kind}", pa.table([*own.columns, *other.columns], names))


class ListTask(NamedTuple):
    """Writes one file of a list."""

    kind: ListKind
    number: int
    tables: list[StagedRows]

    def paths(self, output: OutputSpec) -> list[str]:
        return [list_path(self.kind, self.number)]

    def __call__(self, workspace: Workspace) -> Published:
        name = workspace.publishing_task(f"{self.kind}-{self.number}")
        return workspace.once(name, Published, lambda: self._write(workspace))

    def _write(self, workspace: Workspace) -> Published:
        totals, rows = final_totals(workspace), 0
        paths = pa.array([dumps(file.path) for file in totals.inputs] + [dumps(file.path) for file in totals.origins])
        with workspace.publish(list_path(self.kind, self.number)) as file:
            for table in read_staged(workspace.folder, self.tables):
                for start in range(0, table.num_rows, _LINES_AT_ONCE):
                    file.write(_lines(table.slice(start, _LINES_AT_ONCE), paths, len(totals.inputs)))
                rows += table.num_rows
            workspace.stop_if_finished()
        return Published(lists={self.kind: [RejectsFile(**vars(file.written()), rows=rows)]})


def _lines(records: pa.Table, paths: pa.Array, input_count: int) -> pa.Buffer:
    parts = ["{", *_place_as_json(records, "", paths, input_count), ","]
    if _DETAILS in records.column_names:
        parts += [whole(records[_DETAILS]), "\n"]
    else:
        matched = _place_as_json(records, _MATCHED, paths, input_count)
        if SIMILARITY in records.column_names:
            own, other = (to_json_texts(whole(records[name])) for name in EXCERPTS)
            parts.append(pc.binary_join_element_wise('"excerpt":', own, ",", "").fill_null(""))
            matched += [',"similarity":', whole(records[SIMILARITY])]
            matched.append(pc.binary_join_element_wise(',"excerpt":', other, "").fill_null(""))
        parts += ['"matched":{', *matched, "}}\n"]
    lines = pc.binary_join_element_wise(*(pc.cast(part, pa.large_string()) for part in (*parts, "")))
    _, offsets, text = lines.buffers()
    return text[: np.frombuffer(offsets, np.int64)[len(lines)]]


def _place_as_json(records: pa.Table, prefix: str, paths: pa.Array, input_count: int) -> list[object]:
    file, position, key = (whole(records[prefix + name]) for name in (FILE, POSITION, KEY))
    if ORIGIN in records.column_names:
        file = pc.coalesce(pc.add(whole(records[prefix + ORIGIN]), input_count), file)
        position = pc.coalesce(whole(records[prefix + ORIGIN_POSITION]), position)
    # Rows from ordinary elements have the position 0.
    position = pc.if_else(pc.equal(position, 0), None, position).cast(pa.string())
    return ['"file":', paths.take(file), ',"position":', pc.coalesce(key, position, "null")]


def list_tasks(tables: Iterable[StagedRows]) -> Iterator[ListTask]:
    by_name = collections.defaultdict(list)
    for rows in tables:
        by_name[rows.name].append(rows)
    for kind in get_args(ListKind):
        target = _FILE_BYTES // _GROWTH_OF_PLACES if kind in ("duplicates", "filtered") else _FILE_BYTES
        groups = group_by_size(by_name[f"_{kind}"], lambda rows: rows.bytes, target).values()
        yield from (ListTask(kind, number, group) for number, group in enumerate(groups))
