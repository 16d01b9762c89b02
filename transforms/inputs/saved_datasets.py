"""Folders that the `datasets` library has saved. Their `state.json` lists the files of data, in order."""

import re
from collections.abc import Collection, Iterator, Sequence

from .. import storage
from ..data.layout import read_json
from ..errors import ConfigError, listed
from ..storage import FileInfo
from .folders import Listing
from .listing import find_inputs
from .side_files import HIDDEN

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_NOT_LISTED = "not listed in state.json"
_KEPT_BY_DATASETS = "kept by the datasets library for itself"


def find_arrow_files(paths: Sequence[str], extensions: Sequence[str]) -> Listing:
    """Lists the files, as their saved datasets choose and order them. A file that is named in full is always read."""
    found = find_inputs(paths, extensions)
    files = {file.path: file for file in found.files}
    named = {name for name in _full_names(paths) if name in files}
    seen = [*(files.keys() - named), *(file.path for file, why in found.passed_over if why != HIDDEN)]
    for path in sorted(seen):
        if path.endswith(f"/{_SPLITS}"):
            _require_all_splits(_folder(path))
    folders = {_folder(path) for path in seen if path in files or path.endswith(f"/{_STATE}")}
    records = storage.stat_all(f"{folder}/{name}" for folder in folders for name in (_STATE, _INFO))
    data_of = {folder: data for folder in sorted(folders) if (data := _data_files(folder, records, files)) is not None}

    def why_not(path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        if path in named:
            return None
        if folder in data_of:
            return None if path in data_of[folder] else _NOT_LISTED
        is_cache = _CACHE.fullmatch(name) and f"{folder}/{_INFO}" in records
        return _KEPT_BY_DATASETS if is_cache or name in (_INFO, _SPLITS) else None

    def place(file: FileInfo) -> tuple[str, int]:
        number = data_of.get(_folder(file.path), {}).get(file.path)
        return (file.path, 0) if number is None else (f"{_folder(file.path)}/", number)

    listing = found.without({file.path: why for file in found.files if (why := why_not(file.path))})
    listing.files.sort(key=place)
    if not listing.files:
        raise ConfigError(f"There is no file of data in {listed(paths, 3)}. {listing.passing_over()}")
    return listing


def _full_names(paths: Sequence[str]) -> Iterator[str]:
    for path in map(storage.absolute, paths):
        yield path
        if "{" in path and not storage.stat(path) and not next(storage.list_tree(path), None):
            yield from map(storage.absolute, storage.expand_braces(path))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _damaged(path: str) -> ConfigError:
    return ConfigError(f"{path} is damaged, so it does not tell which files are the data. Name the files to read.")


def _require_all_splits(folder: str) -> None:
    try:
        splits = [str(name) for name in read_json(f"{folder}/{_SPLITS}")["splits"]]
    except (LookupError, TypeError):
        raise _damaged(f"{folder}/{_SPLITS}") from None
    if missing := [name for name in splits if not storage.stat(f"{folder}/{name}/{_STATE}")]:
        raise ConfigError(
            f"{folder}/{_SPLITS} lists splits that are missing: {listed(missing)}. Copy or save the dataset again, or "
            "name the folders of the splits to read."
        )


def _data_files(folder: str, records: Collection[str], found: Collection[str]) -> dict[str, int] | None:
    """Gives the number of each file of data by its path, or None unless the folder is a saved dataset."""
    path = f"{folder}/{_STATE}"
    if path not in records:
        return None
    state = read_json(path)
    if f"{folder}/{_INFO}" not in records and not (isinstance(state, dict) and "_data_files" in state):
        return None  # some other program's
    try:
        names = [entry["filename"] for entry in state["_data_files"]]
    except (LookupError, TypeError):
        raise _damaged(path) from None
    if not all(isinstance(name, str) and name.endswith(".arrow") and "/" not in name for name in names):
        raise _damaged(path)
    data = {f"{folder}/{name}": number for number, name in enumerate(names)}
    if len(data) < len(names):
        raise _damaged(path)
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise ConfigError(
            f"{folder} was saved by an early version of datasets, with indices that choose and order its rows. "
            "Load it with that version, call flatten_indices(), and save it again."
        )
    unmatched = [name for name in data if name not in found]
    present = storage.stat_all(unmatched)
    if missing := [name for name in unmatched if name not in present]:
        raise ConfigError(f"{path} lists files that are missing: {listed(missing, 3)}. Copy or save the dataset again.")
    return data
