"""What workers leave in staging for whoever watches a job: that they have started, how far they are, what failed."""

import contextlib
import dataclasses
from typing import NamedTuple

from .. import storage
from ..data.documents import from_document
from ..data.layout import STAGING
from ..errors import DataError, UserError, WorkerFailure
from .launch import Launch
from .receipts import list_receipts
from .workspace import Staging, read_note

FAILURE, PHASE = "failure.json", "phase.json"


def has_staged_work(staging: str) -> bool:
    return next(storage.list_tree(f"{staging}/receipts"), None) is not None


def amount_staged(staging: str) -> tuple[int, int]:
    """Gives the input bytes and the tokens. A batch that was staged twice counts once."""
    names = {
        (name.reader, name.first_work_unit, name.first_sequence): name for _, name in list_receipts(staging)
    }.values()
    return sum(name.input_bytes for name in names), sum(name.tokens for name in names)


@dataclasses.dataclass(frozen=True)
class _ReaderStart:
    launch: str
    input_bytes: int


def record_start(launch: Launch, reader: int, input_bytes: int) -> None:
    with contextlib.suppress(DataError):  # the steps that write will say that the folder is another job's
        if not launch.is_finished():
            Staging(launch).save(f"started/{reader}.json", _ReaderStart(launch.id, input_bytes))


def _starts(staging: str) -> list[_ReaderStart]:
    documents = (read_note(file.path) for file in storage.list_tree(f"{staging}/started"))
    return [from_document(_ReaderStart, document) for document in documents if document]


def has_started(launch: Launch) -> bool:
    return any(start.launch == launch.id for start in _starts(launch.staging))


def phase(staging: str) -> str | None:
    """Says what the job is doing, such as "shuffling", once it has read all of its input."""
    return read_note(f"{staging}/{PHASE}")


def record_failure(launch: Launch, failure: WorkerFailure) -> None:
    """Keeps the error where `tokenbeam show` finds it, since nobody waits for a detached job."""
    with contextlib.suppress(OSError, UserError):  # storage may be what failed
        if not launch.is_finished():
            Staging(launch).save(FAILURE, failure)


def recorded_failure(staging: str) -> WorkerFailure | None:
    saved = read_note(f"{staging}/{FAILURE}")
    return WorkerFailure.from_json(saved) if saved else None


class RunStatus(NamedTuple):
    total_bytes: int | None  # None until a worker has started
    staged_bytes: int
    tokens: int
    phase: str | None
    failure: WorkerFailure | None


def unfinished_runs(folder: str) -> list[RunStatus]:
    """Gives the status of each run that a worker has started on."""
    root = f"{folder}/{STAGING}"
    below = (file.path.removeprefix(f"{root}/").split("/") for file in storage.list_tree(root))
    runs = {parts[0] for parts in below if parts[1:2] in (["started"], [FAILURE])}
    return [_status(f"{root}/{run}") for run in sorted(runs)]


def _status(staging: str) -> RunStatus:
    starts = _starts(staging)
    total = sum(start.input_bytes for start in starts) if starts else None
    return RunStatus(total, *amount_staged(staging), phase(staging), recorded_failure(staging))
