"""Megatron's indexed dataset, and the arguments with which Megatron-LM and MaxText train on its train split.

Both keep indexes of their own, which they know by the shards' paths and not by their content. So each dataset gets a
cache of its own.
"""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from .. import storage
from ..errors import listed
from .ids_format import IdsFormat, RowLengths
from .shard_format import ShardInfo, TrainerArguments, TrainerPaths, WrittenShard

MOST_ON_A_COMMAND_LINE = 100
MOST_IN_A_SPLIT = 32_766
VALIDATION_SPLITS = ("val", "valid", "validation", "dev", "eval")

#: Megatron's three splits, and the names of ours that each stands for.
_SPLITS = {"train": ("train",), "valid": VALIDATION_SPLITS, "test": ("test",)}
_FEWEST_TOKENS = 2  # a sample is a token and the next
_FILES_OPEN_FOR_A_SHARD = 6
_UINT16_CODE, _INT32_CODE = 8, 4  # Megatron has no uint32
_NUMBERS_AT_ONCE = 1 << 19


def _index(rows: RowLengths, id_bytes: int) -> Iterator[bytes]:
    type_code = _UINT16_CODE if id_bytes == 2 else _INT32_CODE
    yield b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, type_code, rows.rows, rows.rows + 1)
    for lengths, _ in rows.lengths_and_ends():
        yield lengths.astype("<i4").tobytes()
    for lengths, ends in rows.lengths_and_ends():
        yield ((ends - lengths) * id_bytes).astype("<i8").tobytes()
    for first in range(0, rows.rows + 1, _NUMBERS_AT_ONCE):
        yield np.arange(first, min(first + _NUMBERS_AT_ONCE, rows.rows + 1), dtype="<i8").tobytes()


class Megatron(IdsFormat):
    prefix = "megatron"
    extensions = (".bin", ".idx")
    trainer = "Megatron"

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        return {".idx": _index(rows, shard.id_type.itemsize)}

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        return [megatron_arguments(shards, paths), *maxtext_arguments(shards, paths)]


def _blend(shards: Sequence[WrittenShard]) -> list[str]:
    """Lists shards with their weights. Without weights, Megatron stops after one pass over several shards."""
    if len(shards) == 1:
        return [shards[0].stem]
    return [word for shard in shards for word in (str(shard.info.token_count), shard.stem)]


def _by_their_splits(shards: Sequence[WrittenShard]) -> dict[str, list[WrittenShard]]:
    present = {shard.split.lower(): shard.split for shard in shards}
    names = {theirs: next(filter(None, map(present.get, ours)), None) for theirs, ours in _SPLITS.items()}
    return {theirs: [shard for shard in shards if shard.split == name] for theirs, name in names.items() if name}


def maxtext_arguments(shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
    """Gives MaxText's overrides, if the documents end with an EOS and the folder is on a disk and can be spelled."""
    splits, tokenizer = _by_their_splits(shards), shards[0].info.tokens.tokenizer
    if "train" not in splits or not tokenizer or tokenizer.eos is None or set(paths.cache) & set("|:;"):
        return []
    words = ["dataset_type=grain", "grain_file_type=mmap_npy", f"mmap_eod_id={tokenizer.eos}"]
    for split, theirs in (("train", "train"), ("valid", "eval")):
        if split in splits:
            words.append(f"grain_{theirs}_files={paths.cache}/{theirs}|{splits[split][0].stem.rpartition('/')[0]}")
    return [TrainerArguments("MaxText", words, [])]


def megatron_arguments(shards: Sequence[WrittenShard], paths: TrainerPaths) -> TrainerArguments:
    usable = [shard for shard in shards if shard.info.token_count >= _FEWEST_TOKENS]
    splits, file_path = _by_their_splits(usable), paths.arguments_file
    is_on_disk = storage.traits(file_path).has_folders
    cache = paths.cache if is_on_disk else f"megatron-cache/{paths.cache.rpartition('/')[2]}"
    if "train" not in splits:
        return TrainerArguments("Megatron", [], ["The train split has too few tokens for Megatron."])

    warnings, content = _warnings(shards, usable, splits), None
    if sum(map(len, splits.values())) > MOST_ON_A_COMMAND_LINE:
        blends = {name: _blend(splits[name]) if name in splits else None for name in _SPLITS}
        content = f"{json.dumps(blends, indent=1)}\n".encode()
        on_disk = file_path if is_on_disk else f"{cache}/{file_path.rpartition('/')[2]}"
        words = ["--per-split-data-args-path", on_disk]
        if not is_on_disk:
            warnings.append(f"Download {file_path} to {on_disk} first: Megatron reads it from a disk.")
    elif len(splits) == 1:
        words = ["--data-path", *_blend(splits["train"]), "--split", "100,0,0"]  # or it would hold 3.1% out
    else:
        words = [word for name in splits for word in (f"--{name}-data-path", *_blend(splits[name]))]
    if "valid" not in splits:
        words += ["--eval-iters", "0"]
    words += ["--data-cache-path", cache]
    if file_path.startswith("s3://"):
        words += ["--object-storage-cache-path", cache, "--no-mmap-bin-files"]
    elif not is_on_disk:
        scheme = file_path.partition("://")[0]
        advice = "Copy or mount the folder, and tokenbeam show gives the arguments for it there."
        return TrainerArguments("Megatron", [], [f"Megatron cannot read {scheme}://. {advice}"])
    return TrainerArguments("Megatron", words, warnings, content)


def _warnings(
    shards: Sequence[WrittenShard], usable: Sequence[WrittenShard], splits: dict[str, list[WrittenShard]]
) -> list[str]:
    warnings = []
    given = [shard for split in splits.values() for shard in split]
    if unplaced := sorted({shard.split for shard in usable} - {shard.split for shard in given}):
        warnings.append(f"The arguments leave out {listed(unplaced)}: Megatron has only train, val and test.")
    if len(usable) < len(shards):
        warnings.append("The arguments leave out each shard of a single token, which Megatron cannot read.")
    if (most := max(map(len, splits.values()))) > MOST_IN_A_SPLIT:
        warnings.append(
            f"Megatron takes at most {MOST_IN_A_SPLIT:,} shards in a split, and here are {most:,}. "
            "Write the dataset again with a larger shard_tokens and shard_bytes."
        )
    elif len(given) > MOST_ON_A_COMMAND_LINE:
        open_files = _FILES_OPEN_FOR_A_SHARD * len(given)
        warnings.append(f"Megatron will keep about {open_files:,} files open, so ulimit -n must be well above that.")
    return warnings


FORMAT = Megatron()
