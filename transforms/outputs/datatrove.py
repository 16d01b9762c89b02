"""datatrove's tokenized files, which nanotron reads."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from .. import storage
from ..data.tokens import TokenizerInfo
from ..errors import quoted
from ..storage import is_url
from .ids_format import IdsFormat, RowLengths
from .shard_format import ShardInfo


class Datatrove(IdsFormat):
    prefix = "datatrove"
    extensions = (".ds", ".ds.index", ".ds.metadata")
    trainer = "nanotron"
    holds_tokenizer_name = True

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        name = _loadable_name(shard.tokens.tokenizer).encode(errors="surrogateescape")
        return {
            ".ds.index": (ends.astype("<u8").tobytes() for _, ends in rows.lengths_and_ends()),
            ".ds.metadata": [name, _after_name(shard)],
        }

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        """Lets any tokenizer's name pass in the metadata, since stored datasets of 0.1.0 have it as it was given."""
        has_counts = storage.read_bytes(f"{stem}.ds.metadata").endswith(_after_name(shard))
        for extension, fault in super().faults(stem, shard, row_lengths):
            if extension != ".ds.metadata" or not has_counts:
                yield extension, fault

    def warnings(self, largest: ShardInfo) -> list[str]:
        return _name_warnings(largest.tokens.tokenizer) + super().warnings(largest)


def _name_warnings(tokenizer: TokenizerInfo | None) -> list[str]:
    name = _loadable_name(tokenizer)
    if not tokenizer or is_url(name) or re.search(r"[|\n]|\.(json|model|tiktoken|txt|bpe)$", name):
        advice = "For nanotron, name the tokenizer by its folder or as on the Hub."
        return [f"nanotron loads the tokenizer that .ds.metadata names, and cannot load {quoted(name)}. {advice}"]
    if name != tokenizer.name:
        return [f"nanotron cannot load a revision, so .ds.metadata names the newest {name}."]
    return []


def _loadable_name(tokenizer: TokenizerInfo | None) -> str:
    if tokenizer is None:
        return "unknown"
    is_from_the_hub = (
        tokenizer.location == tokenizer.name and not tokenizer.name.startswith("/") and not is_url(tokenizer.name)
    )
    return tokenizer.name.partition("@")[0] if is_from_the_hub else tokenizer.name


def _after_name(shard: ShardInfo) -> bytes:
    return f"|{shard.id_type.itemsize}\n{shard.token_count}\n{si_spelling(shard.token_count)}T".encode()


def si_spelling(count: int) -> str:
    """Spells a count with three significant digits and a prefix: "5.00 ", "12.3 k"."""
    digits = len(str(count))
    if round(count / 1000 ** ((digits - 1) // 3), 2 - (digits - 1) % 3) >= 10 ** ((digits - 1) % 3 + 1):
        digits += 1  # rounding carries into the next digit
    thousands, extra = divmod(digits - 1, 3)
    return f"{count / 1000**thousands:.{2 - extra}f} {['', *'kMGTPE'][thousands]}"


FORMAT = Datatrove()
