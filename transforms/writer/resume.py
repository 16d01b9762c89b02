"""Decides what a launch does with a folder that an earlier one has used."""

import contextlib
import dataclasses
import enum
import fcntl
import os
from collections.abc import Callable, Iterator
from typing import Any

from .. import storage
from ..data.documents import Json
from ..data.layout import MANIFEST, STAGING
from ..dataset.folder import all_present, find_author, find_manifest
from ..dataset.identity import Identity, differences
from ..errors import ConfigError, DataError
from ..storage import durable
from ..storage.credentials import without_credentials
from . import dedup, lease, mixing, shuffle, spending
from .claim import CLAIM, Claim, read_claim, replace_claim, write_claim
from .launch import Launch
from .ownership import remove_staging
from .status import FAILURE, has_staged_work, recorded_failure
from .swap import finish_swap
from .workspace import Finished, Workspace


class Start(enum.Enum):
    FRESH = enum.auto()
    RESUMED = enum.auto()
    FINISHED = enum.auto()
    SWAPPED = enum.auto()  # all that was left was to put the new dataset in place of the old


def _refusal(launch: Launch, holds: str, old: Identity | None) -> ConfigError:
    found = "; ".join(differences(old, launch.identity)) if old and launch.identity else ""
    why = f"It differs in {found}." if found else "It cannot be shown to be this job's."
    return ConfigError(f"{launch.path} holds {holds}. {why} Use --overwrite to replace it, or another folder.")


@contextlib.contextmanager
def locking(folder: str, on_wait: Callable[[float], None]) -> Iterator[None]:
    """Keeps other commands out of the folder until the block or the process ends. `on_wait` is told the seconds."""
    if storage.is_url(folder):
        with lease.holding(folder, lambda: on_wait(lease.SECONDS_TO_LAPSE)):
            yield
        return
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise lease.busy(folder) from None
        except OSError:
            pass  # some network file systems have no locks; our claim then stops the other launch
        yield
    finally:
        os.close(descriptor)


def start(launch: Launch) -> Start:
    """Claims the folder for the launch, or refuses. Without an identity nothing is reused."""
    folder, identity = launch.path, launch.identity
    swap = finish_swap(folder)
    if swap and swap.run == launch.run and launch.replaces:
        remove_staging(folder)
        return Start.SWAPPED
    manifest, claim = find_manifest(folder), read_claim(folder)
    if manifest and not launch.output.overwrite:
        if not identity or manifest.identity != identity:
            raise _refusal(launch, "a finished dataset", manifest.identity)
        if not all_present(folder, manifest.listed_files):
            raise ConfigError(f"{folder} was finished, but files have gone or changed. Use --overwrite to redo it.")
        durable.sync_names([f"{folder}/{MANIFEST}"])  # its job may have been killed just before it did
        if claim is None or claim.run == launch.run:
            remove_staging(folder)
        return Start.FINISHED
    outcome = _clear_up_after(claim, launch) if claim else Start.FRESH
    replace_claim(folder, claim, Claim(launch.run, identity, launch.id, staging_name=launch.staging_name))
    return outcome


def _clear_up_after(earlier: Claim, launch: Launch) -> Start:
    identity, staging = launch.identity, f"{launch.path}/{STAGING}/{earlier.folder}"
    has_work = has_staged_work(staging)
    if identity and earlier.folder == launch.staging_name:
        if earlier.identity != identity:  # only the mix differs
            for folder in ("done", "dataset", dedup.FOLDER, mixing.FOLDER, shuffle.FOLDER, spending.FOLDER):
                storage.delete_tree(f"{staging}/{folder}")
        if _data_stopped(earlier, staging):
            storage.delete_tree(f"{staging}/{spending.FOLDER}")
        # What a killed attempt left may be the very thing that fills the disk.
        storage.delete_tree(f"{staging}/attempts")
        storage.delete_tree(f"{staging}/started")
        storage.delete([f"{staging}/{FAILURE}"])
        return Start.RESUMED if has_work else Start.FRESH
    is_worth_keeping = has_work and earlier.identity and not _data_stopped(earlier, staging)
    if identity and is_worth_keeping and not launch.output.overwrite:
        raise _refusal(launch, "an unfinished run of another job", earlier.identity)
    storage.delete_tree(staging)
    return Start.FRESH


def _data_stopped(claim: Claim, staging: str) -> bool:
    """Then the user will change the data or the config, and that must not need `overwrite`."""
    failure = recorded_failure(staging)
    return claim.failed or (failure is not None and failure.is_data_error)


def require_claim(launch: Launch) -> None:
    """Stops a worker whose launch has lost the folder, or that has a folder of its own under the output's name."""
    with contextlib.suppress(Finished):
        Workspace(launch).stop_unless_ours()
    if not storage.is_url(launch.path) and not storage.stat(f"{launch.path}/{CLAIM}") and not launch.is_finished():
        raise DataError(
            f"A worker cannot see {launch.path} as the command that started the job does, or it has been deleted. "
            "On a cluster, write to a bucket, or to a folder that every machine has mounted."
        )


def mark_failed(launch: Launch) -> None:
    _amend_claim(launch, failed=True)


def record_submission(launch: Launch, submission: Json) -> None:
    _amend_claim(launch, submission=_without_credentials(submission))


def _without_credentials(submission: Json) -> Json:
    return {key: without_credentials(value) if isinstance(value, str) else value for key, value in submission.items()}


def recorded_submission(folder: str) -> Json | None:
    """None once that job has written its manifest."""
    claim = read_claim(folder)
    if not claim or not claim.submission:
        return None
    author = find_author(folder)
    return None if author and author.launch == claim.launch else claim.submission


def _amend_claim(launch: Launch, **changes: Any) -> None:
    if (claim := read_claim(launch.path)) and claim.launch == launch.id:
        write_claim(launch.path, dataclasses.replace(claim, **changes))
