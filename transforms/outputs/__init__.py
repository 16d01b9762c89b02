"""The formats that a shard can be written in. Each is the module of its name, which holds a ShardFormat as FORMAT."""

import importlib
from typing import TYPE_CHECKING, Literal, get_args

from ..errors import DataError, quoted

if TYPE_CHECKING:
    from .shard_format import ShardFormat

#: Only names, so that `tokenbeam --help` can list them without loading Arrow. The quickest to read come first.
FormatName = Literal[
    "megatron", "datatrove", "llmc", "bin", "olmo", "mds", "trl", "megatron_bridge", "parquet", "webdataset", "jsonl"
]

FORMAT_NAMES: tuple[str, ...] = get_args(FormatName)


def format_named(name: str) -> "ShardFormat":
    if name not in FORMAT_NAMES:
        raise DataError(f"This version of tokenbeam does not know the format {quoted(name)}. Upgrade it.")
    return importlib.import_module(f".{name}", __name__).FORMAT
