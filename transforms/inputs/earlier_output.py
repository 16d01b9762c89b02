"""Finds the datasets that tokenbeam has written among a job's inputs, so that no document is read twice."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import storage
from ..data.layout import MANIFEST, PLANS, STAGING, TRAINER_ARGUMENTS, WRITTEN_BY, read_json
from ..errors import ConfigError
from ..storage import FileInfo
from .compression import extension_of

_READABLE_OUTPUT = re.compile(
    r"(data|trl|rejects|nulled|duplicates|contaminated|filtered)-\d{5,}\.(jsonl|parquet|tar)"
    r"|bridge-\d{5,}\.idx\.parquet|olmo-\d{5,}\.csv\.gz|index\.json"
)
_NUMBERED_OUTPUT = re.compile(r"-\d{5,}\.[^/]*$")
_RECORDS = ("indexes", "split_files", "rejects", "nulled", "duplicates", "contaminated", "filtered_files")
_DOCUMENT_SPANS = ".csv.gz"  # of the olmo format
_FIRST_INDEX = "_index/train-00000.arrow"


class EarlierOutput(NamedTuple):
    folder: str
    shards: set[str]
    never_data: set[str]  # its manifest, indexes and rejects, and the shards of a job that has not finished
    inputs: list[tuple[str, int]]  # each path with its size

    def was_made_in(self, folder: str) -> bool:
        return any(path.startswith(f"{folder}/") for path, _ in self.inputs)


def not_input_in_folder(
    folder: str, below: Sequence[FileInfo], files: Sequence[FileInfo], extensions: Collection[str]
) -> set[str]:
    """Finds what tokenbeam wrote among `files`, but for readable shards that are all the data there is."""
    outputs = find_outputs(below)
    shards = {path for output in outputs for path in output.shards}
    written = {path for output in outputs for path in output.never_data}
    # While a job replaces a dataset, the old shards stand without their manifest.
    busy = tuple({file.path.partition(f"{STAGING}/")[0] for file in below if f"/{STAGING}/" in file.path})
    numbered = {file.path for file in files if file.path.startswith(busy) and _NUMBERED_OUTPUT.search(file.path)}
    written |= {path for path in shards | numbered if extension_of(path) not in extensions}
    data = [file for file in files if file.path not in written and extension_of(file.path) in extensions]
    written |= made_from(data, outputs)
    if own := next((file for file in data if file.path not in shards), None):
        for output in (output for output in outputs if output.shards - written):
            if not output.was_made_in(folder):
                raise ambiguous_dataset(output, own)
            written |= output.shards
    return written


def ambiguous_dataset(output: EarlierOutput, other: FileInfo) -> ConfigError:
    return ConfigError(
        f"{output.folder} is a dataset that tokenbeam made from files elsewhere, and {other.path} is other data. "
        "Name the files to read, with a glob, or keep the two in separate folders and name those."
    )


def not_input_in_matches(matched: Sequence[FileInfo], root: str, below: Sequence[FileInfo]) -> set[str]:
    """Finds what tokenbeam wrote among a pattern's matches, but for datasets that were made from other files."""
    outputs = find_outputs([*below, *_records_near(matched, root)])
    records = {path for output in outputs for path in output.never_data}
    return records | made_from([file for file in matched if file.path not in records], outputs)


def find_outputs(files: Iterable[FileInfo]) -> list[EarlierOutput]:
    outputs: dict[str, EarlierOutput] = {}
    plans = []
    for file in dict.fromkeys(files):
        if f"/{PLANS}/" in file.path:
            plans.append(file.path)
        elif file.path.endswith(f"/{MANIFEST}") and (output := _described_by(file)):
            outputs[output.folder] = output
    for plan in plans:
        folder = plan.partition(f"/{PLANS}/")[0]
        output = outputs.setdefault(folder, EarlierOutput(folder, set(), set(), []))
        output.never_data.update({f"{folder}/{name}" for name in read_json(plan) or []} - output.shards)
    return list(outputs.values())


def _records_near(files: Iterable[FileInfo], root: str) -> Iterator[FileInfo]:
    """Finds the manifests and plans that tell whose the shards are, since a pattern may match only the shards."""
    parts = (file.path.rpartition("/") for file in files)
    folders = {folder for folder, _, name in parts if _READABLE_OUTPUT.fullmatch(name)}
    for folder in folders | {folder.rpartition("/")[0] for folder in folders if folder != root}:
        yield from filter(None, [storage.stat(f"{folder}/{MANIFEST}")])
        yield from storage.list_tree(f"{folder}/{PLANS}")


def made_from(files: Sequence[FileInfo], outputs: Sequence[EarlierOutput]) -> set[str]:
    """Finds the shards whose documents are in other files too. Those may have been compressed or moved since."""
    paths_by_mark: dict[object, set[str]] = {}
    for file in files if outputs else ():
        for mark in _marks(file.path, file.size):
            paths_by_mark.setdefault(mark, set()).add(file.path)
    shards: set[str] = set()
    for output in outputs:
        marks = (mark for path, size in output.inputs for mark in _marks(path, size))
        if any(not output.shards.issuperset(paths_by_mark.get(mark, ())) for mark in marks):
            shards |= output.shards
    return shards


def _marks(path: str, size: int) -> list[object]:
    folder, _, name = path.rpartition("/")
    return [(folder, name.partition(".")[0]), *([(name, size)] if size else [])]


def _described_by(file: FileInfo) -> EarlierOutput | None:
    folder = file.path.removesuffix(f"/{MANIFEST}")
    # Someone else's manifest may be of any size, so it is not read. An editor may have moved the keys of ours.
    start = storage.read_range(file.path, 0, min(file.size, 64)) if file.size > 0 else b""
    if f'"{WRITTEN_BY}"'.encode() not in start and not storage.stat(f"{folder}/{_FIRST_INDEX}"):
        return None
    manifest = read_json(file.path)
    try:
        if manifest.get("written_by") != WRITTEN_BY:
            return None
        records = [entry["path"] for key in _RECORDS for entry in manifest.get(key, ())]
        records += [entry["path"] for entry in manifest["files"] if entry["path"].endswith(_DOCUMENT_SPANS)]
        return EarlierOutput(
            folder,
            {f"{folder}/{entry['path']}" for entry in manifest["files"]},
            {f"{folder}/{name}" for name in (MANIFEST, TRAINER_ARGUMENTS, *records)},
            [(str(entry["path"]), int(entry["bytes"])) for entry in manifest["inputs"]],
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ConfigError(
            f"{file.path} is damaged, so the dataset beside it cannot be told from the input. Move that dataset "
            "away, or name the files to read."
        ) from None
