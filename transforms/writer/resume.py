"""Decides what a launch does with a folder that an earlier one has used."""

import contextlib
import dataclasses
import enum
from typing import Any

from .. import storage
from ..data.documents import Json, from_document
from ..data.layout import MANIFEST, STAGING
from ..dataset.folder import all_present, find_manifest
from ..dataset.identity import Identity, differences
from ..errors import Advice, ConfigError, DataError, Option
from ..storage import durable
from ..storage.credentials import without_credentials
from .cleanup import cleaning_up
from .launch import CLAIM, Claim, Launch, holder_of, read_claim, submitted_claim, take_folder, write_claim
from .ownership import remove_staging
from .reuse import USED
from .status import FAILURE, PHASE, has_staged_work, recorded_failure
from .swap import finish_swap, lost_files
from .workspace import PASSES, Finished, Staging, read_note

_IDENTITY = "identity.json"
_OVERWRITE = Advice.of("Use {} to replace it, or another folder", Option("overwrite", True))


class Start(enum.Enum):
    FRESH = enum.auto()
    RESUMED = enum.auto()
    FINISHED = enum.auto()
    SWAPPED = enum.auto()  # all that was left was to put the new dataset in place of the old


def _refusal(launch: Launch, holds: str, old: Identity | None, new: Identity | None) -> ConfigError:
    found = "; ".join(differences(old, new)) if old and new else ""
    why = f"It differs in {found}." if found else "It cannot be shown to be this job's."
    return ConfigError(f"{launch.path} already holds {holds}. {why}", advice=[_OVERWRITE])


def refuse_other_dataset(launch: Launch, identity: Identity | None) -> None:
    """Refuses a folder with a finished dataset that is not this job's, unless that may be replaced."""
    if not launch.overwrite and holder_of(launch.path):
        manifest = find_manifest(launch.path)
        if not identity or (manifest and manifest.identity != identity):
            raise _refusal(launch, "a finished dataset", manifest.identity if manifest else None, identity)


def start(launch: Launch, identity: Identity | None, holds_lock: bool = True) -> Start:
    """Claims the folder, which must be locked, or refuses. Without an identity nothing is reused."""
    folder = launch.path
    swap = finish_swap(folder)
    if swap and swap.run == launch.run and launch.replaces and not lost_files(folder, swap.files):
        remove_staging(folder)
        return Start.SWAPPED
    refuse_other_dataset(launch, identity)
    manifest, claim = find_manifest(folder), read_claim(folder)
    if manifest and not launch.overwrite:
        if not all_present(folder, manifest.listed_files):
            raise ConfigError(f"{folder} was finished, but files have gone or changed.", advice=[_OVERWRITE])
        durable.sync_names([f"{folder}/{MANIFEST}"])  # its job may have been killed just before it did
        if claim is None or claim.run == launch.run:
            remove_staging(folder)
        return Start.FINISHED
    outcome = _clear_up_after(claim, launch, identity) if claim else Start.FRESH
    take_folder(launch, claim, holds_lock)
    if identity:
        Staging(launch).save(_IDENTITY, identity)
    return outcome


def _clear_up_after(earlier: Claim, launch: Launch, identity: Identity | None) -> Start:
    staging = f"{launch.path}/{STAGING}/{earlier.staging_name}"
    has_work, failure = has_staged_work(staging), recorded_failure(staging)
    # After that, the user will change the data or the config, which must not need `overwrite`.
    data_stopped = earlier.failed or (failure is not None and failure.is_data_error)
    if earlier.staging_name == launch.staging_name:
        # What a killed attempt left may be the very thing that fills the disk.
        outdated = ["attempts", "started", *([USED] if data_stopped else [])]
        if earlier.run != launch.run:  # only a pass differs
            outdated += ["done", "dataset", PASSES, USED]
        for folder in outdated:
            storage.delete_tree(f"{staging}/{folder}")
        storage.delete([f"{staging}/{FAILURE}", f"{staging}/{PHASE}"])
        return Start.RESUMED if has_work else Start.FRESH
    if identity and has_work and earlier.can_resume and not data_stopped and not launch.overwrite:
        recorded = read_note(f"{staging}/{_IDENTITY}")
        raise _refusal(
            launch, "an unfinished run of another job", recorded and from_document(Identity, recorded), identity
        )
    # If an earlier cleanup has left such notes, they are of shards that the other job may have replaced.
    storage.delete_tree(f"{launch.staging}/done")
    with cleaning_up(f"{launch.path}/{STAGING}"):
        storage.delete_tree(staging)
    return Start.FRESH


def require_claim(launch: Launch) -> None:
    """Stops a worker whose launch has lost the folder, or that has a folder of its own under the output's name."""
    with contextlib.suppress(Finished):
        Staging(launch).stop_unless_ours()
    is_seen = storage.traits(launch.path).is_shared or storage.stat(f"{launch.path}/{CLAIM}")
    if not is_seen and not launch.is_finished():
        raise DataError(
            f"A worker cannot see {launch.path} as the command that started the job does, or it has been deleted. "
            "On a cluster, write to a bucket, or to a folder that every machine has mounted."
        )


def withdraw(launch: Launch, for_its_data: bool) -> None:
    """Ends the launch's claim, so that any of its workers that are still alive stop."""
    with contextlib.suppress(OSError):  # storage may be what failed
        _amend_claim(launch, launch=None, failed=for_its_data)


def record_submission(launch: Launch, submission: Json) -> None:
    safe = {key: without_credentials(value) if isinstance(value, str) else value for key, value in submission.items()}
    _amend_claim(launch, submission=safe)


def recorded_submission(folder: str) -> Json | None:
    claim = submitted_claim(folder)
    return claim.submission if claim else None


def _amend_claim(owner: Launch, **changes: Any) -> None:
    if (claim := read_claim(owner.path)) and claim.launch == owner.id:
        with contextlib.suppress(DataError), storage.checking_before_repeats(Staging(owner).stop_unless_ours):
            write_claim(owner.path, dataclasses.replace(claim, **changes))
