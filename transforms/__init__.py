"""Beam transforms that turn raw corpora into files a trainer opens unchanged.

Names are imported on first use, so that the Beam-free ones never import Beam.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import VERSION

if TYPE_CHECKING:
    from .cast import SafeCastKV
    from .dataset.reader import open_dataset
    from .encode import ByteBPEEncode, SpmTokenize
    from .errors import ConfigError, DataError
    from .map_batches import MapBatches
    from .read import ReadJsonl, ReadParquet, ReadText, ReadWebDataset
    from .rows import FromRows, Rejects, ToRows
    from .split_text import Tokenize
    from .write import WriteDataset

__version__ = VERSION

__all__ = [
    "ByteBPEEncode",
    "ConfigError",
    "DataError",
    "FromRows",
    "MapBatches",
    "ReadJsonl",
    "ReadParquet",
    "ReadText",
    "ReadWebDataset",
    "Rejects",
    "SafeCastKV",
    "SpmTokenize",
    "ToRows",
    "Tokenize",
    "WriteDataset",
    "open_dataset",
]

_MODULES = {
    ".cast": ["SafeCastKV"],
    ".dataset.reader": ["open_dataset"],
    ".encode": ["ByteBPEEncode", "SpmTokenize"],
    ".errors": ["ConfigError", "DataError"],
    ".map_batches": ["MapBatches"],
    ".read": ["ReadJsonl", "ReadParquet", "ReadText", "ReadWebDataset"],
    ".rows": ["FromRows", "Rejects", "ToRows"],
    ".split_text": ["Tokenize"],
    ".write": ["WriteDataset"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
