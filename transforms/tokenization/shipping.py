"""Carries a tokenizer to the workers as one staged file, so that no vocabulary is ever in the job graph."""

import atexit
import dataclasses
import functools
import os
import shutil
import tempfile
import threading
from typing import Self

from ..errors import DataError
from .loading import build
from .sources import TokenizerFiles
from .tokenizer import Tokenizer

_MAX_LOADED = 8

# Loaded tokenizers outlive bundles and DoFns, and with them their word caches.
_loaded: dict[str, Tokenizer] = {}
_lock = threading.Lock()


@functools.cache
def _launch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="tokenbeam-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@dataclasses.dataclass(frozen=True)
class ShippedTokenizer:
    sha256: str
    path: str  # on the machine that launched the job

    @classmethod
    def of(cls, files: TokenizerFiles) -> Self:
        shipped = cls(files.sha256, f"{_launch_folder()}/tokenizer-{files.sha256[:32]}.zip")
        with _lock:
            if not os.path.exists(shipped.path):
                with open(shipped.path, "wb") as stream:
                    stream.write(files.pack())
            shipped._remember(files)
        return shipped

    def load(self) -> Tokenizer:
        with _lock:
            return _loaded.get(self.sha256) or self._remember(self._read())

    def _remember(self, files: TokenizerFiles) -> Tokenizer:
        known = _loaded.pop(self.sha256, None)
        _loaded[self.sha256] = known if known and known.name == files.name else build(files)
        if len(_loaded) > _MAX_LOADED:
            del _loaded[next(iter(_loaded))]
        return _loaded[self.sha256]

    def _read(self) -> TokenizerFiles:
        staged = f"{os.environ.get('SEMI_PERSISTENT_DIRECTORY', '')}/staged/{os.path.basename(self.path)}"
        for path in (staged, self.path):
            if os.path.exists(path):
                with open(path, "rb") as stream:
                    return TokenizerFiles.unpack(stream.read())
        raise DataError(f"The tokenizer did not reach this worker: there is no {staged} or {self.path}.")
