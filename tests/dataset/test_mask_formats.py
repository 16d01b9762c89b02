"""Loss masks in each format, written without Beam and opened with the libraries that trainers use."""

import contextlib
import dataclasses
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.dataset.test_olmo_and_mds import mosaic, olmo_core  # noqa: F401
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.shards import tokens_of
from transforms import DataError, open_dataset
from transforms.data.packing import EndToEnd, Packing, Unpacked
from transforms.data.tokens import LossMask
from transforms.outputs import FORMAT_NAMES, format_named, trainer_parquet
from transforms.outputs.shard_format import RowFile, ShardInfo, TrainerPaths, WrittenShard
from transforms.steps.elements import batch_of

WITH_A_MASK = ["olmo", "mds", "trl", "megatron_bridge", "parquet", "webdataset", "jsonl"]
PLAIN = tokens_of(70_000)
MASKED = dataclasses.replace(PLAIN, aligned=("trained",), mask=LossMask("trained"))
#: The ids and the mask of each.
CHATS = [([1, 2, 3, 4], [0, 0, 1, 1]), ([5, 6, 7], [1, 0, 1]), ([69_999], [1]), ([8, 9, 10, 11, 12], [0, 1, 1, 0, 0])]


@dataclasses.dataclass(frozen=True)
class HalfFull(Packing):
    """The worst that best-fit can do: a row ends as soon as it is over half full."""

    length: int
    row_lengths = stretches_in_row = None

    def rows(self, documents, tokens, id_type):
        table = pa.concat_tables(documents)
        rows = [[]]
        for document in table.to_pylist():
            if sum(len(document[tokens.ids]) for document in rows[-1]) > self.length // 2:
                rows.append([])
            rows[-1].append(document)
        columns = {
            name: [[item for document in row for item in document[name]] for row in rows] for name in tokens.names
        }
        lengths = pa.array([[len(document[tokens.ids]) for document in row] for row in rows], pa.list_(pa.int32()))
        yield pa.table(columns, table.select(tokens.names).schema).append_column("seq_lengths", lengths)


def table_of(chats):
    schema = pa.schema({"input_ids": pa.list_(pa.uint32()), "trained": pa.list_(pa.int8())})
    return pa.table([list(column) for column in zip(*chats, strict=True)], schema=schema)


def random_chats(count, longest):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, longest + 1, count)
    return [(rng.integers(0, 70_000, length).tolist(), rng.integers(0, 2, length).tolist()) for length in lengths]


@dataclasses.dataclass
class Written:
    format: object
    stem: str
    shard: ShardInfo
    rows: pa.Table

    @property
    def path(self):
        return Path(self.stem + self.format.extensions[0])

    def faults(self, lengths=None):
        lengths = lengths or [len(ids) for ids in self.rows["input_ids"].to_pylist()]
        return [fault for _, fault in self.format.faults(self.stem, self.shard, np.array(lengths))]

    def arguments(self, splits=("train",)):
        shards = [WrittenShard(self.stem, split, self.shard) for split in splits]
        return self.format.trainer_arguments(shards, TrainerPaths("", ""))[0]


def written(folder, name, documents, packing=None, tokens=MASKED):
    """Checks on the way that the shard has the files that it should, and is no larger than planned."""
    format, packing = format_named(name), packing or Unpacked()
    documents = documents if isinstance(documents, pa.Table) else table_of(documents).select(tokens.names)
    counts = np.array([len(ids) for ids in documents["input_ids"].to_pylist()])
    shard = ShardInfo(tokens, np.dtype("uint32"), int(counts.sum()), 0, packing)
    if format.side_column and not packing.length:
        sides = format.side_values(documents, batch_of([{}] * len(counts)).provenance)
        documents = documents.append_column(format.side_column, sides)
    tables = [rows for rows in packing.rows([documents[:1], documents[1:]], tokens, shard.id_type) if rows.num_rows]
    stem, extensions = f"{folder}/{format.prefix}-00000", []
    with contextlib.ExitStack() as files:

        def create(extension):
            extensions.append(extension)
            return files.enter_context(open(stem + extension, "wb"))

        with format.writing(create, shard) as add:
            for rows in tables:
                add(rows)
    assert sorted(extensions) == sorted(format.extensions_of(tokens))
    found = Written(format, stem, shard, pa.concat_tables(tables))
    if found.path.suffix != ".parquet":  # whose rows are measured as they are in memory
        planned = format.row_bytes(documents, counts, tokens, packing).sum() + format.header_bytes_of(tokens)
        assert found.path.stat().st_size <= planned
    return found


