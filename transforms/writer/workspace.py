"""How a job's steps write: notes and rows to staging, and then files to the output folder."""

import contextlib
import dataclasses
import hashlib
import io
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Protocol, TypeVar

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.documents import from_document, to_document
from ..data.overlap import side_by_side
from ..data.rejects import ListKind
from ..dataset.folder import all_present, is_present
from ..dataset.manifest import DataFile, HashedFile, IndexFile, RejectsFile
from ..errors import DataError
from ..storage import durable
from ..storage.durable import WriteBehind
from .launch import Launch, read_claim
from .output import OutputSpec
from .staged_files import decode_schema, encode_schema

PLAN = "planned.json"
PASSES = "passes"
_SCHEMA = "schema.json"
_BYTES_WORTH_A_THREAD = 1 << 20


class _TaskResult(Protocol):
    def is_present(self, staging: "Staging") -> bool:
        """Whether the files that the task wrote are still there, and undamaged."""


T = TypeVar("T")
Result = TypeVar("Result", bound=_TaskResult)


def encode_note(record: Any) -> bytes:
    """Encodes a record for staging. A note is not synced, so it has a checksum."""
    return _with_checksum(json.dumps(record, default=to_document).encode())


def _with_checksum(text: bytes) -> bytes:
    return b'["%08x",%b]' % (crc32(text), text)


def read_note(path: str) -> Any:
    """Gives the record as parsed JSON, or None if it is missing or damaged."""
    try:
        stored = storage.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    text = stored.partition(b",")[2][:-1]
    return json.loads(text) if stored == _with_checksum(text) else None


class Finished(DataError):
    """The job finished while this attempt at one of its steps was under way."""


@dataclasses.dataclass(frozen=True)
class Plan:
    id: str  # follows from the staged files that it was made of
    files: int


@dataclasses.dataclass(frozen=True)
class _Done:
    run: str  # jobs that differ only in a pass may share a staging folder
    result: Any


class Staging:
    """A launch's staging folder."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.folder = launch, launch.staging

    def stop_if_finished(self) -> None:
        """Raises `Finished` if the job has. It is for inside `unless_finished`, before what cannot be taken back."""
        if self.launch.is_finished():
            raise Finished(f"{self.launch.path} has been finished.")

    def stop_unless_ours(self) -> None:
        """Stops a launch that has lost the folder to another, or whose job has finished."""
        claim = read_claim(self.launch.path)
        if claim is None or claim.launch != self.launch.id:
            self.stop_if_finished()
            if claim:
                raise DataError(f"Another job has taken over {self.launch.path}, so this one has stopped.")

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[BinaryIO]:
        with storage.create(f"{self.folder}/{name}", f"{self.folder}/attempts") as stream:
            yield stream
            if self.launch.can_resume:  # any other launch has a staging folder to itself
                self.stop_unless_ours()

    def save(self, name: str, record: Any) -> None:
        with self.stage(name) as stream:
            stream.write(encode_note(record))

    def find(self, name: str, record_type: type[T]) -> T | None:
        document = read_note(f"{self.folder}/{name}")
        return None if document is None else from_document(record_type, document)

    def load(self, name: str, record_type: type[T]) -> T:
        if (found := self.find(name, record_type)) is None:
            self.stop_unless_ours()
            raise DataError(f"{self.folder}/{name} has gone. Is another job writing to {self.launch.path}?")
        return found

    def find_done(self, task: str, result_type: type[Result]) -> Result | None:
        done = self.find(f"done/{task}.json", _Done) if self.launch.can_resume else None
        if done is None or done.run != self.launch.run:
            return None
        result = from_document(result_type, done.result)
        return result if result.is_present(self) else None

    def once(self, task: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        """Does the work unless an earlier launch of the same job has."""
        if (result := self.find_done(task, result_type)) is not None:
            return result
        try:
            result = work()
        except DataError:
            # Another attempt may have finished first, and deleted what this one was reading.
            if (result := self.find_done(task, result_type)) is None:
                raise
        self.save(f"done/{task}.json", _Done(self.launch.run, result))
        return result


class HashingWriter(io.RawIOBase):
    """Hashes what it writes, so that the manifest's hashes are not of whatever lies there later."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self.path, self._digest, self._size = stream, path, hashlib.sha256(), 0
        self._write_behind = WriteBehind(stream)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B") if len(data) else memoryview(b"")
        if len(view) < _BYTES_WORTH_A_THREAD:
            self._digest.update(view)
            self._stream.write(view)
        else:
            side_by_side(lambda: self._digest.update(view), lambda: self._stream.write(view))
        self._size += len(view)
        self._write_behind.reached(self._size)
        return len(view)

    def written(self) -> HashedFile:
        return HashedFile(self.path, self._size, self._digest.hexdigest())


