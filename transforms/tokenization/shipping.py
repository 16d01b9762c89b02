"""A tokenizer that can be pickled without its vocabulary. Each worker process builds its engine once."""

import copy
import dataclasses
import threading
from collections.abc import Sequence
from typing import Self

from ..storage.shipping import ShippedFile
from .engine import Engine
from .file_choice import Needs, choose_files
from .files import TokenizerFiles
from .locations import Found
from .tokenizer import build_engine

_MAX_LOADED = 8

# Engines outlive bundles and DoFns, and with them their word caches.
_loaded: dict[str, Engine] = {}
_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class ShippedTokenizer:
    sha256: str
    file: ShippedFile

    @classmethod
    def of(cls, files: TokenizerFiles) -> Self:
        with _lock:
            _remember(files)
        return cls(files.sha256, ShippedFile.named(f"tokenizer-{files.sha256[:32]}.zip", files.pack))

    def also_in(self, folders: Sequence[str]) -> Self:
        return dataclasses.replace(self, file=self.file.also_in(folders))

    def files(self) -> TokenizerFiles:
        return TokenizerFiles.unpack(self.file.read("tokenizer"))

    def load(self) -> Engine:
        with _lock:
            return _loaded.get(self.sha256) or _remember(self.files())


def ship_files(found: Found, needs: Needs) -> tuple[ShippedTokenizer, Engine]:
    shipped = ShippedTokenizer.of(choose_files(found, needs))
    return shipped, shipped.load()


def engine_of(files: TokenizerFiles) -> Engine:
    with _lock:
        return _loaded.get(files.sha256) or _remember(files)


def forget_words() -> None:
    """Frees the word caches, once this process has tokenized all that it will."""
    with _lock:
        for engine in _loaded.values():
            engine.forget_words()


def _remember(files: TokenizerFiles) -> Engine:
    known = _loaded.pop(files.sha256, None)
    _loaded[files.sha256] = _named_as(files, known) if known else build_engine(files)
    if len(_loaded) > _MAX_LOADED:
        del _loaded[next(iter(_loaded))]
    return _loaded[files.sha256]


def _named_as(files: TokenizerFiles, engine: Engine) -> Engine:
    """Gives an engine that shares this one's tables and word caches, for the same files under another name."""
    renamed = copy.copy(engine)
    renamed.label = dataclasses.replace(engine.label, name=files.name, file_name=files.label.file_name)
    return renamed
