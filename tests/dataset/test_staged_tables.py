"""Rows come back from staging, and from being taken, just as they were."""

import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.model import written
from tests.support.corpora import jsonl, write
from tests.support.pipelines import run
from transforms import ReadJsonl, WriteDataset
from transforms.data._gathering import gather
from transforms.data.take import take_in_parts
from transforms.writer.staged_files import FrameWriter, read_frames


def through_a_frame(table):
    FrameWriter(stream := io.BytesIO()).add(7, table, is_bucket=False)
    (found,) = read_frames(pa.py_buffer(stream.getvalue()), stream.tell())[7]
    return found


def test_wide_ids_come_back_whole(tmp_path):
    rows = [*np.random.default_rng(0).integers(0, 2**18, (20, 500)).tolist(), [0, 2**16 - 1, 2**16, 2**31 - 1]]
    run(
        ReadJsonl(write(tmp_path / "a.jsonl", jsonl([{"input_ids": ids} for ids in rows]))),
        WriteDataset(tmp_path / "out"),
    )
    assert [list(ids) for _, ids in written(tmp_path / "out")] == rows


def test_a_frame_may_hold_a_dictionary_or_no_rows():
    table = pa.table({"tags": pa.array([["a", "b"], ["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string())))})
    assert through_a_frame(table).equals(table)
    assert through_a_frame(pa.table({"n": [1]})[:0]).equals(pa.table({"n": [1]})[:0])


def test_a_frame_that_is_cut_or_has_any_byte_changed_is_refused():
    FrameWriter(stream := io.BytesIO()).add(0, pa.table({"ids": [[1, 2], [3]], "text": ["a", None]}), is_bucket=True)
    whole = stream.getvalue()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            with pytest.raises(ValueError, match="damaged"):
                read_frames(pa.py_buffer(damaged), len(whole))


@given(st.data())
def test_taking_rows_gives_what_arrow_gives(data):
    item_type = data.draw(st.sampled_from([pa.uint8(), pa.uint16(), pa.int32(), pa.int64()]))
    nulls = data.draw(st.sampled_from([st.nothing(), st.nothing(), st.none()]))
    cells = st.lists(st.lists(st.integers(0, 200) | nulls, max_size=5) | nulls, min_size=1, max_size=6)
    tables = []
    for rows in data.draw(st.lists(cells, min_size=1, max_size=4)):
        lists = pa.array(rows, pa.list_(item_type))
        if not lists.null_count:  # as from a reader whose lists begin inside a larger buffer
            lists = pa.ListArray.from_arrays(
                lists.offsets, pa.concat_arrays([pa.array([9], item_type), lists.values])[1:]
            )
        table = pa.table({"ids": lists, "n": range(len(rows)), "text": [str(it) * 300 for it in rows]})
        tables.append(table[data.draw(st.integers(0, len(rows))) :])
    table = pa.concat_tables(tables)
    rows = st.lists(st.integers(0, len(table) - 1) if len(table) else st.nothing(), max_size=12 * bool(len(table)))
    parts = [np.array(it, np.int64) for it in data.draw(st.lists(rows, min_size=1, max_size=2))]
    for part, taken in zip(parts, take_in_parts(table, parts), strict=True):
        taken.validate(full=True)
        assert taken.equals(table.take(part))


@pytest.mark.parametrize(("source", "start", "size"), [(0, 2, 2), (0, -1, 1), (0, 1, -1), (1, 0, 1), (-1, 0, 1)])
def test_gathering_stays_inside_its_buffers(source, start, size):
    with pytest.raises((ValueError, IndexError), match=r"outside its buffer|range"):
        gather([pa.py_buffer(b"abc")], np.array([source]), np.array([start]), np.array([size]))
