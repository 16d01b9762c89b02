"""Writing one shard without Beam, and the libraries that read shards, without PyTorch."""

import contextlib
import importlib
import importlib.metadata
import sys
import types
from unittest import mock

import numpy as np
import pyarrow as pa

from transforms.data.columns import conform_table, unify
from transforms.data.packing import packing_of
from transforms.data.tokens import TokenColumns, TokenizerInfo
from transforms.outputs.shard_format import ShardInfo
from transforms.writer.output import OutputSpec
from transforms.writer.selection import select_for_output


def tokens_of(vocab_size):
    id_type = "uint16" if vocab_size <= 2**16 else "uint32"
    return TokenColumns("input_ids", tokenizer=TokenizerInfo("t", None, None, "", "", vocab_size, id_type, None, 1))


def write_shard(stem, name, batches, vocab_size=None, pack=None):
    """Gives the shard's description, after checking that it is no larger than planning would have thought."""
    tokens = tokens_of(vocab_size) if vocab_size else TokenColumns("input_ids")
    output = OutputSpec("", (name,), tokens, packing=packing_of(pack))
    format, tables, planned, count = output.formats[name], [], 0, 0
    for batch in batches:
        selected = select_for_output(output, batch)
        table, side = selected.table, output.side_columns.get(name)
        tables.append(table.append_column(side, selected.hidden.get(side.name, [[]])) if side else table)
        planned, count = planned + selected.written_bytes, count + int(selected.token_counts.sum())
    schema = unify(table.schema for table in tables)
    shard = ShardInfo(tokens, np.dtype(tokens.staged_type), count, 3, output.packing)
    with contextlib.ExitStack() as files:

        def create(extension):
            return files.enter_context(open(f"{stem}{extension}", "wb"))

        with format.writing(create, shard) as add:
            for rows in output.packing.rows((conform_table(it, schema) for it in tables), tokens, shard.id_type):
                if rows.num_rows:
                    add(rows)
    assert stem.with_name(stem.name + format.extensions[0]).stat().st_size <= planned + format.header_bytes
    return shard


def ids_table(documents):
    return pa.table({"input_ids": pa.array(documents, pa.list_(pa.uint32()))})


def imported_alone(distribution, modules, packages, stood_in):
    """The `packages` are not run, and the modules that are `stood_in` are mocks."""
    stand_ins = {name: mock.MagicMock() for name in stood_in}
    for name in packages:
        stand_ins[name] = types.ModuleType(name)
        folder = importlib.metadata.distribution(distribution).locate_file(name.replace(".", "/"))
        stand_ins[name].__path__ = [str(folder)]
    with mock.patch.dict(sys.modules, stand_ins):
        return [importlib.import_module(name) for name in modules]
