"""Writes a dataset's lists of records: rejects, rows with nulled cells, contaminated documents and duplicates."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.columns import whole
from ..data.documents import Json
from ..data.json.columns import dumps, to_json_texts
from ..data.provenance import FileTally
from ..data.rejects import Reject
from ..dataset.folder import list_path
from ..dataset.manifest import ListKind, RejectsFile
from .dedup import KEPT
from .output import OutputSpec
from .published import Published
from .receipts import StagedRejects
from .shard_cuts import group_by_size
from .staged_files import FILE, KEY, ORIGIN, ORIGIN_POSITION, POSITION, StagedRows, discard_damaged, read_staged
from .totals import Totals, final_totals
from .workspace import Workspace

_FILE_BYTES = 256 << 20
_GROWTH_AS_JSON = 8  # of a staged duplicate, which has numbers in place of paths
_DUPLICATES_AT_ONCE = 1 << 14


def _publish(kind: ListKind, number: int, workspace: Workspace, parts: Iterator[tuple[bytes, int]]) -> list[Published]:
    """Each part is some lines, and their number."""

    def write() -> Published:
        rows = 0
        with workspace.publish(list_path(kind, number)) as file:
            for lines, count in parts:
                file.write(lines)
                rows += count
            workspace.stop_if_finished()
        return Published(lists={kind: [RejectsFile(**vars(file.written()), rows=rows)]})

    return [workspace.publish_once(f"{kind}-{number}", Published, write)]


class RejectsTask(NamedTuple):
    kind: ListKind
    number: int
    staged: list[StagedRejects]

    def paths(self, output: OutputSpec) -> list[str]:
        return [list_path(self.kind, self.number)]

    def perform(self, workspace: Workspace) -> list[Published]:
        return _publish(self.kind, self.number, workspace, self._parts(workspace))

    def _parts(self, workspace: Workspace) -> Iterator[tuple[bytes, int]]:
        records = self._staged_records(workspace)
        if self.kind == "contaminated":
            records = ({"file": it["file"], "position": it["position"], "matched": it["content"]} for it in records)
        while some := list(itertools.islice(records, 1000)):
            yield "".join(f"{dumps(record)}\n" for record in some).encode(), len(some)

    def _staged_records(self, workspace: Workspace) -> Iterator[Json]:
        spans = [storage.Span(f"{workspace.staging}/{it.path}", it.start, it.start + it.bytes) for it in self.staged]
        contents = storage.read_spans(spans)
        for staged, span in zip(self.staged, spans, strict=True):
            try:
                content = next(contents).to_pybytes()
            except FileNotFoundError:
                content = b""
            if crc32(content) != staged.checksum:
                raise discard_damaged(span.path)
            tallies, rejects = json.loads(content)
            paths = {tally.file: tally.path for tally in map(FileTally._make, tallies)}
            yield from (it.record(paths[it.file], staged.line_base) for it in map(Reject.from_json, rejects))
            del rejects  # before the next are parsed


class DuplicatesTask(NamedTuple):
    """There may be billions, so no row becomes a Python object."""

    number: int
    staged: list[StagedRows]

    def paths(self, output: OutputSpec) -> list[str]:
        return [list_path("duplicates", self.number)]

    def perform(self, workspace: Workspace) -> list[Published]:
        return _publish("duplicates", self.number, workspace, self._parts(workspace))

    def _parts(self, workspace: Workspace) -> Iterator[tuple[bytes, int]]:
        totals = final_totals(workspace)
        paths = pa.array([dumps(file.path) for file in totals.inputs] + [dumps(file.path) for file in totals.origins])
        for table in read_staged(workspace.staging, self.staged):
            for start in range(0, table.num_rows, _DUPLICATES_AT_ONCE):
                some = table.slice(start, _DUPLICATES_AT_ONCE)
                own, kept = (_place_as_json(some, prefix, paths, len(totals.inputs)) for prefix in ("", KEPT))
                lines = pc.binary_join_element_wise("{", *own, ',"matched":{', *kept, "}}\n", "")
                _, offsets, text = lines.buffers()
                yield text[: np.frombuffer(offsets, np.int32)[len(lines)]].to_pybytes(), len(lines)


def _place_as_json(listing: pa.Table, prefix: str, paths: pa.Array, input_count: int) -> list[object]:
    file, position, key = (whole(listing[prefix + name]) for name in (FILE, POSITION, KEY))
    if ORIGIN in listing.column_names:
        file = pc.coalesce(pc.add(whole(listing[prefix + ORIGIN]), input_count), file)
        position = pc.coalesce(whole(listing[prefix + ORIGIN_POSITION]), position)
    # Rows from ordinary elements have no position.
    position = pc.if_else(pc.equal(position, 0), "null", to_json_texts(position))
    return ['"file":', paths.take(file), ',"position":', pc.coalesce(to_json_texts(key), position)]


def list_tasks(totals: Totals) -> Iterator[RejectsTask | DuplicatesTask]:
    lists: dict[ListKind, list[StagedRejects]] = {
        "rejects": totals.rejects,
        "nulled": totals.nulled,
        "contaminated": totals.contaminated,
    }
    for kind, staged in lists.items():
        groups = group_by_size(staged, lambda it: it.bytes, _FILE_BYTES).values()
        yield from (RejectsTask(kind, number, group) for number, group in enumerate(groups))
    listings = group_by_size(totals.duplicates, lambda it: it.bytes, _FILE_BYTES // _GROWTH_AS_JSON).values()
    yield from (DuplicatesTask(number, group) for number, group in enumerate(listings))
