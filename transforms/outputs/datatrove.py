"""datatrove's tokenized files, which nanotron reads."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from .. import storage
from ..data.tokens import TokenizerInfo
from ..errors import quoted
from ..storage import is_url
from .ids_format import IdsFormat, cuts_its_own_rows
from .row_lengths import RowLengths
from .shard_format import ShardInfo, leaves_room


class Datatrove(IdsFormat):
    prefix = "datatrove"
    extensions = (".ds", ".ds.index", ".ds.metadata")
    holds_tokenizer_name = True

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        return {
            ".ds.index": (ends.astype("<u8").tobytes() for _, ends in rows.lengths_and_ends()),
            ".ds.metadata": [
                _loadable_name(shard.tokens.tokenizer).encode(errors="surrogateescape"),
                _after_name(shard),
            ],
        }

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        """0.1.0 wrote the name as it was given, so any name passes."""
        has_counts = storage.read_bytes(f"{stem}.ds.metadata").endswith(_after_name(shard))
        return (it for it in super().faults(stem, shard, row_lengths) if it[0] != ".ds.metadata" or not has_counts)

    def warnings(self, largest: ShardInfo) -> list[str]:
        found = _name_warnings(largest.tokens.tokenizer)
        return [*found, cuts_its_own_rows("nanotron")] if leaves_room(largest.packing) else found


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
    """Three significant digits and a prefix: "5.00 ", "12.3 k"."""
    digits = len(str(count))
    if round(count / 1000 ** ((digits - 1) // 3), 2 - (digits - 1) % 3) >= 10 ** ((digits - 1) % 3 + 1):
        digits += 1  # rounding carries into the next digit
    thousands, extra = divmod(digits - 1, 3)
    return f"{count / 1000**thousands:.{2 - extra}f} {['', *'kMGTPE'][thousands]}"


FORMAT = Datatrove()
