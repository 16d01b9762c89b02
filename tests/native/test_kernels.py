"""Builds the kernels without Python: under the sanitizers, and for Arm. Set FUZZ_SCALE to fuzz for longer."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.native.seeds import write_seeds
from tests.support.corpora import write
from tests.support.split_patterns import FAMILIES
from tests.support.vocabularies import byte_level, split
from transforms.operations.decontaminating.folding import folding_tables
from transforms.tokenization.locations import read_file
from transforms.tokenization.pre_tokenizers import read_pre_tokenizer
from transforms.tokenization.spm_file import read_spm_file
from transforms.tokenization.unicode_tables import character_flags, grapheme_kinds
from transforms.tokenization.wordpiece import BertOptions, letter_table

pytestmark = pytest.mark.native

HERE = Path(__file__).parent
SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
ADDRESS_AND_UNDEFINED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
ARM = {"flags": ["-static"], "compiler": "aarch64-linux-gnu-g++", "runner": ["qemu-aarch64"]}


def build_and_run(folder, source, flags, arguments, compiler="g++", runner=()):
    program = folder / "program"
    options = ["-std=c++17", "-O1", "-g1", "-ffp-contract=off", "-pthread", "-Wall", f"-I{HERE.parents[1]}", *flags]
    subprocess.run([compiler, *options, HERE / source, "-o", program], check=True)
    result = subprocess.run([*runner, program, *map(str, arguments)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.fixture
def seeds(tmp_path):
    return write_seeds(tmp_path)


def test_parsers_under_address_and_undefined_behaviour_sanitizers(tmp_path, seeds):
    *accepted, _ = build_and_run(tmp_path, "fuzz_parsers.cpp", ADDRESS_AND_UNDEFINED, [100_000 * SCALE, *seeds])
    assert min(map(int, accepted)) > 10_000  # the mutations get past the first checks


def test_neon_reads_the_same_json(tmp_path, seeds):
    native, emulated = (
        build_and_run(tmp_path, "fuzz_parsers.cpp", arguments=[20_000, *seeds], **it) for it in ({"flags": []}, ARM)
    )
    assert (emulated[0], emulated[-1]) == (native[0], native[-1])


@pytest.fixture
def tables(tmp_path, t5):
    character_map = read_spm_file(read_file(f"{t5}/spiece.model")).character_map
    every = [character_flags("N").tobytes(), character_map, grapheme_kinds()]
    every += [letter_table(BertOptions(True, True, True, True)), letter_table(BertOptions())]
    for steps in (FAMILIES["deepseek"], FAMILIES["falcon"], [split(r"\s|7", "Removed"), byte_level(True, True)]):
        phases, _ = read_pre_tokenizer(steps)
        every.append(bytes(len(phase["stages"]) for phase in phases))
        for phase in phases:
            every += [phase["symbols"], bytes([phase["prefix_space"]])]
            every += [bytes(it[key]) for it in phase["stages"] for key in ("symbols", "backward", "forward", "removes")]
    return write(tmp_path / "tables", b"".join(len(table).to_bytes(8, "little") + table for table in every))


@pytest.mark.parametrize(
    ("flags", "rounds"), [(ADDRESS_AND_UNDEFINED, 1500), (["-fsanitize=thread"], 100)], ids=["address", "thread"]
)
def test_tokenizers_under_sanitizers(tmp_path, tables, flags, rounds):
    # ThreadSanitizer cannot start where addresses are randomised widely.
    runner = ["setarch", "-R"] if "thread" in flags[0] else []
    _, *hashes = build_and_run(tmp_path, "fuzz_tokenizers.cpp", flags, [rounds * SCALE, tables], runner=runner)
    assert len(set(hashes)) == 18  # one for each model


def test_neon_gives_the_same_ids(tmp_path, tables):
    _, *native = build_and_run(tmp_path, "fuzz_tokenizers.cpp", [], [600, tables])
    emulated = build_and_run(tmp_path, "fuzz_tokenizers.cpp", arguments=[600, tables], **ARM)
    assert emulated == ["neon", *native]


@pytest.mark.parametrize("build", [{"flags": ADDRESS_AND_UNDEFINED}, ARM], ids=["address", "arm"])
def test_ngram_index_finds_what_a_plain_search_finds(tmp_path, build):
    roles, replacements = folding_tables()
    table = write(tmp_path / "folding", roles.tobytes() + replacements)
    matched, clean = build_and_run(tmp_path, "fuzz_ngrams.cpp", arguments=[200 * SCALE, table], **build)
    assert min(int(matched), int(clean)) > 100
