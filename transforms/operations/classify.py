"""Adds the label and the score that a fastText model gives to each text."""

import dataclasses
import functools
import hashlib
import os
import struct
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from .. import storage
from ..errors import ConfigError
from ..storage.shipping import ShippedFile
from .operation import Outcome, TextOperation, text_column

LABEL_PREFIX = "__label__"
_MAGIC, _SUPERVISED = 793712314, 3
#: Of a model's first numbers: its magic, the size of a vector, the kind of model, and the number of labels.
_HEADER = struct.Struct("<i4xi24xi32xi")
_SHAPE = struct.Struct("<qq")
_lock = threading.Lock()


def shipped_model(path: str) -> ShippedFile:
    """Checks a model, under a name that follows from its content. fastText itself would load a file that is cut."""
    if not (file := storage.stat(path)):
        raise ConfigError(f"The classifier {path} does not exist.", "model")
    magic, size, kind, labels = _HEADER.unpack(storage.read_range(path, 0, _HEADER.size).ljust(_HEADER.size))
    if (magic, kind) != (_MAGIC, _SUPERVISED):
        raise ConfigError(f"{path} is no fastText classifier. Expected a supervised model's .bin or .ftz.", "model")
    last_matrix = file.size - _SHAPE.size - 4 * size * labels
    if not 0 < last_matrix < file.size or storage.read_range(path, last_matrix, 16) != _SHAPE.pack(labels, size):
        raise ConfigError(f"The classifier {path} is cut short, or was quantized with -qout.", "model")
    with storage.open_read(path) as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
    return ShippedFile.copy_of(path, f"classifier-{digest}")


@functools.lru_cache(maxsize=4)
def _loaded(path: str) -> Any:
    import fasttext

    return fasttext.load_model(path).f  # with NumPy 2, the wrapper in fastText's own package fails


def _model(file: ShippedFile) -> Any:
    with _lock:
        return _loaded(file.on_disk("classifier"))


def labels_of(file: ShippedFile) -> list[str]:
    every = _model(file).predict("\n", -1, -1.0, "replace")  # even a threshold of 0 would leave out unlikely ones
    return sorted(label.removeprefix(LABEL_PREFIX) for _, label in every)


@dataclasses.dataclass
class AddLabels(TextOperation):
    model: ShippedFile
    score_of: str | None
    prefix: str
    step, runs_python = "Classify", True

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {f"{self.prefix}label": pa.string(), f"{self.prefix}score": pa.float64()}

    @property
    def shipped_files(self) -> list[ShippedFile]:
        return [self.model]

    @property
    def sha256(self) -> str:
        return os.path.basename(self.model.path).rpartition("-")[2]

    def setup(self, shipping_folders: Sequence[str]) -> None:
        self.model = self.model.also_in(shipping_folders)

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        texts, problems = text_column(self.column, columns[self.column], table)
        model = _model(self.model)
        rows = [self._predict(model, text.as_py()) for text in texts]
        types = enumerate(self.output_types.items())
        return Outcome({name: pa.array([row[n] for row in rows], kind) for n, (name, kind) in types}, problems)

    def _predict(self, model: Any, text: str | None) -> tuple[str | None, float | None]:
        if text is None:
            return None, None
        found = model.predict(text.replace("\n", " ") + "\n", -1 if self.score_of else 1, 0.0, "replace")
        scores = {label.removeprefix(LABEL_PREFIX): min(score, 1.0) for score, label in found}
        best = next(iter(scores), None)
        return best, best and scores.get(self.score_of or best, 0.0)
