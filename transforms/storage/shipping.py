"""Carries a file from the launcher to the workers, so that its content is never in the job graph.

Beam stages the file, but not for every kind of worker. So a copy is also left in a folder that the job writes to.
"""

import dataclasses
import os
import shutil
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

    @classmethod
    def copy_of(cls, source: str, name: str) -> Self:
        """Does the same for a file that may be too large for memory. One on a disk is only linked."""
        path = f"{storage.temporary_folder()}/{name}"
        if not os.path.exists(path):
            (_copy if storage.is_url(source) else os.symlink)(source, path)
        return cls(path)

    def also_in(self, folders: Sequence[str]) -> Self:
        return dataclasses.replace(self, folders=tuple(folders))

    def copy_to(self, folder: str) -> None:
        _copy(self.path, f"{folder}/{os.path.basename(self.path)}")

    def read(self, what: str) -> bytes:
        return storage.read_bytes(self._first_copy(what))

    def on_disk(self, what: str) -> str:
        """Gives the path of a copy on this worker's disk."""
        found = self._first_copy(what)
        return self.copy_of(found, os.path.basename(found)).path if storage.is_url(found) else found

    def _first_copy(self, what: str) -> str:
        """Finds a copy that this worker can read. `what` names the file in an error."""
        staged = f"{os.environ.get('SEMI_PERSISTENT_DIRECTORY', '')}/staged"
        folder, name = os.path.split(self.path)
        paths = [f"{place}/{name}" for place in (staged, _PREBUILT_IMAGE_FOLDER, folder, *self.folders)]
        for path in paths:
            # The launcher's folder is private, so a worker on its machine may be denied it.
            if storage.stat(path) if storage.is_url(path) else os.access(path, os.R_OK):
                return path
        raise DataError(f"The {what} did not reach this worker. It is not at {', nor at '.join(paths)}.")


def _copy(source: str, target: str) -> None:
    with storage.open_read(source) as content, storage.create(target, target.rpartition("/")[0]) as stream:
        shutil.copyfileobj(content, stream, 1 << 24)
