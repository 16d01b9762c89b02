"""Small inputs, and reading them without Beam."""

import io
import json
import random
import tarfile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from transforms.data.column_check import ColumnCheck
from transforms.data.columns import whole
from transforms.data.json.columns import to_python
from transforms.inputs.work_units import plan_work_units

WORDS = "the a of beam token shard exact lost fast river stone naïve 東京 42 (see) don't\n".split(" ")  # noqa: SIM905


def sentences(count, seed=0, longest=40):
    rng = random.Random(seed)
    return [f"{n} " + " ".join(rng.choices(WORDS, k=rng.randrange(1, longest))) for n in range(count)]


def prose():
    """Varied text that is always at hand: the standard library's source."""
    return "".join(path.read_text() for path in sorted(Path(random.__file__).parent.glob("[a-d]*.py")))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def jsonl(rows):
    return "".join(json.dumps({"text": row} if isinstance(row, str) else row) + "\n" for row in rows).encode()


def tar(*members, format=tarfile.PAX_FORMAT):
    """A member is a name, which is also its content; a name and content; or a name and a dict of header fields."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=format) as writer:
        for member in members:
            name, content = (member, member) if isinstance(member, str) else member
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for field, value in content.items():
                    setattr(info, field, value)
                content = b""
            content = content.encode(errors="replace") if isinstance(content, str) else content
            info.size = len(content)
            writer.addfile(info, io.BytesIO(content))
    return archive.getvalue()


class Read(NamedTuple):
    rows: list
    positions: list
    rejects: list
    batches: list

    def column(self, name):
        return [row.get(name) for row in self.rows]

    def note(self, name):
        return sum(batch.notes.get(name, 0) for batch in self.batches)


def read(step, work_unit_bytes=None):
    """Runs a reading transform's reader, and checks that its counts balance."""
    reader, result = step.part().reader, Read([], [], [], [])
    files = reader.list_files(step.part().paths).files  # anew, since a test may change them between reads
    for work_unit in (
        reader.work_units(files) if reader.limit else plan_work_units(files, reader.can_divide, work_unit_bytes)
    ):
        for batch in reader.read(work_unit):
            columns = {name: to_python(whole(batch.table[name])) for name in batch.table.column_names}
            before = batch.files[0].lines_before()
            result.rows.extend({name: it[n] for name, it in columns.items()} for n in range(batch.table.num_rows))
            result.positions.extend(position + before for position in batch.provenance["position"].to_pylist())
            result.rejects.extend(it.record(batch.tally(it.file).path, before) for it in batch.rejects)
            result.batches.append(batch)
            assert sum(tally.read for tally in batch.files) == (
                batch.table.num_rows + len(batch.rejects) + sum(batch.filtered.values())
            )
    ColumnCheck.merge(batch.columns for batch in result.batches).require_all()
    return result


def parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, store_schema=False)
    return content.getvalue()
