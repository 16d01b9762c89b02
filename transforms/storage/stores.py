"""Chooses the store for a URL, and has the one for any other scheme that Beam knows. Importing this imports Beam."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO

import requests
from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import DebugOptions, PipelineOptions

from ..beam_internals import list_entries, options_of_file_systems
from ..errors import ConfigError
from .store import Download, FileInfo, RemoteStore

#: As `--experiments=tokenbeam_requester_pays`, which unlike an environment variable reaches the workers.
REQUESTER_PAYS = "tokenbeam_requester_pays"

_EXTRAS = {"gs": "gcp", "s3": "aws"}
_HALF_HOUR = 1800

_stores: dict[str, tuple[Any, RemoteStore]] = {}
_lock = threading.Lock()


def store_for(path: str) -> RemoteStore:
    scheme = FileSystems.get_scheme(path)
    options = options_of_file_systems()
    with _lock:
        if scheme not in _stores or _stores[scheme][0] is not options:
            _stores[scheme] = options, _new_store(path, scheme, options)
        return _stores[scheme][1]


def forget_stores() -> None:
    """Drops the clients, so that the next use reads the options and the environment again."""
    _stores.clear()


def _new_store(path: str, scheme: str, given: Any) -> RemoteStore:
    options = given if isinstance(given, PipelineOptions) else PipelineOptions.from_dictionary(given or {})
    requester_pays = bool(options.view_as(DebugOptions).lookup_experiment(REQUESTER_PAYS))
    try:
        if scheme == "s3":
            from .s3 import S3Store

            return S3Store(options, requester_pays)
        if scheme == "gs":
            from .gcs import GcsStore

            return GcsStore(options, requester_pays)
    except ImportError:
        install = f'pip install "apache-beam[{_EXTRAS[scheme]}]"'
        raise ConfigError(f"{path}: the client for {scheme}:// is missing. Install it with {install}.") from None
    except Exception as error:  # such as an unknown profile, for which each client has an error of its own
        raise ConfigError(f"{path}: {error}") from None
    try:
        return _BeamStore(FileSystems.get_filesystem(path))
    except ValueError:
        raise ConfigError(f"{path}: Beam has no file system for {scheme}://.") from None


def _info(entry: Any) -> FileInfo:
    # Some of Beam's times are off by the machine's summer time. This much of them is the same everywhere.
    return FileInfo(entry.path, entry.size_in_bytes, f"{entry.last_updated_in_seconds % _HALF_HOUR:.3f}")


class _BeamStore(RemoteStore):
    """One of Beam's own file systems, such as that for hdfs:// or azfs://."""

    def __init__(self, file_system: Any) -> None:
        self._file_system = file_system

    def stat(self, path: str) -> FileInfo:
        if not self._file_system.has_dirs():
            found = [file for file in self._listed(path) if file.path == path]
        elif self._file_system.exists(path) and not self._is_folder(entry := self._file_system.metadata(path)):
            found = [_info(entry)]
        else:
            found = []
        if not found:
            raise FileNotFoundError(path)
        return found[0]

    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        return iter(self.backoff.repeating(f"Listing {prefix}", lambda: list(self._listed(prefix))))

    def _listed(self, prefix: str) -> Iterator[FileInfo]:
        if not self._file_system.has_dirs():
            yield from map(_info, list_entries(self._file_system, prefix))
        elif self._file_system.exists(folder := prefix.rpartition("/")[0]):
            for entry in list_entries(self._file_system, folder):  # one level of it
                if not entry.path.startswith(prefix):
                    continue
                if self._is_folder(entry):
                    yield from self._listed(f"{entry.path}/")
                else:
                    yield _info(entry)

    def _is_folder(self, entry: Any) -> bool:
        """Tells a folder from an empty file, which Beam lists alike."""
        if entry.size_in_bytes:
            return False
        try:
            next(iter(list_entries(self._file_system, entry.path)), None)
        except BeamIOError:
            self.download(entry.path)  # raises for a folder that we may not list, which must not pass for a file
            return False
        return True

    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        if not self._file_system.exists(path):
            raise FileNotFoundError(path)
        with self._file_system.open(path, compression_type=CompressionTypes.UNCOMPRESSED) as stream:
            stream.seek(start)
            return Download(stream.read() if end is None else stream.read(end - start))

    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        self._make_folder_for(scratch_path)
        with self._file_system.create(scratch_path, compression_type=CompressionTypes.UNCOMPRESSED) as stream:
            shutil.copyfileobj(content, stream)
        self._rename(scratch_path, path)

    def copy(self, source: str, target: str) -> None:
        if not self._file_system.exists(source):
            raise FileNotFoundError(source)
        self._rename(source, target)

    def _rename(self, source: str, target: str) -> None:
        self._make_folder_for(target)
        if self._file_system.has_dirs() and self._file_system.exists(target):
            self._file_system.delete([target])  # HDFS does not rename over a file
        self._file_system.rename([source], [target])

    def _make_folder_for(self, path: str) -> None:
        with contextlib.suppress(OSError):  # it refuses to repeat a folder
            self._file_system.mkdirs(path.rpartition("/")[0])

    def delete(self, path: str) -> None:
        if self._file_system.exists(path):
            self._file_system.delete([path])

    def status_of(self, error: Exception) -> int | None:
        return 404 if isinstance(error, FileNotFoundError) else getattr(error, "status_code", None)

    def is_passing(self, error: Exception) -> bool:
        if isinstance(error, requests.ConnectionError | requests.Timeout) or super().is_passing(error):
            return True
        wrapped = error.exception_details or {} if isinstance(error, BeamIOError) else {}
        return any(isinstance(cause, Exception) and self.is_passing(cause) for cause in wrapped.values())