def test_which_formats_hold_a_mask():
    assert [name for name in FORMAT_NAMES if format_named(name).holds_mask] == WITH_A_MASK
    formats = map(format_named, FORMAT_NAMES)
    files = [format.prefix + extension for format in formats for extension in format.extensions_of(MASKED)]
    assert len(set(files)) == len(files)


@pytest.mark.parametrize("packing", [Unpacked(), EndToEnd(1), EndToEnd(50), HalfFull(2), HalfFull(400)], ids=repr)
@pytest.mark.parametrize("name", WITH_A_MASK)
def test_ids_and_mask_come_back(tmp_path, monkeypatch, name, packing):
    monkeypatch.setattr(trainer_parquet, "_GROUP_TOKENS", 100)
    chats = random_chats(80, 1 if packing.length in (1, 2) else 60)
    shard = written(tmp_path, name, chats, packing)
    ids, mask = ([item for chat in column for item in chat] for column in zip(*chats, strict=True))
    assert shard.format.read_ids(shard.stem, shard.shard).tolist() == ids
    found = shard.format.read_mask(shard.stem, shard.shard)
    assert (found.dtype, found.tolist()) == (np.int8, mask)
    assert shard.faults() == []


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_uneven_rows_without_a_mask(tmp_path, name):
    chats = random_chats(400, 3)
    shard = written(tmp_path, name, chats, HalfFull(6), PLAIN)
    assert shard.format.read_ids(shard.stem, shard.shard).tolist() == [token for ids, _ in chats for token in ids]
    assert shard.format.read_mask(shard.stem, shard.shard) is None
    assert shard.faults() == []
    even = dataclasses.replace(shard.shard, packing=EndToEnd(6))
    added = set(shard.format.warnings(shard.shard)) - set(shard.format.warnings(even))
    assert len(added) == (name in ("megatron", "datatrove", "llmc", "bin", "olmo", "mds"))


@pytest.mark.parametrize("name", ["parquet", "webdataset", "jsonl"])
def test_a_mask_that_columns_left_out_is_none(tmp_path, name):
    shard = written(tmp_path, name, CHATS, tokens=PLAIN)
    assert shard.format.read_mask(shard.stem, dataclasses.replace(shard.shard, tokens=MASKED)) is None


@pytest.mark.parametrize("name", ["trl", "megatron_bridge"])
def test_a_large_shard_is_read_in_parts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(trainer_parquet, "_GROUP_TOKENS", 100)
    shard = written(tmp_path, name, random_chats(100, 20))
    for series in ("ids", "mask"):
        assert 50 < max(map(len, shard.format.parts(shard.stem, shard.shard, series))) <= 120


def test_trl_s_columns(tmp_path):
    table = pq.read_table(written(tmp_path, "trl", CHATS, HalfFull(8)).path)
    assert table.to_pydict() == {
        "input_ids": [[1, 2, 3, 4, 5, 6, 7], [69_999, 8, 9, 10, 11, 12]],
        "labels": [[-100, -100, 3, 4, 5, -100, 7], [69_999, -100, 9, 10, -100, -100]],
        "attention_mask": [[1] * 7, [1] * 6],
        "seq_lengths": [[4, 3], [1, 5]],
    }
    # Rows that are not packed may bring a seq_lengths of their own, for another format.
    documents = table_of(CHATS[:2]).append_column("seq_lengths", [[[9], [9]]])
    assert pq.read_table(written(tmp_path, "trl", documents, tokens=PLAIN).path).to_pydict() == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7]],
        "labels": [[1, 2, 3, 4], [5, 6, 7]],
        "attention_mask": [[1] * 4, [1] * 3],
    }


def test_megatron_bridge_s_columns(tmp_path):
    table = pq.read_table(written(tmp_path, "megatron_bridge", CHATS, HalfFull(8)).path)
    assert [str(kind.value_type) for kind in table.schema.types] == ["int32", "int32", "int8", "int8"]
    assert table.to_pydict() == {
        "input_ids": [[1, 2, 3, 4, 5, 6, 7], [69_999, 8, 9, 10, 11, 12]],
        "seq_start_id": [[0, 4], [0, 1]],
        "loss_mask": [[0, 1, 1, 0, 0, 1, 0], [0, 1, 1, 0, 0, 0]],
        "first_token_mask": [[0, 1], [1, 0]],
    }
    assert pq.read_table(written(tmp_path, "megatron_bridge", CHATS[:2], tokens=PLAIN).path).to_pydict() == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7]],
        "seq_start_id": [[0], [0]],
        "loss_mask": [[1, 1, 1, 0], [1, 1, 0]],
    }


