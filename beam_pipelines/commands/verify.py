"""`tokenbeam verify`."""

import os

from transforms.dataset import MANIFEST, FinishedDataset, count_leaks, find_faults
from transforms.errors import DataError

from ..config.document import make_importable
from ..display.summary import describe_leaks
from ..display.terminal import counted, print_json, print_result

_SHOWN_FAULTS = 50


def verify(path: str, resample: int | None, as_json: bool) -> None:
    dataset = FinishedDataset(path)
    folder, manifest = dataset.folder, dataset.manifest
    counts, faults, rows = manifest.counts, find_faults(dataset), 0
    if resample and not faults:
        rows = min(resample, counts.written)
        faults = _resample(dataset, rows)
    leaks = {} if faults else count_leaks(dataset)
    if as_json:
        found = {"files": len(manifest.files), "documents": counts.written, "tokens": counts.tokens, "resampled": rows}
        print_json({"folder": folder, "verifies": not faults, "faults": faults, "held_out_in_train": leaks} | found)
    if faults:
        lines = faults[:_SHOWN_FAULTS]
        if len(faults) > _SHOWN_FAULTS:
            lines.append(f"and {len(faults) - _SHOWN_FAULTS:,} more")
        raise DataError(f"{folder} does not verify:", details=lines)
    if as_json:
        return
    resampled = f", and {counted(rows, 'row')} match their source" if rows else ""
    print_result(
        f"{folder} verifies: {counted(len(manifest.files), 'file')}, {counted(counts.written, 'document')} and "
        f"{counted(counts.tokens, 'token')} agree with {MANIFEST}{resampled}."
    )
    if leaks:
        print_result(describe_leaks(leaks))


def _resample(dataset: FinishedDataset, rows: int) -> list[str]:
    from transforms.job import source_faults
    from transforms.steps import job_from_manifest  # imports Beam

    make_importable(os.getcwd())
    return source_faults(job_from_manifest(dataset.manifest), dataset, rows)
