"""What a job writes: the settings that every step of writing shares."""

import dataclasses

import numpy as np
import pyarrow as pa

from ...data.packing import Packing, Unpacked
from ...data.tokens import TokenColumns
from ...outputs import format_named
from ...outputs.shard_format import ShardFormat, ShardInfo
from ..folder import TRAIN, index_path, shard_stem
from .holdout import Holdout

_USUAL_TOKENS = TokenColumns("input_ids")


@dataclasses.dataclass(frozen=True)
class OutputSpec:
    path: str
    format_names: tuple[str, ...] = ("megatron",)
    tokens: TokenColumns = _USUAL_TOKENS
    columns: tuple[str, ...] | None = None
    shard_tokens: int = 10**8
    shard_bytes: int = 10**9
    holdout: Holdout | None = None
    seed: int | None = None
    packing: Packing = dataclasses.field(default_factory=Unpacked)
    max_reject_rate: float | None = None
    overwrite: bool = False
    on_error: str = "fail"

    @property
    def formats(self) -> dict[str, ShardFormat]:
        return {name: format_named(name) for name in self.format_names}

    @property
    def formats_of_ids_alone(self) -> list[str]:
        return [name for name, format in self.formats.items() if not format.holds_columns]

    @property
    def needs_tokens(self) -> bool:
        return bool(self.formats_of_ids_alone or self.packing.length)

    @property
    def keeps_columns(self) -> bool:
        return any(format.holds_columns for format in self.formats.values()) and not self.packing.length

    @property
    def side_columns(self) -> dict[str, pa.Field]:
        """By the name of the format that asks for it."""
        wanted = {name: format.side_column for name, format in self.formats.items() if format.side_column}
        return {} if self.packing.length else wanted

    @property
    def splits(self) -> list[str]:
        return [TRAIN, *sorted(self.holdout.fractions)] if self.holdout else [TRAIN]

    @property
    def limits(self) -> tuple[int, int]:
        """The most tokens and bytes that the rows of a shard may have."""
        formats = self.formats.values()
        tokens = min(self.shard_tokens, *(format.max_tokens for format in formats))
        return tokens, max(self.shard_bytes - max(format.header_bytes for format in formats), 1)

    def warnings(self) -> list[str]:
        """What can be said before the job runs. The size of its shards is not known yet."""
        shard = ShardInfo(self.tokens, np.dtype(self.tokens.staged_type), 0)
        return (
            [it for format in self.formats.values() for it in format.warnings(shard)] if self.tokens.tokenizer else []
        )

    def shard_stem(self, format: ShardFormat, split: str, shard: int) -> str:
        """Relative to the folder."""
        return shard_stem(format.prefix, split if self.holdout else None, shard)

    def shard_files(self, split: str, shard: int) -> list[str]:
        names = [index_path(split, shard)]
        for format in self.formats.values():
            names += [self.shard_stem(format, split, shard) + extension for extension in format.extensions]
        return names
