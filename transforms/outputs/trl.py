"""Tokenized Parquet, as TRL's SFTTrainer and Axolotl take it.

`labels` are unshifted. TRL's collator itself keeps a packed sequence's first token out of the loss, so the labels can
hold the mask exactly.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..data.measure import edges_of, list_lengths, lists_of
from ..data.packing import SEQ_LENGTHS
from .shard_format import ShardInfo, TrainerArguments, TrainerPaths, WrittenShard, items
from .trainer_parquet import INPUT_IDS, Rows, TrainerParquet

_LABELS, _ATTENTION_MASK = "labels", "attention_mask"
_NOT_TRAINED = -100


def by_their_names(patterns: Mapping[str, str]) -> dict[str, str]:
    """Renames the splits that `datasets` refuses: those that have a hyphen in their names, or are called `all`."""
    renamed = {}
    for split, pattern in patterns.items():
        name = re.sub(r"\W", "_", split)
        while name.lower() == "all" or name in renamed or (name != split and name in patterns):
            name += "_"
        renamed[name] = pattern
    return renamed


class Trl(TrainerParquet):
    prefix = "trl"
    extensions = (".parquet",)
    token_bytes, sequence_bytes = 4 + 4 + 1, 4
    mask_columns = (_LABELS,)

    def column_names(self, shard: ShardInfo) -> list[str]:
        """Includes an attention mask, without which Axolotl does not take a dataset for tokenized."""
        names = [INPUT_IDS, _LABELS, _ATTENTION_MASK]
        return [*names, SEQ_LENGTHS] if shard.packing.length else names

    def columns(self, rows: Rows) -> dict[str, pa.Array]:
        return {
            INPUT_IDS: lists_of(rows.ids, rows.lengths),
            _LABELS: lists_of(np.where(rows.mask, rows.ids, np.int32(_NOT_TRAINED)), rows.lengths),
            _ATTENTION_MASK: lists_of(np.ones_like(rows.mask), rows.lengths),
            SEQ_LENGTHS: lists_of(rows.sequence_lengths.astype(np.int32), rows.sequence_counts),
        }

    def mask_in(self, table: pa.Table) -> np.ndarray:
        return (items(table[_LABELS]) != _NOT_TRAINED).view(np.int8)

    def fault_in(self, table: pa.Table, shard: ShardInfo) -> str | None:
        lengths = list_lengths(table[INPUT_IDS])
        for name in (_LABELS, _ATTENTION_MASK):
            if not np.array_equal(list_lengths(table[name]), lengths):
                return f"a row's {name} and {INPUT_IDS} differ in length"
        others = items(table[_LABELS])[items(table[_LABELS]) != items(table[INPUT_IDS])]
        if (others != _NOT_TRAINED).any():
            return f"a label is neither its token's id nor {_NOT_TRAINED}"
        if len(others) and not shard.tokens.mask:
            return f"a label is {_NOT_TRAINED}, though the dataset has no loss mask"
        if (items(table[_ATTENTION_MASK]) != 1).any():
            return f"its {_ATTENTION_MASK} hides a token"
        if shard.packing.length and not _add_up(table[SEQ_LENGTHS], lengths):
            return f"a row's {SEQ_LENGTHS} do not add up to its length"
        return None

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        files = by_their_names(self.patterns(shards))
        code = [f"dataset = datasets.load_dataset('parquet', data_files={files!r})"]
        info, settings = shards[0].info, ["max_length=None", "packing=False"]
        if info.packing.length:
            # Without it, recurrent and convolutional layers are not told where a row's sequences end.
            settings.append("padding_free=True")
        if info.tokens.chat and info.tokens.chat.stop_token:
            settings.append(f"eos_token={info.tokens.chat.stop_token!r}")
        code.append(f"config = trl.SFTConfig({', '.join(settings)})")
        if info.packing.length:
            code.append(f"# For Axolotl, write the dataset without packing: it ignores {SEQ_LENGTHS}.")
        return [TrainerArguments("TRL", [], [], code=code)]


def _add_up(seq_lengths: pa.ChunkedArray, row_lengths: np.ndarray) -> bool:
    lengths = items(seq_lengths)
    row_ends = edges_of(lengths)[np.cumsum(list_lengths(seq_lengths))]
    return bool((lengths > 0).all()) and np.array_equal(row_ends, np.cumsum(row_lengths))


FORMAT = Trl()
