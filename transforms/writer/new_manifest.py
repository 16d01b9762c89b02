"""Makes the manifest of a job from its totals and its tasks' results."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Sequence
from typing import get_args

from ..data.provenance import LOST_QUESTIONS, ROWS_PATH
from ..dataset.identity import JobRecord
from ..dataset.manifest import DataFile, IndexFile, ListKind, Manifest, MaskRecord
from ..errors import DataError
from ..version import VERSION
from .describing_splits import write_split_files
from .output import OutputSpec
from .published import Published
from .staged_files import hidden_schema
from .totals import Totals
from .workspace import PLAN, Plan, Workspace

_LIBRARIES = ("apache-beam", "pyarrow", "numpy", "regex", "sentencepiece", "tokenizers")


def new_manifest(workspace: Workspace, totals: Totals, job: JobRecord, results: Sequence[Published]) -> Manifest:
    output = totals.completing(workspace.output)

    def order(file: DataFile | IndexFile) -> tuple[int, int, str]:
        return output.splits.index(file.split), file.shard, file.path

    files = sorted((file for result in results for file in result.files), key=order)
    indexes = sorted((file for result in results for file in result.indexes), key=order)
    lists = {
        kind: sorted((file for result in results for file in result.lists.get(kind, ())), key=lambda file: file.path)
        for kind in get_args(ListKind)
    }
    file_count, counts = len(files) + len(indexes) + sum(map(len, lists.values())), totals.counts
    found = [file_count, sum(it.rows for it in indexes), sum(it.rows for it in lists["rejects"])]
    expected = [workspace.load(PLAN, Plan).files, counts.written, counts.rejected]
    if found != expected:
        raise DataError(f"Files, rows and rejects written ({found}) are not those planned ({expected}).")
    listed, counted = sum(source.files for source in job.sources), sum(it.path != ROWS_PATH for it in totals.inputs)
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
        filtered=totals.reasons(totals.source_map.names),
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
        identity=workspace.launch.identity,
        versions=_versions(),
        files=files,
        split_files=write_split_files(workspace, files, output.tokens),
        indexes=indexes,
        rejects=lists["rejects"],
        nulled=lists["nulled"],
        duplicates=lists["duplicates"],
        contaminated=lists["contaminated"],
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
    """Of the formats that hold a row for each document, with its columns."""
    output, hidden = workspace.output, hidden_schema(workspace.output).names
    if not output.keeps_columns:
        return []
    return list(output.columns or (name for name in workspace.schema().names if name not in hidden))


def _versions() -> dict[str, str]:
    versions = {"tokenbeam": VERSION, "python": platform.python_version()}
    return versions | {name: importlib.metadata.version(name) for name in _LIBRARIES}
