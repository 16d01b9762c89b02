"""Carries a file from the launcher to the workers, so that its content is never in the job graph.

Beam stages the file, but not for every kind of worker. So a copy is also left in a folder that the job writes to.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Self

from .. import storage
from ..errors import DataError

_PREBUILT_IMAGE_FOLDER = "/opt/apache/beam/artifacts"


@dataclasses.dataclass(frozen=True)
class ShippedFile:
    path: str  # on the machine that launched the job
    folders: tuple[str, ...] = ()  # that may hold a copy

    @classmethod
    def named(cls, name: str, content: Callable[[], bytes]) -> Self:
        """Saves a file for shipping. The name must follow from the content, which is asked for only if it is new."""
        path = f"{storage.temporary_folder()}/{name}"
        if not os.path.exists(path):
            with storage.create(path, storage.temporary_folder()) as stream:
                stream.write(content())
        return cls(path)

    def also_in(self, folders: Sequence[str]) -> Self:
        return dataclasses.replace(self, folders=tuple(folders))

    def copy_to(self, folder: str) -> None:
        with storage.create(f"{folder}/{os.path.basename(self.path)}", folder) as stream:
            stream.write(storage.read_bytes(self.path))

    def read(self, what: str) -> bytes:
        """Reads the first copy that this worker finds. `what` names the file in an error."""
        staged = f"{os.environ.get('SEMI_PERSISTENT_DIRECTORY', '')}/staged"
        folder, name = os.path.split(self.path)
        paths = [f"{place}/{name}" for place in (staged, _PREBUILT_IMAGE_FOLDER, folder, *self.folders)]
        for path in paths:
            # The launcher's folder is private, so a worker on its machine may be denied it.
            with contextlib.suppress(FileNotFoundError if storage.is_url(path) else OSError):
                return storage.read_bytes(path)
        raise DataError(f"The {what} did not reach this worker. It is not at {', nor at '.join(paths)}.")
