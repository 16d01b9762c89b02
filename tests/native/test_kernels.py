"""Builds the kernels without Python: under the sanitizers, and for Arm. Set FUZZ_SCALE to fuzz for longer."""

import os
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.native.seeds import write_seeds
from tests.support.corpora import write
from tests.support.split_patterns import FAMILIES
from tests.support.vocabularies import byte_level, split
from transforms.operations.decontaminating.folding import folding_tables
from transforms.operations.quality.operation import character_table
from transforms.tokenization.locations import read_file
from transforms.tokenization.pre_tokenizers import read_pre_tokenizer
from transforms.tokenization.spm_file import read_spm_file
from transforms.tokenization.unicode_tables import character_flags, grapheme_kinds
from transforms.tokenization.wordpiece import BertOptions, letter_table

pytestmark = pytest.mark.native

HERE = Path(__file__).parent
SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
# With a sanitizer, compiling at -O1 takes longer than it saves.
ADDRESS_AND_UNDEFINED = [
    "g++",
    "-Og",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-D_GLIBCXX_ASSERTIONS",
]
THREAD = ["g++", "-Og", "-fsanitize=thread"]
ARM = ["aarch64-linux-gnu-g++", "-O1", "-static"]


def build(folder, source, compiler):
    """Compiles a fuzzer, and gives a function that runs it and gives the words that it prints."""
    program = folder / uuid.uuid4().hex
    options = ["-std=c++17", "-g1", "-ffp-contract=off", "-pthread", "-Wall", f"-I{HERE.parents[1]}"]
    subprocess.run([*compiler, *options, HERE / source, "-o", program], check=True)
    # ThreadSanitizer cannot start where addresses are randomised widely.
    runner = ["qemu-aarch64"] if compiler is ARM else ["setarch", "-R"] if compiler is THREAD else []

    def run(*arguments):
        result = subprocess.run([*runner, program, *map(str, arguments)], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run


def test_parsers_pass_the_sanitizers_and_neon_reads_the_same_json(tmp_path):
    seeds, sanitized = write_seeds(tmp_path), build(tmp_path, "fuzz_parsers.cpp", ADDRESS_AND_UNDEFINED)
    *accepted, _ = sanitized(100_000 * SCALE, *seeds)
    assert min(map(int, accepted)) > 10_000  # the mutations get past the first checks
    native, emulated = sanitized(20_000, *seeds), build(tmp_path, "fuzz_parsers.cpp", ARM)(20_000, *seeds)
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
            every += [
                bytes(stage[key]) for stage in phase["stages"] for key in ("symbols", "backward", "forward", "removes")
            ]
    return write(tmp_path / "tables", b"".join(len(table).to_bytes(8, "little") + table for table in every))


def test_tokenizers_pass_the_sanitizers_and_neon_gives_the_same_ids(tmp_path, tables):
    _, *hashes = build(tmp_path, "fuzz_tokenizers.cpp", ADDRESS_AND_UNDEFINED)(600 * SCALE, tables)
    assert len(set(hashes)) == 18  # one for each model
    assert build(tmp_path, "fuzz_tokenizers.cpp", ARM)(600 * SCALE, tables) == ["neon", *hashes]


def test_threads_share_each_tokenizer_without_a_race(tmp_path, tables):
    _, *hashes = build(tmp_path, "fuzz_tokenizers.cpp", THREAD)(50 * SCALE, tables)
    assert len(set(hashes)) == 18


@pytest.fixture
def folding(tmp_path):
    roles, replacements = folding_tables()
    return write(tmp_path / "folding", roles.tobytes() + replacements)


@pytest.mark.parametrize("compiler", [ADDRESS_AND_UNDEFINED, ARM], ids=["address", "arm"])
def test_ngram_index_finds_what_a_plain_search_finds(tmp_path, folding, compiler):
    matched, clean = build(tmp_path, "fuzz_ngrams.cpp", compiler)(100 * SCALE, folding)
    assert min(int(matched), int(clean)) > 100


def test_similarities_are_those_of_plain_sets_and_arm_gives_the_same_signatures(tmp_path, folding):
    *counts, keys = build(tmp_path, "fuzz_similarity.cpp", ADDRESS_AND_UNDEFINED)(200 * SCALE, folding)
    assert min(map(int, counts)) > 100
    assert build(tmp_path, "fuzz_similarity.cpp", ARM)(200 * SCALE, folding) == [*counts, keys]


def test_quality_rules_pass_the_sanitizers_and_arm_gives_the_same_verdicts(tmp_path):
    table = write(tmp_path / "traits", character_table().tobytes())
    kept, rules, verdicts = build(tmp_path, "fuzz_quality.cpp", ADDRESS_AND_UNDEFINED)(300 * SCALE, table)
    assert int(kept) > 100 and int(rules) > 25
    assert build(tmp_path, "fuzz_quality.cpp", ARM)(300 * SCALE, table) == [kept, rules, verdicts]
