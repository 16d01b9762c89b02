"""A loss mask reaches every format that has a place for it, is read back, and is never lost without a word."""

import dataclasses
import sys

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

from beam_pipelines.display.tokenizer import print_masked
from tests.corpus.test_read_dataset import RELEASED, with_only
from tests.dataset.test_best_fit import lines
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, read, write
from tests.support.in_process import write_directly
from tests.support.pipelines import fails, manifest_of, pipeline, rejects_of, run
from transforms import (
    ConfigError,
    DataError,
    Encode,
    FromRows,
    MapBatches,
    ReadDataset,
    ReadJsonl,
    ToRows,
    WriteDataset,
    open_dataset,
)
from transforms.data.masks import MASK_TYPE
from transforms.data.tokens import ChatInfo, LossMask, TokenColumns
from transforms.dataset import Excerpts, FinishedDataset, find_faults
from transforms.operations.operation import Operation, Outcome
from transforms.outputs import FORMAT_NAMES, format_named
from transforms.steps.column_step import ColumnStep

WITH_MASK = [name for name in FORMAT_NAMES if format_named(name).holds_mask]
DOCUMENTS = [
    (list(range(n, n + 2 + n % 9)), [n % 2, *([0] * (n % 9 // 2)), *([1] * (1 + n % 9 - n % 9 // 2))])
    for n in range(60)
]
PACK = {"length": 16}


@dataclasses.dataclass
class _Copying(Operation):
    """Declares what ChatEncode does, and takes the ids and the mask from the columns `i` and `m`."""

    mask: LossMask
    template: str
    step, inputs = "Chats", ("i", "m")
    output_types = {"input_ids": pa.list_(pa.int32()), "loss_mask": MASK_TYPE}  # noqa: RUF012

    def __post_init__(self):
        self.tokenizer_info = Encode(SMALL_TOKENIZER, eos=False).part().tokenizer_info

    @property
    def tokens(self):
        chat = ChatInfo(self.template, "ab" * 32, "assistant", "2026-01-01")
        return TokenColumns("input_ids", ("loss_mask",), self.tokenizer_info, self.mask, chat)

    def compute(self, columns, table):
        return Outcome({"input_ids": columns["i"], "loss_mask": columns["m"]})


class Chats(ColumnStep):
    trains_all: bool = False
    too_long: str = "reject"
    template: str = "own"

    def part(self):
        return _Copying(LossMask("loss_mask", self.trains_all, self.too_long), self.template)


def chats(folder, documents=DOCUMENTS, name="chats"):
    return ReadJsonl(
        lines(folder / f"{name}.jsonl", [{"i": i, "m": m} for i, m in documents]),
        columns={"i": "list<int32>", "m": "list<int8>"},
        source=name,
    )


def tokenized(folder, documents=DOCUMENTS, **options):
    return ReadJsonl(lines(folder / "ids.jsonl", [{"input_ids": i, "loss_mask": m} for i, m in documents]), **options)


def stored(folder):
    assert find_faults(FinishedDataset(folder)) == []
    documents = open_dataset(folder)
    return [(ids.tolist(), documents.loss_mask(row).tolist()) for row, ids in enumerate(documents)]


def reread(folder, **options):
    return [(row["input_ids"], row["loss_mask"]) for row in read(ReadDataset(folder, **options)).rows]


def joined(routes, writer):
    with pipeline() as p:
        _ = p | "unrelated" >> ReadJsonl(
            RELEASED / "in/stories.jsonl", on_error="reject"
        )  # so that readers are not numbered from 0
        ends = []
        for number, steps in enumerate(routes):
            rows = p
            for place, step in enumerate(steps):
                rows |= f"step{number}.{place}" >> step
            ends.append(rows)
        _ = ends | beam.Flatten() | writer


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks")
    for name, pack in {"whole": None, "packed": PACK}.items():
        write_directly(chats(folder), Chats(), WriteDataset(folder / name, WITH_MASK, shard_tokens=200, pack=pack))
    return folder


@pytest.mark.parametrize("name", ["whole", "packed"])
@pytest.mark.parametrize("format", WITH_MASK)
def test_every_format_gives_the_mask_back(made, tmp_path, format, name):
    folder = with_only(format, made / name, tmp_path / "copy")
    assert stored(folder) == reread(folder) == reread(folder, columns=["input_ids"]) == DOCUMENTS


def test_the_manifest_and_the_summary(made, cli):
    manifest, trained = manifest_of(made / "packed"), sum(sum(mask[1:]) for _, mask in DOCUMENTS)
    mask = {"column": "loss_mask", "trains_all": False, "too_long": "reject", "trained_tokens": trained}
    assert (manifest["mask"], manifest["aligned_columns"]) == (mask, ["loss_mask"])
    assert (manifest["pack_method"], manifest["text_column"]) == ("best_fit", None)
    summary = cli("show", made / "packed")
    assert f"trained tokens {trained} ({trained / manifest['counts']['tokens']:.1%})" in summary
    assert "template own (abababab), training on assistant, date 2026-01-01" in summary


def test_show_marks_what_is_trained(cli, tmp_path):
    write_directly(
        tokenized(tmp_path, [([5, 6, 7, 8], [0, 1, 1, 0])]), WriteDataset(tmp_path / "out", "trl", pack=PACK)
    )
    assert cli("show", tmp_path / "out", "--row", 0).endswith("\n5 [train]6 7 [/train]8 \n")
    assert cli("show", tmp_path / "out", "--token", 2).endswith("\n5 [train]6 >>>7 <<<[/train]8 \n")


def test_marks_keep_characters_whole_and_data_as_text(capsys, monkeypatch):
    def printed():
        print_masked(lambda ids: bytes(ids).decode(errors="replace"), list("aé\x1b\nb".encode()), [0, 0, 1, 1, 1, 0])
        return capsys.readouterr().out

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert printed() == "a[train]é\\x1b\n[/train]b\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert printed() == "a\x1b[4;32mé\\x1b\n\x1b[0mb\n"
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed() == "a[train]é\\x1b\n[/train]b\n"


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda mask: mask[1:], "its loss mask has "),
        (lambda mask: mask * 2, "its loss mask has a value that is neither 0 nor 1"),
        (np.ones_like, "its loss mask trains "),
        (lambda mask: None, "has no loss mask"),
    ],
)
def test_verify_finds_a_wrong_mask(made, monkeypatch, change, fault):
    format = type(format_named("jsonl"))
    original = format.read_mask
    monkeypatch.setattr(format, "read_mask", lambda *arguments: change(original(*arguments)))
    assert find_faults(FinishedDataset(made / "packed"))[0].startswith(f"data-00000.jsonl: {fault}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'megatron format has no place for the loss mask "loss_mask". These formats have one: olmo, .*"all"'),
        ({"format": "trl", "pack": PACK | {"method": "end_to_end"}}, "would cut documents"),
        ({"format": "parquet", "columns": ["input_ids"]}, 'ids without their loss mask. Add "loss_mask"'),
    ],
)
def test_settings_that_lose_the_mask_are_refused_at_launch(made, tmp_path, options, message):
    for steps in ([chats(tmp_path), Chats()], [ReadDataset(made / "packed", columns=["input_ids"])]):
        with pytest.raises(ConfigError, match=message):
            write_directly(*steps, WriteDataset(tmp_path / "out", **options))


def test_a_mask_that_trains_all_needs_no_place(tmp_path):
    ones = [(ids, [1] * len(ids)) for ids, _ in DOCUMENTS]
    writer = WriteDataset(tmp_path / "out", pack={"length": 4, "method": "end_to_end"})
    write_directly(chats(tmp_path, ones), Chats(trains_all=True), writer)
    assert stored(tmp_path / "out") == reread(tmp_path / "out") == ones
    with fails("no longer trains every token", "megatron format has no place"):
        write_directly(chats(tmp_path), Chats(trains_all=True), WriteDataset(tmp_path / "other"))


def test_each_source_has_its_own_way_with_long_chats_and_plain_text_trains_all(tmp_path, cli):
    long, late = (list(range(20)), [0] + [1] * 19), (list(range(20)), [0] * 19 + [1])
    text = ReadJsonl(write(tmp_path / "text.jsonl", jsonl(["a b"])))
    routes = [
        [chats(tmp_path, [DOCUMENTS[0], long], "a"), Chats()],
        [text, Encode(SMALL_TOKENIZER, eos=True)],
        [chats(tmp_path, [late, long], "b"), Chats(too_long="truncate", template="other")],
    ]
    joined(routes, WriteDataset(tmp_path / "out", "trl", pack=PACK))
    first, (ids, mask), last = stored(tmp_path / "out")
    assert (first, mask, last) == (DOCUMENTS[0], [1] * len(ids), (long[0][:16], long[1][:16]))
    manifest = manifest_of(tmp_path / "out")
    assert (manifest["notes"], [it["template"] for it in manifest["chats"]]) == (
        {"truncated_rows": 1},
        ["own", "other"],
    )
    assert [(it["file"][-7:], it["position"], it["kind"]) for it in rejects_of(tmp_path / "out")] == [
        ("a.jsonl", 2, "too many tokens"),
        ("b.jsonl", 1, "trains nothing once truncated"),
    ]


def test_dedup_split_mix_and_shuffle(made, tmp_path, small_work_units):
    others = [(ids, [0] * (len(ids) - 1) + [1]) for ids, _ in DOCUMENTS if len(ids) > 4]
    options = {"dedup": {}, "shuffle": {"seed": 1}, "pack": PACK}
    options["split"] = {"fractions": {"val": 0.3}, "by": "input_ids"}
    mix = {"weights": {"old": 1, "chats": 1}, "max_repeats": 2, "tokens": 400}
    routes = [[ReadDataset(made / "packed", source="old")], [chats(tmp_path, DOCUMENTS + others), Chats()]]
    joined(routes, WriteDataset(tmp_path / "out", "megatron_bridge", mix=mix, **options))
    manifest, found = manifest_of(tmp_path / "out"), stored(tmp_path / "out")
    assert {"step": "dedup", "reason": "duplicate", "records": 60} in manifest["filtered"]
    assert manifest["split_rule"]["by_ids"] and len(manifest["chats"]) == 1
    assert all(it in DOCUMENTS + others for it in found) and any(it in others for it in found)
    train, val = ({tuple(ids) for ids in open_dataset(tmp_path / "out", it)} for it in ("train", "val"))
    assert train and val and not train & val


def test_a_mask_survives_the_steps_of_users(tmp_path):
    renaming = MapBatches(lambda table: table.rename_columns({"input_ids": "tokens"}))
    write_directly(chats(tmp_path), Chats(), renaming, WriteDataset(tmp_path / "a", "parquet", "tokens", pack=PACK))
    run(chats(tmp_path), Chats(), ToRows(), beam.Map(dict), FromRows(), WriteDataset(tmp_path / "b", "trl", pack=PACK))
    assert stored(tmp_path / "a") == sorted(stored(tmp_path / "b")) == DOCUMENTS


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([MapBatches(lambda table: table.drop_columns("loss_mask"))], 'mask "loss_mask" has not reached WriteDataset'),
        ([ToRows(), beam.Map(lambda row: {"input_ids": row["input_ids"]})], "has not reached WriteDataset"),
        ([ToRows(), beam.Map(lambda row: row | {"input_ids": [1, *row["input_ids"]]})], "and that of the ids"),
    ],
)
def test_a_step_that_loses_the_mask_fails_the_job(tmp_path, steps, message):
    with fails(message):
        run(chats(tmp_path), Chats(), *steps, WriteDataset(tmp_path / "out", "trl"))