class _WrittenAlready(io.RawIOBase):
    """Stands in for a file whose content is known, and drops what it is given."""

    def __init__(self, file: HashedFile) -> None:
        self._file = file

    def write(self, data: Any) -> int:
        return memoryview(data).nbytes

    def written(self) -> HashedFile:
        return self._file


PublishedFile = HashingWriter | _WrittenAlready


@dataclasses.dataclass(frozen=True)
class Published:
    """What one task adds to the manifest."""

    files: list[DataFile] = dataclasses.field(default_factory=list)
    indexes: list[IndexFile] = dataclasses.field(default_factory=list)
    lists: dict[ListKind, list[RejectsFile]] = dataclasses.field(default_factory=dict)
    untrained_tokens: int = 0  # that a trainer could have learned from

    def is_present(self, staging: Staging) -> bool:
        files, folder = (
            [*self.files, *self.indexes, *itertools.chain(*self.lists.values())],
            staging.launch.shards_folder,
        )
        if not all_present(folder, files):
            return False
        return not storage.traits(folder).needs_syncing or all(_has_its_hash(staging, file) for file in files)


def _has_its_hash(staging: Staging, file: HashedFile) -> bool:
    """Hashes the file once in a launch, though a shard is asked after for each staged file that went into it."""
    launch, note = staging.launch, f"hashed/{hashlib.sha256(repr(file).encode()).hexdigest()}.json"
    if staging.find(note, str) != launch.id:
        with open(f"{launch.shards_folder}/{file.path}", "rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                return False
        staging.save(note, launch.id)
    return True


class Workspace(Staging):
    """A launch's staging folder, with the settings of its output and the means to publish that."""

    def __init__(self, launch: Launch, output: OutputSpec) -> None:
        super().__init__(launch)
        self.output = output

    def save_schema(self, schema: pa.Schema) -> None:
        self.save(_SCHEMA, encode_schema(schema))

    def schema(self) -> pa.Schema:
        """Gives the schema that holds the rows of all batches, with the hidden columns."""
        return decode_schema(self.load(_SCHEMA, str))

    def stop_if_replanned(self, plan_id: str) -> None:
        """Stops an attempt of an earlier plan. A job that cannot resume may put other rows in each shard each time."""
        if not self.launch.can_resume and ((current := self.find(PLAN, Plan)) is None or current.id != plan_id):
            raise RuntimeError("This attempt belongs to a plan that a restart of the job has replaced.")

    def publishing_task(self, name: str) -> str:
        """Names a task. What it writes beside an old dataset must never be mistaken for that dataset's files."""
        return f"{name}-beside" if self.launch.replaces else name

    @contextlib.contextmanager
    def publish(self, path: str) -> Iterator[HashingWriter]:
        target, scratch = f"{self.launch.shards_folder}/{path}", f"{self.folder}/attempts"
        with storage.checking_before_repeats(self.stop_unless_ours), durable.create(target, scratch) as stream:
            yield HashingWriter(stream, path)
            self.stop_unless_ours()

    @contextlib.contextmanager
    def publish_staged(self, path: str, staged: HashedFile) -> Iterator[PublishedFile]:
        """Publishes a file that is the same as a staged one."""
        published = dataclasses.replace(staged, path=path)
        yield _WrittenAlready(published)
        source, target = f"{self.folder}/{staged.path}", f"{self.launch.shards_folder}/{path}"
        with contextlib.suppress(FileNotFoundError):
            durable.sync_content(source)
        self.stop_unless_ours()
        with storage.checking_before_repeats(self.stop_unless_ours):
            storage.duplicate(source, target, f"{self.folder}/attempts")
        if not is_present(self.launch.shards_folder, published):
            raise DataError(f"{source} has gone. Is another job writing to {self.launch.path}?")