@pytest.mark.parametrize(
    ("name", "column", "first_row", "fault"),
    [
        ("trl", "labels", [-100, -100, 3, 4, 5, -100, 8], "a label is neither its token's id nor -100"),
        ("trl", "labels", [-100], "a row's labels and input_ids differ in length"),
        ("trl", "labels", [None] * 7, "cannot be read (a list has a null in it)"),
        ("trl", "labels", None, "has no column labels"),
        ("trl", "attention_mask", [1] * 6 + [0], "its attention_mask hides a token"),
        ("trl", "seq_lengths", [4, 4], "a row's seq_lengths do not add up to its length"),
        ("trl", "seq_lengths", [8, -1], "a row's seq_lengths do not add up to its length"),
        ("trl", "input_ids", [1], "its rows do not have the numbers of tokens that the index gives"),
        ("megatron_bridge", "seq_start_id", [0, 4, 7], "a row's seq_start_id does not rise from 0 to below its length"),
        ("megatron_bridge", "seq_start_id", [1, 4], "a row's seq_start_id does not rise from 0 to below its length"),
        ("megatron_bridge", "seq_start_id", [], "a row's seq_start_id does not rise from 0 to below its length"),
        ("megatron_bridge", "loss_mask", [0, 0, 1, 1, 1, 0, 1], "its loss_mask is not a mask that was shifted left"),
        ("megatron_bridge", "loss_mask", [2, 0, 0, 0, 0, 0, 0], "its loss_mask is not a mask that was shifted left"),
        ("megatron_bridge", "loss_mask", [0], "a row's loss_mask and input_ids differ in length"),
        ("megatron_bridge", "first_token_mask", [0], "a row's first_token_mask and seq_start_id differ in length"),
    ],
)
def test_faults(tmp_path, name, column, first_row, fault):
    shard = written(tmp_path, name, CHATS, HalfFull(8))
    columns = pq.read_table(shard.path).to_pydict()
    columns[column][0] = first_row
    pq.write_table(pa.table({name: rows for name, rows in columns.items() if rows[0] is not None}), shard.path)
    assert [found[: len(fault)] for found in shard.faults()] == [fault]


@pytest.mark.parametrize("name", ["trl", "megatron_bridge"])
def test_missing_rows_a_mask_from_nowhere_and_damage_are_faults(tmp_path, name):
    shard = written(tmp_path, name, CHATS)
    assert shard.faults([4, 3, 1, 5, 2]) == ["has 4 rows, and the index 5"]
    unmasked = dataclasses.replace(shard, shard=dataclasses.replace(shard.shard, tokens=PLAIN))
    assert unmasked.faults()[0].endswith("though the dataset has no loss mask")
    with pytest.raises(ValueError, match="its ids are not of type uint16"):
        shard.format.read_ids(shard.stem, dataclasses.replace(shard.shard, id_type=np.dtype("uint16")))
    write(shard.path, shard.path.read_bytes()[:4] + bytes(30) + shard.path.read_bytes()[34:])
    assert shard.faults()[0].startswith("cannot be read")


def with_more_columns(chats):
    table, tokens = table_of(chats), dataclasses.replace(MASKED, aligned=("trained", "weights", "tags"))
    table = table.append_column("weights", [[[token / 2 for token in ids] for ids, _ in chats]])
    return table.append_column("tags", [[[f"tag {token}" for token in ids] for ids, _ in chats]]), tokens


@pytest.mark.parametrize("packing", [Unpacked(), EndToEnd(5), HalfFull(8)], ids=repr)
@pytest.mark.parametrize("name", ["trl", "megatron_bridge", "parquet", "webdataset", "jsonl"])
def test_other_aligned_columns_are_carried(tmp_path, name, packing):
    import datasets
    import webdataset

    documents, tokens = with_more_columns(CHATS * 20)
    shard = written(tmp_path, name, documents, packing, tokens)
    wanted = tokens.names if shard.format.holds_columns else ("input_ids", "weights", "tags")
    if name == "webdataset":
        samples = webdataset.WebDataset(str(shard.path), shardshuffle=False).decode()
        rows = [
            {key.partition(".")[0]: np.array(member).tolist() for key, member in sample.items()} for sample in samples
        ]
    else:
        builder = datasets.Dataset.from_json if name == "jsonl" else datasets.Dataset.from_parquet
        rows = builder(str(shard.path), cache_dir=tmp_path).to_list()
    assert [{name: row[name] for name in wanted} for row in rows] == shard.rows.select(wanted).to_pylist()


def test_a_carried_column_cannot_replace_one_of_the_format_s(tmp_path):
    documents = table_of(CHATS).rename_columns(["input_ids", "labels"])
    with pytest.raises(DataError, match=r"labels.* cannot be carried along .* Rename it, or choose parquet"):
        written(tmp_path, "trl", documents, tokens=dataclasses.replace(PLAIN, aligned=("labels",)))


