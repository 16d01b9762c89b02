"""The last step of writing: from the tasks' results to the manifest."""

import json
from collections.abc import Iterable, Sequence

from .. import storage
from ..data.documents import Json
from ..data.layout import MANIFEST, STAGING, TRAINER_ARGUMENTS
from ..dataset.folder import read_manifest
from ..dataset.identity import JobRecord
from ..dataset.manifest import Manifest, StoredFile
from ..errors import DataError, changed_input
from ..storage import durable
from .launch import Launch, unless_finished
from .new_manifest import new_manifest
from .ownership import remove_own_staging, remove_staging, take_names_for_swap
from .published import Published
from .swap import Swap, begin_swap, finish_swap, lost_files
from .totals import Totals, final_totals
from .workspace import Workspace


def commit(launch: Launch, job: JobRecord, results: Iterable[Published]) -> Json:
    """Writes the manifest and removes staging. A retry finds the manifest, and only finishes the removal."""
    written = unless_finished(launch, lambda: [_finish(Workspace(launch), job, list(results))])
    manifest, document = written[0] if written else read_manifest(launch.path)
    finish_swap(launch.path)  # a late attempt may have left the note of one
    if not written:
        durable.sync_names([f"{launch.path}/{MANIFEST}"])
        remove_own_staging(launch)
        return document
    ours = {f"{launch.path}/{file.path}" for file in manifest.listed_files}
    storage.abort_uploads(launch.path, lambda path: path in ours or path.startswith(f"{launch.path}/{STAGING}/"))
    remove_staging(launch.path)
    return document


def _finish(workspace: Workspace, job: JobRecord, results: Sequence[Published]) -> tuple[Manifest, Json]:
    launch, totals = workspace.launch, final_totals(workspace)
    if launch.replaces and finish_swap(launch.path):  # an earlier attempt had begun it
        workspace.stop_if_finished()
    _require_unchanged_inputs(totals)
    manifest = new_manifest(workspace, totals, job, results)
    document = manifest.document()
    files = [StoredFile(file.path, file.bytes) for file in manifest.listed_files]
    if lost := lost_files(launch.shards_folder, files):
        raise lost
    durable.sync_names(f"{launch.shards_folder}/{file.path}" for file in files)  # each was synced as it was written
    with workspace.publish(MANIFEST) as file:
        file.write(f"{json.dumps(document, indent=1)}\n".encode())
    durable.sync_names([f"{launch.shards_folder}/{MANIFEST}"])
    if launch.replaces:
        names = [file.path for file in files]
        obsolete = sorted({*take_names_for_swap(launch, names), TRAINER_ARGUMENTS}.difference(names))
        source = launch.shards_folder.removeprefix(f"{launch.path}/")
        workspace.stop_unless_ours()
        begin_swap(launch.path, Swap(launch.run, launch.id, launch.replaces, source, files, obsolete))
        finish_swap(launch.path)
        if not launch.is_finished():
            raise DataError(f"The new dataset did not reach {launch.path}. Is another job writing here?")
    return manifest, document


def _require_unchanged_inputs(totals: Totals) -> None:
    """Each read has checked its own file, but one that was read early may have changed since."""
    now = storage.stat_all(totals.input_versions)
    for file in totals.inputs:
        version = totals.input_versions.get(file.path)
        if version is not None and now.get(file.path) != storage.FileInfo(file.path, file.bytes, version):
            raise changed_input(file.path)
