"""Where things are in a dataset's folder, and reading its manifest."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from .. import storage
from ..data.documents import InvalidDocument, Json, from_document
from ..data.layout import MANIFEST, STAGING, WRITTEN_BY, read_json
from ..data.rejects import ListKind
from ..errors import ConfigError, DataError, UserError
from .manifest import FORMAT_VERSIONS, Author, Manifest, StoredFile
from .upgrade import upgrade

TRAIN = "train"

A = TypeVar("A", bound=Author)


def index_path(split: str, shard: int) -> str:
    return f"_index/{split}-{shard:05d}.arrow"


def before_number(prefix: str) -> str:
    return prefix if prefix.endswith(".") else f"{prefix}-"


def shard_stem(prefix: str, split: str | None, shard: int) -> str:
    """Gives a shard's path without an extension. `split` is None in a dataset that holds nothing out."""
    name = f"{before_number(prefix)}{shard:05d}"
    return f"{split}/{name}" if split else name


def list_path(kind: ListKind, number: int) -> str:
    return f"{kind}/{kind}-{number:05d}.jsonl"


def _find_document(folder: str) -> Json | None:
    path = f"{folder}/{MANIFEST}"
    if not storage.stat(path):
        return None
    document = read_json(path)
    if document is None and not storage.stat(path):
        return None  # a job is replacing it
    if not isinstance(document, dict) or document.get("written_by") != WRITTEN_BY:
        raise ConfigError(f"{path} is damaged, or was not written by tokenbeam. It is left as it is.")
    if document.get("format_version") not in FORMAT_VERSIONS:
        raise ConfigError(f"{path} has format version {document.get('format_version')}. Upgrade tokenbeam to open it.")
    return document


def _checked(record_type: type[A], document: Json, folder: str) -> A | Manifest:
    try:
        is_old = document["format_version"] != FORMAT_VERSIONS[-1]
        return upgrade(document) if is_old else from_document(record_type, document)
    except InvalidDocument as fault:
        raise ConfigError(f"{folder}/{MANIFEST} is damaged: {fault}.") from None


def _find(folder: str) -> tuple[Manifest, Json] | None:
    if (document := _find_document(folder)) is None:
        return None
    manifest = _checked(Manifest, document, folder)
    for file in manifest.listed_files:
        if file.path.startswith("/") or ".." in file.path.split("/"):
            raise ConfigError(f"{folder}/{MANIFEST} lists {file.path}, which is outside its folder.")
    return manifest, document


def find_author(folder: str) -> Author | None:
    """Reads who wrote the folder's manifest, which is quicker than checking all of it."""
    document = _find_document(folder)
    return None if document is None else _checked(Author, document, folder)


def find_manifest(folder: str) -> Manifest | None:
    """Reads the manifest, if any, for a job that is to write there. One that cannot be used is a ConfigError."""
    found = _find(folder)
    return found[0] if found else None


def read_manifest(folder: str) -> tuple[Manifest, Json]:
    """Reads the manifest. Also gives the JSON as it is stored, which is what users get."""
    try:
        found = _find(folder)
    except ConfigError as error:
        raise DataError(error.reason) from None
    if found is None:
        started = next(storage.list_tree(f"{folder}/{STAGING}"), None)
        parent, _, split = folder.rpartition("/")
        if not started and storage.stat(f"{parent}/{MANIFEST}"):
            raise DataError(f"{folder} has no {MANIFEST}. Open {parent}, and name {split} if it is a split.")
        raise DataError(f"{folder} has no {MANIFEST}: {'its job is unfinished' if started else 'it is no dataset'}.")
    return found


def is_present(root: str, file: StoredFile) -> bool:
    found = storage.stat(f"{root}/{file.path}")
    return found is not None and found.size == file.bytes


def all_present(root: str, files: Iterable[StoredFile]) -> bool:
    return all(is_present(root, file) for file in files)


def require_present(root: str, file: StoredFile) -> None:
    if not is_present(root, file):
        raise DataError(f"{root}/{file.path} is missing or has the wrong size. Run tokenbeam verify.")


@contextlib.contextmanager
def blaming(root: str, file: StoredFile) -> Iterator[None]:
    """Turns the errors of any format's parser into a DataError that names the file."""
    try:
        yield
    except (UserError, ConnectionError):
        raise
    except (ValueError, LookupError, TypeError, OverflowError, OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{root}/{file.path} is damaged ({error}). Run tokenbeam verify.") from None
