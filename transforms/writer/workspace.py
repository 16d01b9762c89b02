"""How a job's steps write: to staging, and then to the output folder."""

import contextlib
import dataclasses
import hashlib
import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, Protocol, TypeVar

import pyarrow as pa

from .. import storage
from ..data.documents import from_document
from ..data.overlap import side_by_side
from ..dataset.folder import is_present
from ..dataset.manifest import HashedFile
from ..errors import DataError
from ..storage import durable
from ..storage.write_behind import WriteBehind
from .claim import read_claim
from .launch import Launch
from .notes import encode_note, read_note
from .staged_files import decode_schema, encode_schema

PLAN = "planned.json"
_SCHEMA = "schema.json"
_BYTES_WORTH_A_THREAD = 1 << 20


class _TaskResult(Protocol):
    def is_present(self, launch: Launch) -> bool:
        """Whether the files that the task wrote are still there, and undamaged."""


T = TypeVar("T")
Result = TypeVar("Result", bound=_TaskResult)


@dataclasses.dataclass(frozen=True)
class Plan:
    id: str  # follows from the staged files that it was made of
    files: int


@dataclasses.dataclass(frozen=True)
class _Done:
    run: str  # jobs that differ only in their mix share a staging folder
    result: Any


class Finished(DataError):
    """The job finished while this attempt at one of its steps was under way."""


class HashingWriter(io.RawIOBase):
    """The manifest's hashes are of what this job wrote, not of what lies there later."""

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


class Workspace:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.output, self.staging = launch, launch.output, launch.staging

    def stop_if_finished(self) -> None:
        """For use inside `unless_finished`, just before something that cannot be taken back."""
        if self.launch.is_finished():
            raise Finished(f"{self.output.path} has been finished.")

    def stop_unless_ours(self) -> None:
        """Stops a launch that has lost the folder to another, or whose job has finished."""
        claim = read_claim(self.output.path)
        if claim is None or claim.launch != self.launch.id:
            self.stop_if_finished()
            if claim:
                raise DataError(f"Another job has taken over {self.output.path}, so this one has stopped.")

    def stop_if_replanned(self, plan_id: str) -> None:
        """Unless its work can be reused, a job that is restarted may put other rows in each shard."""
        if self.launch.identity:
            return
        current = self.find(PLAN, Plan)
        if current is None or current.id != plan_id:
            raise RuntimeError("This attempt belongs to a plan that a restart of the job has replaced.")

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[BinaryIO]:
        with storage.create(f"{self.staging}/{name}", f"{self.staging}/attempts") as stream:
            yield stream
            if self.launch.identity:  # any other launch has a staging folder to itself
                self.stop_unless_ours()

    def save(self, name: str, record: Any) -> None:
        with self.stage(name) as stream:
            stream.write(encode_note(record))

    def find(self, name: str, record_type: type[T]) -> T | None:
        document = read_note(f"{self.staging}/{name}")
        return None if document is None else from_document(record_type, document)

    def load(self, name: str, record_type: type[T]) -> T:
        if (found := self.find(name, record_type)) is None:
            self.stop_unless_ours()
            raise DataError(f"{self.staging}/{name} has gone. Is another job writing to {self.output.path}?")
        return found

    def save_schema(self, schema: pa.Schema) -> None:
        self.save(_SCHEMA, encode_schema(schema))

    def schema(self) -> pa.Schema:
        """That holds the rows of all batches, with the hidden columns."""
        return decode_schema(self.load(_SCHEMA, str))

    @contextlib.contextmanager
    def publish(self, path: str) -> Iterator[HashingWriter]:
        with durable.create(f"{self.launch.shards_folder}/{path}", f"{self.staging}/attempts") as stream:
            yield HashingWriter(stream, path)
            self.stop_unless_ours()

    @contextlib.contextmanager
    def publish_staged(self, path: str, staged: HashedFile) -> Iterator[PublishedFile]:
        """As `publish`, for a file that is the same as a staged one."""
        published = dataclasses.replace(staged, path=path)
        yield _WrittenAlready(published)
        source, target = f"{self.staging}/{staged.path}", f"{self.launch.shards_folder}/{path}"
        with contextlib.suppress(FileNotFoundError):
            durable.sync_content(source)
        self.stop_unless_ours()
        storage.duplicate(source, target, f"{self.staging}/attempts")
        if not is_present(self.launch.shards_folder, published):
            raise DataError(f"{source} has gone. Is another job writing to {self.output.path}?")

    def _published_name(self, task: str) -> str:
        """What was written beside an old dataset must never be mistaken for that dataset's files of the same name."""
        return f"{task}-beside" if self.launch.replaces else task

    def publish_once(self, task: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        return self.once(self._published_name(task), result_type, work)

    def find_published(self, task: str, result_type: type[Result]) -> Result | None:
        return self._find_done(self._published_name(task), result_type)

    def _find_done(self, task: str, result_type: type[Result]) -> Result | None:
        done = self.find(f"done/{task}.json", _Done) if self.launch.identity else None
        if done is None or done.run != self.launch.run:
            return None
        result = from_document(result_type, done.result)
        return result if result.is_present(self.launch) else None

    def once(self, task: str, result_type: type[Result], work: Callable[[], Result]) -> Result:
        """Does the work unless an earlier launch of the same job has."""
        if (result := self._find_done(task, result_type)) is not None:
            return result
        try:
            result = work()
        except DataError:
            # Another attempt may have finished first, and deleted what this one was reading.
            if (result := self._find_done(task, result_type)) is None:
                raise
        self.save(f"done/{task}.json", _Done(self.launch.run, result))
        return result
