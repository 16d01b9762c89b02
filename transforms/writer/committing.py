"""The last step of writing: from the tasks' results to the manifest."""

import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Callable, Sequence
from typing import get_args

from .. import storage
from ..data.documents import Json
from ..data.layout import MANIFEST, STAGING, TRAINER_ARGUMENTS
from ..data.provenance import LOST_QUESTIONS, ROWS_PATH
from ..data.rejects import ListKind
from ..data.tokens import TokenColumns
from ..dataset.folder import read_manifest
from ..dataset.identity import JobRecord
from ..dataset.manifest import DataFile, HashedFile, IndexFile, Manifest, MaskRecord, StoredFile
from ..dataset.split_files import split_file_contents
from ..errors import DataError, changed_input
from ..storage import durable
from ..version import VERSION
from .accounts import BY_BEAM
from .launch import Launch
from .output import OutputSpec
from .ownership import remove_own_staging, remove_staging, take_names_for_swap
from .staged_files import hidden_schema
from .swap import Swap, begin_swap, finish_swap, lost_files
from .totals import Totals
from .workspace import PLAN, Plan, Published, Workspace

_LIBRARIES = ("apache-beam", "pyarrow", "numpy", "regex", "sentencepiece", "tokenizers")


def commit(launch: Launch, finish: Callable[[], tuple[Manifest, Json]]) -> Json:
    """Has `finish` write the manifest, and removes staging. A retry finds the manifest, and only ends the removal."""
    written = list(launch.unless_finished(lambda: [finish()]))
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


def write_manifest(
    workspace: Workspace, totals: Totals, job: JobRecord, results: Sequence[Published]
) -> tuple[Manifest, Json]:
    launch = workspace.launch
    if launch.replaces and finish_swap(launch.path):  # an earlier attempt had begun it
        workspace.stop_if_finished()
    _require_unchanged_inputs(totals)
    manifest = _new_manifest(workspace, totals, job, results)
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
        with storage.checking_before_repeats(workspace.stop_unless_ours):
            begin_swap(launch.path, Swap(launch.run, launch.id, launch.replaces, source, files, obsolete))
        finish_swap(launch.path)
        if not launch.is_finished():
            raise DataError(f"The new dataset did not reach {launch.path}. Is another job writing here?")
    return manifest, document


def _require_unchanged_inputs(totals: Totals) -> None:
    """Checks all inputs again. Each read has checked its own, but one that was read early may have changed since."""
    now = storage.stat_all(totals.input_versions)
    for file in totals.inputs:
        version = totals.input_versions.get(file.path)
        if version is not None and now.get(file.path) != storage.FileInfo(file.path, file.bytes, version):
            raise changed_input(file.path)


def _new_manifest(workspace: Workspace, totals: Totals, job: JobRecord, results: Sequence[Published]) -> Manifest:
    output = totals.completed(workspace.output)

    def order(file: DataFile | IndexFile) -> tuple[int, int, str]:
        return output.splits.index(file.split), file.shard, file.path

    files = sorted((file for result in results for file in result.files), key=order)
    indexes = sorted((file for result in results for file in result.indexes), key=order)
    lists = {
        kind: sorted((file for result in results for file in result.lists.get(kind, ())), key=lambda file: file.path)
        for kind in get_args(ListKind)
    }
    file_count, counts = len(files) + len(indexes) + sum(map(len, lists.values())), totals.counts
    found = [file_count, *(sum(file.rows for file in own) for own in (indexes, lists["rejects"], lists["filtered"]))]
    by_our_steps = sum(count for why, count in totals.filtered if why != BY_BEAM)
    expected = [workspace.load(PLAN, Plan).files, counts.written, counts.rejected, by_our_steps]
    if found != expected:
        raise DataError(
            f"Files, rows, rejects and filtered records written ({found}) are not those planned ({expected})."
        )
    listed, counted = sum(source.files for source in job.sources), sum(file.path != ROWS_PATH for file in totals.inputs)
    if job.sources and listed != counted:  # planning sees a gap in a source's batches, but not that all are missing
        raise DataError(
            f"The job has {listed:,} input files, and the batches of only {counted:,} reached WriteDataset."
        )
    packing, has_all = output.packing, LOST_QUESTIONS not in totals.notes
    pack_rows = sum({(file.split, file.shard): file.rows for file in files}.values())
    return Manifest(
        run=workspace.launch.run,
        launch=workspace.launch.id,
        counts=counts,
        filtered=totals.reasons(totals.train_tokens),
        notes=totals.notes,
        ordered=totals.ordered,
        id_type=totals.id_type,
        token_column=output.tokens.ids,
        text_column=output.usual_text_column if totals.tokenizer and output.has_one_text_column else None,
        pack_length=packing.length,
        pack_method=packing.method,
        pack_rows=pack_rows if packing.length else None,
        pack_waste=1 - counts.tokens / (pack_rows * packing.length) if packing.length else None,
        aligned_columns=list(output.tokens.aligned),
        mask=_mask_record(output, results),
        chats=[dataclasses.replace(chat, has_questions=chat.has_questions and has_all) for chat in output.chats],
        columns_left_out=totals.columns_left_out,
        tokenizer=totals.tokenizer,
        config=job.config,
        sources=totals.by_source(),
        routes=job.sources,
        splits=output.splits,
        split_rule=output.split_rule,
        split_salt=output.split_salt,
        short_items=job.short_items,
        passed_over=job.passed_over,
        passed_over_count=job.passed_over_count,
        columns=_stored_columns(workspace),
        identity=job.identity if workspace.launch.can_resume else None,
        exact_counts=job.exact_counts,
        versions=_versions(),
        files=files,
        split_files=_write_split_files(workspace, files, output.tokens),
        indexes=indexes,
        rejects=lists["rejects"],
        nulled=lists["nulled"],
        duplicates=lists["duplicates"],
        contaminated=lists["contaminated"],
        filtered_files=lists["filtered"],
        inputs=totals.inputs,
        origins=totals.origins,
    )


def _mask_record(output: OutputSpec, results: Sequence[Published]) -> MaskRecord | None:
    if not (mask := output.tokens.mask):
        return None
    trained = sum(index.trained_tokens or 0 for result in results for index in result.indexes)
    trains_all = not any(result.untrained_tokens for result in results)
    return MaskRecord(mask.column, trains_all, output.too_long or mask.too_long, trained)


def _stored_columns(workspace: Workspace) -> list[str]:
    """Gives the columns of the formats that hold a row for each document."""
    output, hidden = workspace.output, hidden_schema(workspace.output).names
    if not output.keeps_columns:
        return []
    return list(output.columns or (name for name in workspace.schema().names if name not in hidden))


def _versions() -> dict[str, str]:
    versions = {"tokenbeam": VERSION, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def _write_split_files(workspace: Workspace, files: Sequence[DataFile], tokens: TokenColumns) -> list[HashedFile]:
    """Writes the files that describe all shards of a split."""
    written = []
    for path, content in split_file_contents(files, tokens).items():
        with workspace.publish(path) as file:
            file.write(content)
        written.append(file.written())
    return written