@pytest.mark.parametrize(
    "options",
    [
        {"format": "trl"},
        {"format": ["olmo", "mds"], "pack": PACK},
        {"format": "jsonl", "pack": PACK | {"columns": ["loss_mask"]}},
    ],
)
def test_ids_from_elsewhere_bring_their_mask(tmp_path, small_work_units, options):
    bad = [([1, 2], it) for it in ([0, 2], [0.5, 1], [0, None], [1], None, "01", ["0", "1"])]
    source = tokenized(tmp_path, [*DOCUMENTS, ([1, 2], [False, True]), *bad])
    write_directly(source, WriteDataset(tmp_path / "out", **options, on_error="reject"))
    assert stored(tmp_path / "out") == [*DOCUMENTS, ([1, 2], [0, 1])]
    kinds = [it["kind"].removeprefix('column "loss_mask": ') for it in rejects_of(tmp_path / "out")]
    assert kinds == [*["not 0 or 1"] * 3, "not as long as the ids", "null", "not a list", "not 0 or 1"]


class WithOnesForTheMask(Excerpts):
    def read(self, stretches):
        return [np.ones_like(part) if self._series == "mask" else part for part in super().read(stretches)]


def test_repacking_can_truncate_and_resampling_compares_the_masks(made, tmp_path, cli, monkeypatch):
    pack = {"length": 8, "too_long": "truncate"}
    write_directly(ReadDataset(made / "packed"), WriteDataset(tmp_path / "out", "parquet", pack=pack))
    assert stored(tmp_path / "out") == [(ids[:8], mask[:8]) for ids, mask in DOCUMENTS]
    assert "match their source" in cli("verify", tmp_path / "out", "--resample", 60)
    monkeypatch.setattr("transforms.job.resample.Excerpts", WithOnesForTheMask)
    assert "no longer gives the ids and the mask" in cli("verify", tmp_path / "out", "--resample", 60, status=1)