def test_the_mask_keeps_its_name_in_a_tar(tmp_path):
    documents = table_of(CHATS).add_column(0, "trained.npy", [[b"other"] * 4])
    shard = written(tmp_path, "webdataset", documents)
    assert shard.format.read_mask(shard.stem, shard.shard).tolist() == [bit for _, mask in CHATS for bit in mask]
    with tarfile.open(shard.path) as archive:
        assert "00000-000000000.2.trained.npy" in archive.getnames()


@pytest.mark.parametrize("packing", [Unpacked(), EndToEnd(256), HalfFull(140_000)], ids=repr)
def test_mosaic_s_writer_gives_the_same_bytes(tmp_path, mosaic, packing):  # noqa: F811
    chats = [(list(range(length)), [n % 3 % 2 for n in range(length)]) for length in (1, 255, 256, 65_536, 3)]
    shard = written(tmp_path, "mds", chats, packing)
    ours, rows = shard.path.read_bytes(), shard.rows.to_pydict()
    index = shard.format.describe_split([RowFile("shard.00000.mds", len(ours), shard.rows.num_rows)], MASKED)
    theirs = mosaic(tmp_path / "theirs", [rows["input_ids"]], [rows["trained"]])
    assert theirs == {"shard.00000.mds": ours, "index.json": index}
    assert "sample['loss_mask']" in shard.arguments().code[0]


def test_olmo_core_reads_the_mask(tmp_path, olmo_core):  # noqa: F811
    shard = written(tmp_path, "olmo", CHATS)
    settings = dict(word.removeprefix("--dataset.").split("=") for word in shard.arguments().words)
    (ids,), (mask,) = (tmp_path.glob(Path(*json.loads(settings[key])).name) for key in ("paths", "label_mask_paths"))
    assert settings["use_array_if_local"] == "false"
    spans = list(olmo_core.iter_document_indices(ids, use_array_if_local=False, dtype=np.uint32))
    for path, dtype, column in [(ids, np.uint32, 0), (mask, np.bool_, 1)]:
        found = [olmo_core.load_array_slice(path, *span, dtype).tolist() for span in spans]
        assert found == [chat[column] for chat in CHATS]
    assert shard.format.warnings(shard.shard) == []
    assert "without packing" in shard.format.warnings(dataclasses.replace(shard.shard, packing=EndToEnd(4)))[0]
    for content in (bytes(12), bytes(12) + b"\2"):
        write(mask, content)
        assert shard.faults() == ["does not have a 0 or 1 for each of 13 tokens"]


def test_megatron_bridge_s_settings(tmp_path):
    pattern = f"{tmp_path}/bridge-*.idx.parquet"
    found = written(tmp_path, "megatron_bridge", CHATS, HalfFull(8)).arguments(["train", "Dev", "test"])
    paths = f"packed_train_data_path={pattern!r}, packed_val_data_path={pattern!r}"
    assert found.code == [f"specs = PackedSequenceSpecs(packed_sequence_size=8, {paths})"]
    assert found.warnings == ['The settings leave out "test": Megatron Bridge packs only train and val.']
    assert "Pack to that length" in written(tmp_path, "megatron_bridge", CHATS).arguments().warnings[0]


@pytest.mark.parametrize("pack", [[], ["--pack=64"]], ids=["whole", "packed"])
def test_datasets_loads_what_the_summary_prints(tmp_path, cli, monkeypatch, pack):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    source, out = write(tmp_path / "in.jsonl", jsonl(sentences(60)) + b"{\n"), tmp_path / "it's [1]"
    flags = ["--split=held-out=0.2", "--split=all=0.2", "--on-error=reject", "--max-reject-rate=0.5", *pack]
    flags += ["--shard-tokens=4000", "--format", "trl", "megatron_bridge", "parquet"]
    printed = cli("tokenize", source, f"--tokenizer={SMALL_TOKENIZER}", f"--output={out}", *flags)
    loading, config = (line.strip() for line in printed.partition("\nTRL:\n")[2].splitlines()[:2])
    assert config == f"config = trl.SFTConfig(max_length=None, packing=False{', padding_free=True' if pack else ''})"
    exec(loading, names := {"datasets": datasets})
    assert sorted(names["dataset"]) == ["all_", "held_out", "train"]
    for ours, theirs in [("train", "train"), ("held-out", "held_out"), ("all", "all_")]:
        rows = names["dataset"][theirs].to_dict()
        assert list(rows) == ["input_ids", "labels", "attention_mask", *(["seq_lengths"] if pack else [])]
        assert rows["labels"] == rows["input_ids"]
        assert np.array_equal(np.concatenate(rows["input_ids"]), np.concatenate(list(open_dataset(out, ours))))
    cli("verify", out)
