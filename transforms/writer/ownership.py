"""Which of a folder's files are ours to replace or remove."""

import json
import os
from collections.abc import Iterable

from .. import storage
from ..data.layout import PLANS, STAGING, read_json
from ..dataset.folder import find_manifest
from ..errors import DataError, listed
from ..storage import durable
from .cleanup import cleaning_up
from .launch import CLAIM, Launch, read_claim, submitted_claim, take_folder
from .locks import locking
from .swap import finish_swap
from .workspace import Workspace


def take_over(workspace: Workspace, names: list[str], inputs: Iterable[str]) -> None:
    """Clears the way for the named files. A finished dataset stays until the swap."""
    root = workspace.output.path
    if not workspace.launch.can_resume:
        _claim_unless_claimed(workspace)
    workspace.stop_unless_ours()
    finish_swap(root)
    manifest = find_manifest(root)
    recorded = {file.path: read_json(file.path) for file in storage.list_tree(f"{root}/{PLANS}")}
    ours = {name for plan in recorded.values() for name in plan or ()}
    if recorded.get(_plan_path(workspace.launch), ()) is None:  # it is damaged, but this job had these names before
        ours.update(names)
    if manifest:
        ours.update(file.path for file in manifest.listed_files)
    present = _require_room(root, names, ours)
    if own_inputs := sorted({f"{root}/{name}" for name in ours}.intersection(inputs)):
        raise DataError(f"The job would replace its own input: {listed(own_inputs, 5)}. Write to another folder.")
    workspace.stop_if_finished()
    # The record comes first, so that after a kill every file of ours is still known to be ours.
    _record(workspace.launch, ours if workspace.launch.replaces else ours.union(names))
    if not workspace.launch.replaces:
        with storage.checking_before_repeats(workspace.stop_unless_ours):
            storage.delete(f"{root}/{name}" for name in (ours & present).difference(names))
    for plan in recorded.keys() - {_plan_path(workspace.launch)}:
        with cleaning_up(f"{root}/{STAGING}"):
            storage.delete_tree(f"{root}/{STAGING}/{plan.rpartition('/')[2].removesuffix('.json')}")
            storage.delete([plan])


def _claim_unless_claimed(workspace: Workspace) -> None:
    """Claims the folder for a pipeline that was started without its `run`, as by another SDK."""
    launch, root = workspace.launch, workspace.output.path
    if (claim := read_claim(root)) and claim.run == launch.run:
        return
    with locking(root):
        workspace.stop_if_finished()
        refuse_while_submitted(root)
        take_folder(launch, read_claim(root), holds_lock=False)


def refuse_while_submitted(folder: str) -> None:
    """Refuses a folder that a command has handed to a cluster. Only a command can ask whether that job has ended."""
    if (claim := submitted_claim(folder)) and not claim.failed:
        raise DataError(
            f"A job on a cluster may still be writing to {folder}: tokenbeam show tells. "
            f"If it has ended, delete {folder}/{CLAIM}."
        )


def take_names_for_swap(launch: Launch, names: list[str]) -> set[str]:
    """Records the new files' names, which were anyone's while those lay in staging. Gives the names of ours before."""
    ours = set(read_json(_plan_path(launch)) or [])
    _require_room(launch.path, names, ours)
    _record(launch, ours.union(names))
    return ours


def _require_room(root: str, names: list[str], ours: set[str]) -> set[str]:
    """Fails if someone else's file is in the way, and gives the names of the folder's files."""
    present = {file.path[len(root) + 1 :] for file in storage.list_tree(root, depth=2)}
    folders = {name.rpartition("/")[0] for name in names}
    foreign = (present.intersection(names) - ours) | (present & folders)
    if storage.traits(root).has_folders:
        foreign.update(name for name in names if os.path.isdir(f"{root}/{name}"))
    if foreign:
        raise DataError(
            f"{root} holds {listed(sorted(foreign), 5)}, which tokenbeam did not write and will not replace."
        )
    return present


def _plan_path(launch: Launch) -> str:
    return f"{launch.path}/{PLANS}/{launch.staging_name}.json"


def _record(launch: Launch, names: set[str]) -> None:
    durable.write(_plan_path(launch), json.dumps(sorted(names)).encode(), f"{launch.staging}/attempts")


def remove_staging(folder: str) -> None:
    with cleaning_up(f"{folder}/{STAGING}"):
        storage.delete_tree(f"{folder}/{STAGING}")


def remove_own_staging(launch: Launch) -> None:
    """Removes what a finished launch has staged. A later one may have begun to stage its work beside that."""
    root = launch.path
    with cleaning_up(f"{root}/{STAGING}"):
        if (claim := read_claim(root)) and claim.staging_name == launch.staging_name:
            if claim.launch != launch.id:
                return  # the same job again, with the same staging folder
            storage.delete([f"{root}/{CLAIM}"])
        storage.delete_tree(launch.staging)
        storage.delete([_plan_path(launch)])
        if not next(storage.list_tree(f"{root}/{STAGING}"), None):
            remove_staging(root)
