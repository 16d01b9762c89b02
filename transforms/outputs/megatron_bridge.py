"""Megatron Bridge's packed Parquet for fine-tuning.

Its `loss_mask` says whether the next token is trained, so ours is shifted left within each sequence. With the capitals
trained, the row `a b C D` `E f G` has the `loss_mask` `0 1 1 0` `0 1 0` and the `seq_start_id` `0 4`. The shift drops
each sequence's first value. `first_token_mask` keeps those, here `0 1`, so that the mask can be read back whole.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..data.measure import list_lengths, lists_of, starts_of
from ..errors import listed
from .megatron import VALIDATION_SPLITS
from .shard_format import ShardInfo, TrainerArguments, TrainerPaths, WrittenShard, items
from .trainer_parquet import INPUT_IDS, Rows, TrainerParquet

_STARTS, _SHIFTED_MASK, _FIRST_TOKEN_MASK = "seq_start_id", "loss_mask", "first_token_mask"


def _sequence_starts(table: pa.Table) -> np.ndarray:
    """Gives where each sequence starts among the tokens of all of the rows."""
    row_starts = starts_of(list_lengths(table[_SHIFTED_MASK]))
    return items(table[_STARTS]) + np.repeat(row_starts, list_lengths(table[_STARTS]))


class MegatronBridge(TrainerParquet):
    prefix = "bridge"
    extensions = (".idx.parquet",)
    token_bytes, sequence_bytes = 4 + 1, 4 + 1
    mask_columns = _STARTS, _SHIFTED_MASK, _FIRST_TOKEN_MASK

    def column_names(self, shard: ShardInfo) -> list[str]:
        names = [INPUT_IDS, _STARTS, _SHIFTED_MASK]
        return [*names, _FIRST_TOKEN_MASK] if shard.tokens.mask else names

    def columns(self, rows: Rows) -> dict[str, pa.Array]:
        starts = starts_of(rows.sequence_lengths)
        starts_in_row = starts - np.repeat(starts_of(rows.lengths), rows.sequence_counts)
        shifted = np.roll(rows.mask, -1)
        shifted[starts + rows.sequence_lengths - 1] = 0
        return {
            INPUT_IDS: lists_of(rows.ids, rows.lengths),
            _STARTS: lists_of(starts_in_row.astype(np.int32), rows.sequence_counts),
            _SHIFTED_MASK: lists_of(shifted, rows.lengths),
            _FIRST_TOKEN_MASK: lists_of(rows.mask[starts], rows.sequence_counts),
        }

    def mask_in(self, table: pa.Table) -> np.ndarray:
        mask = np.roll(items(table[_SHIFTED_MASK]), 1)
        mask[_sequence_starts(table)] = items(table[_FIRST_TOKEN_MASK])
        return mask

    def fault_in(self, table: pa.Table, shard: ShardInfo) -> str | None:
        lengths, counts = list_lengths(table[INPUT_IDS]), list_lengths(table[_STARTS])
        if not np.array_equal(list_lengths(table[_SHIFTED_MASK]), lengths):
            return f"a row's {_SHIFTED_MASK} and {INPUT_IDS} differ in length"
        edges = np.append(_sequence_starts(table), lengths.sum())
        if not counts.all() or items(table[_STARTS])[starts_of(counts)].any() or (np.diff(edges) <= 0).any():
            return f"a row's {_STARTS} does not rise from 0 to below its length"
        shifted = items(table[_SHIFTED_MASK])
        if shifted.min() < 0 or shifted.max() > 1 or shifted[edges[1:] - 1].any():
            return f"its {_SHIFTED_MASK} is not a mask that was shifted left within each sequence"
        if not shard.tokens.mask:
            is_all = np.count_nonzero(shifted) == len(shifted) - counts.sum()
            return None if is_all else "it leaves a token untrained, though the dataset has no loss mask"
        if not np.array_equal(list_lengths(table[_FIRST_TOKEN_MASK]), counts):
            return f"a row's {_FIRST_TOKEN_MASK} and {_STARTS} differ in length"
        return None

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        patterns, warnings = self.patterns(shards), []
        if "train" not in patterns:
            return [TrainerArguments("Megatron Bridge", [], ["There is no train split for Megatron Bridge."])]
        length = shards[0].info.packing.length
        settings = [f"packed_sequence_size={length or 'seq_length'}", f"packed_train_data_path={patterns['train']!r}"]
        validation = next((split for name in VALIDATION_SPLITS for split in patterns if split.lower() == name), None)
        if validation:
            settings.append(f"packed_val_data_path={patterns[validation]!r}")
        if others := [split for split in patterns if split not in ("train", validation)]:
            warnings.append(f"The settings leave out {listed(others)}: Megatron Bridge packs only train and val.")
        if not length:
            warnings.append("Megatron Bridge stops at a row longer than its seq_length. Pack to that length.")
        code = [f"specs = PackedSequenceSpecs({', '.join(settings)})"]
        return [TrainerArguments("Megatron Bridge", [], warnings, code=code)]


FORMAT = MegatronBridge()
