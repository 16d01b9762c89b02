"""What a job writes: the settings that every step of writing shares."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from ..data.best_fit import BestFit
from ..data.packing import Packing, PackMethod, Unpacked
from ..data.tokens import ChatInfo, LossMask, TokenColumns, TooLong
from ..dataset.folder import TRAIN, index_path, shard_stem
from ..dataset.manifest import SplitRule
from ..errors import Advice, ConfigError, Option, quoted
from ..outputs import FORMAT_NAMES, format_named
from ..outputs.shard_format import ShardFormat, ShardInfo
from .splits import Holdout

if TYPE_CHECKING:
    from ..passes.base import Pass

P = TypeVar("P", bound="Pass")

_USUAL_TOKENS = TokenColumns("input_ids")
_TRAIN_ON_ALL = Advice.of("To train on every token of the chats instead, use {}", Option("train_on", "all"))


@dataclasses.dataclass(frozen=True)
class OutputSpec:
    path: str
    format_names: tuple[str, ...] = ("megatron",)
    tokens: TokenColumns = _USUAL_TOKENS
    columns: tuple[str, ...] | None = None
    shard_tokens: int = 10**8
    shard_bytes: int = 10**9
    holdout: Holdout | None = None
    passes: tuple["Pass", ...] = ()  # in the order in which they run
    packing: Packing = dataclasses.field(default_factory=Unpacked)
    pack_method: PackMethod | None = None  # these two are None unless the user chose
    too_long: TooLong | None = None
    max_reject_rate: float | None = None
    overwrite: bool = False
    on_error: str = "fail"
    even_shards: bool = True
    # The rest follows from the steps before the writer.
    ids_step: str = "WriteDataset"  # under which a row without text or tokens is counted
    usual_text_column: str = "text"  # for rows whose batch does not know which that was
    has_one_text_column: bool = True  # that holds the text of every row that has ids
    may_add_rows: bool = False  # so several documents can have one record's position
    has_origins: bool = False  # the job reads a dataset
    older_hashes: frozenset[str] = frozenset()  # by which such a dataset knows the job's own tokenizer
    split_salt: int = 0  # for a job that splits the documents next
    notes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    chats: tuple[ChatInfo, ...] = ()
    #: By a reader's number, its rows' own mask, or None for plain documents. Any other rows have the one in `tokens`.
    source_masks: Mapping[int, LossMask | None] = dataclasses.field(default_factory=dict)

    def find(self, kind: type[P]) -> P | None:
        return next((step for step in self.passes if isinstance(step, kind)), None)

    def with_pass(self, new: "Pass") -> "OutputSpec":
        """Puts the pass in place of the one of its kind."""
        return dataclasses.replace(self, passes=tuple(new if type(old) is type(new) else old for old in self.passes))

    def with_mask(self, mask: LossMask) -> "OutputSpec":
        """Adds a loss mask. By default, documents are then packed whole, and are known by their ids."""
        output = dataclasses.replace(self, tokens=self.tokens.with_mask(mask))
        if self.packing.length and not self.pack_method:
            output = dataclasses.replace(output, packing=BestFit(self.packing.length))
        if self.holdout and (rule := self.holdout.rule) and not rule.by:
            holdout = dataclasses.replace(self.holdout, rule=dataclasses.replace(rule, by_ids=True))
            output = dataclasses.replace(output, holdout=holdout)
        return output

    def mask_loss(self) -> ConfigError | None:
        """Says how these settings would lose a mask that does not train every token, if they would."""
        if not (mask := self.tokens.mask):
            return None
        name, advice = quoted(mask.column), [_TRAIN_ON_ALL] if self.tokens.chat else []
        if lacking := [chosen for chosen, format in self.formats.items() if not format.holds_mask]:
            holding = ", ".join(known for known in FORMAT_NAMES if format_named(known).holds_mask)
            reason = (
                f"The {lacking[0]} format has no place for the loss mask {name}. These formats have one: {holding}."
            )
            return ConfigError(reason, "format", advice=advice)
        if self.packing.method == "end_to_end":
            reason = f"Packing end_to_end would cut documents with the loss mask {name} in two. Use best_fit."
            return ConfigError(reason, "pack", advice=advice)
        if self.columns and self.tokens.ids in self.columns and mask.column not in self.columns:
            return ConfigError(f"columns has the ids without their loss mask. Add {name}.", "columns", advice=advice)
        return None

    @property
    def formats(self) -> dict[str, ShardFormat]:
        return {name: format_named(name) for name in self.format_names}

    @property
    def formats_of_ids_alone(self) -> list[str]:
        return [name for name, format in self.formats.items() if not format.holds_columns]

    def format_of_plain_ids(self, shard: ShardInfo) -> str | None:
        """Gives the first that has a file with only the shard's ids, end to end, as they were staged."""
        in_order = shard.packing.method != "best_fit"
        return next((name for name, format in self.formats.items() if in_order and format.has_plain_ids(shard)), None)

    @property
    def needs_tokens(self) -> bool:
        return bool(self.formats_of_ids_alone or self.packing.length or self.tokens.mask)

    @property
    def has_questions(self) -> bool:
        return any(chat.has_questions for chat in self.chats)

    @property
    def keeps_columns(self) -> bool:
        return any(format.holds_columns for format in self.formats.values()) and not self.packing.length

    @property
    def side_columns(self) -> dict[str, pa.Field]:
        """The columns that formats need beside the rows, by the format's name."""
        wanted = {name: format.side_column for name, format in self.formats.items() if format.side_column}
        return {} if self.packing.length else wanted

    @property
    def splits(self) -> list[str]:
        return self.holdout.splits if self.holdout else [TRAIN]

    @property
    def split_rule(self) -> SplitRule | None:
        """The rule as the manifest records it, where the column of the text stands for the document itself."""
        rule = self.holdout.rule if self.holdout else None
        return dataclasses.replace(rule, by=None) if rule and rule.by == self.usual_text_column else rule

    @property
    def limits(self) -> tuple[int, int]:
        """The most tokens and bytes that the rows of a shard may have."""
        formats = self.formats.values()
        size = min(self.shard_bytes, *(format.max_bytes for format in formats))
        return self.shard_tokens, max(size - max(format.header_bytes_of(self.tokens) for format in formats), 1)

    def warnings(self) -> list[str]:
        """Gives what can be said before the job runs. The size of its shards is not known yet."""
        shard = ShardInfo(self.tokens, np.dtype(self.tokens.staged_type), 0, packing=self.packing)
        warnings, tokenizer = [], self.tokens.tokenizer
        if tokenizer:
            warnings += [warning for format in self.formats.values() for warning in format.warnings(shard)]
        is_unmarked = tokenizer and {tokenizer.bos, tokenizer.eos} == {None} and not self.chats
        if is_unmarked and self.has_origins and self.formats_of_ids_alone:
            warnings.append("The documents have neither BOS nor EOS, so a trainer may run them together.")
        return warnings

    def shard_stem(self, format: ShardFormat, split: str, shard: int) -> str:
        return shard_stem(format.prefix, split if self.holdout else None, shard)

    def shard_files(self, split: str, shard: int, tokens: TokenColumns) -> list[str]:
        names = [index_path(split, shard)]
        for format in self.formats.values():
            names += [self.shard_stem(format, split, shard) + extension for extension in format.extensions_of(tokens)]
        return names