def test_a_source_of_ids_without_masks_trains_all_but_a_part_of_one_does_not(tmp_path, small_work_units):
    bare = [{"input_ids": [70_000, n]} for n in range(200)]
    routes = [[tokenized(tmp_path)], [ReadJsonl(lines(tmp_path / "bare.jsonl", bare))]]
    joined(routes, WriteDataset(tmp_path / "out", "olmo", shuffle={"seed": 1}))
    assert sorted(stored(tmp_path / "out")) == DOCUMENTS + [(it["input_ids"], [1, 1]) for it in bare]
    with fails('bare.jsonl lack the column "loss_mask"'):
        source = ReadJsonl([tmp_path / "ids.jsonl", tmp_path / "bare.jsonl"])
        write_directly(source, WriteDataset(tmp_path / "other", "olmo", on_error="reject"))


def test_a_column_named_loss_mask_is_always_the_mask(tmp_path):
    manifest = write_directly(tokenized(tmp_path), WriteDataset(tmp_path / "kept", "parquet"))
    assert (manifest["mask"]["column"], reread(tmp_path / "kept")) == ("loss_mask", DOCUMENTS)
    manifest = write_directly(tokenized(tmp_path), WriteDataset(tmp_path / "packed", "parquet", pack=PACK))
    assert (manifest["pack_method"], manifest["aligned_columns"]) == ("best_fit", ["loss_mask"])
    with pytest.raises(DataError, match="megatron format has no place for the loss mask"):
        write_directly(tokenized(tmp_path), WriteDataset(tmp_path / "ids"))
    with pytest.raises(DataError, match="loss_mask"):
        write_directly(tokenized(tmp_path, [([1, 70_000], [0, 2])]), WriteDataset(tmp_path / "odd", "jsonl"))
