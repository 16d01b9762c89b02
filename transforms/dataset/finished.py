"""A finished dataset: its manifest, its shards and its rejects."""

import collections
import functools
import json
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .. import storage
from ..data.layout import TRAINER_ARGUMENTS, TRAINER_CACHE
from ..data.masks import LOSS_MASK
from ..errors import DataError, Place
from ..outputs import format_named
from ..outputs.dataset_card import digest_of
from ..outputs.shard_format import TrainerArguments, TrainerPaths, WrittenShard
from .consistency import folder_faults, manifest_faults
from .folder import blaming, read_manifest, require_present
from .manifest import Manifest, RejectsFile
from .shard import Shard, stem_of


class StoredReject(NamedTuple):
    place: Place
    step: str
    kind: str | None  # 0.1.0 recorded none
    reason: str
    content: Any


class Match(NamedTuple):
    """A document that was filtered, and the document or evaluation item that it matched."""

    place: Place
    matched: Place
    column: str | None  # these two are an evaluation item's
    words: str | None


class FinishedDataset:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises DataError unless the folder has a manifest that can be used."""
        self.folder = storage.absolute(path)
        self.manifest, self.manifest_json = read_manifest(self.folder)

    @functools.cached_property
    def shards(self) -> list[Shard]:
        files = collections.defaultdict(list)
        for file in self.manifest.files:
            files[file.split, file.shard].append(file)
        return [Shard(self.folder, self.manifest, it, files[it.split, it.shard]) for it in self.manifest.indexes]

    def require_sound(self, split: str | None = None) -> None:
        """Raises DataError for any fault that shows without reading the shards: of all of them, or of one split's."""
        faults = manifest_faults(self.manifest, self.manifest_json)
        # We do not read the card, and a copy by the shell's * leaves it behind.
        if faults := faults or folder_faults(self.folder, self.manifest, split, with_card=False):
            raise DataError(f"{self.folder} is damaged: {faults[0]}. tokenbeam verify lists all that is wrong.")

    def warnings(self) -> list[str]:
        largest = max((shard.info for shard in self.shards), key=lambda info: info.token_count)
        found = [warning for name in self.manifest.format_names for warning in format_named(name).warnings(largest)]
        return found + list(_mask_warnings(self.manifest))

    def trainer_arguments(self) -> Iterator[TrainerArguments]:
        """For each format that has them, unless it has lost the loss mask. A file that they name is kept current."""
        shards = collections.defaultdict(list)
        for shard in self.shards:
            for file in shard.row_files():
                stem = f"{self.folder}/{stem_of(file)}"
                shards[file.format].append(WrittenShard(stem, shard.split, shard.tokens, shard.info))
        # One run can give other bytes the next time, if a user's function has changed and its version has not.
        version = f"{self.manifest.run}-{digest_of(file.sha256 for file in self.manifest.files):.8}"
        paths = TrainerPaths(f"{self.folder}/{TRAINER_ARGUMENTS}", f"{self.folder}/{TRAINER_CACHE}/{version}")
        needs_mask = self.manifest.mask and not self.manifest.mask.trains_all
        for name in (name for name in shards if format_named(name).holds_mask or not needs_mask):
            for found in format_named(name).trainer_arguments(shards[name], paths):
                try:
                    _keep_up_to_date(paths.arguments_file, found.file_content)
                except OSError as error:
                    warning = f"The arguments for {found.trainer} need a file, which cannot be written: {error}"
                    found = found._replace(words=[], warnings=[warning])
                yield found
        chat = self.manifest.token_columns.chat
        if chat and chat.stop_token and list(shards) != ["trl"]:  # whose settings have it
            code = [f"tokenizer.eos_token = {chat.stop_token!r}"]
            code.append("model.generation_config.eos_token_id = tokenizer.eos_token_id")
            yield TrainerArguments("So that the trained model stops after its turn", [], [], code=code)

    def rejects(self) -> Iterator[StoredReject]:
        return self._records(self.manifest.rejects)

    def nulled(self) -> Iterator[StoredReject]:
        """The rows that were kept with some cells made null."""
        return self._records(self.manifest.nulled)

    def matches(self, kind: Literal["duplicates", "contaminated"]) -> Iterator[Match]:
        units = {file.path: file.unit for file in self.manifest.every_file}
        for file in getattr(self.manifest, kind):
            require_present(self.folder, file)
            with storage.open_read(f"{self.folder}/{file.path}") as stream, blaming(self.folder, file):
                for record in map(json.loads, stream):
                    other = record["matched"]
                    matched = Place(other["file"], other.get("unit") or units[other["file"]], other["position"])
                    place = Place(record["file"], units[record["file"]], record["position"])
                    yield Match(place, matched, other.get("column"), other.get("words"))

    def _records(self, files: list[RejectsFile]) -> Iterator[StoredReject]:
        units = {file.path: file.unit for file in self.manifest.inputs}
        for file in files:
            require_present(self.folder, file)
            with storage.open_read(f"{self.folder}/{file.path}") as stream, blaming(self.folder, file):
                for record in map(json.loads, stream):
                    place = Place(record["file"], units[record["file"]], record["position"])
                    yield StoredReject(place, record["step"], record.get("kind"), record["reason"], record["content"])


def _mask_warnings(manifest: Manifest) -> Iterator[str]:
    """Names what a dataset of release 0.1.0 or 0.2.0 has lost of its mask. A later job never loses one."""
    lacking = [name for name in manifest.format_names if not format_named(name).holds_mask]
    if LOSS_MASK in manifest.columns_left_out and manifest.counts.tokens and not manifest.mask:
        remedy = "choose a format that has a place for it" if lacking else "name it among the columns"
        yield f"The column {LOSS_MASK} was left out, so every token will be trained. To keep it, {remedy}."
    elif lacking and manifest.mask and not manifest.mask.trains_all:
        yield f"The {lacking[0]} files have no loss mask, so a trainer that reads them will train every token."
    elif LOSS_MASK in (manifest.columns or ()) and manifest.counts.tokens and not manifest.mask:
        yield f"The column {LOSS_MASK} is no loss mask, which is a list of integers with a 0 or 1 for each id."


def _keep_up_to_date(path: str, content: bytes | None) -> None:
    if content and not (storage.stat(path) and storage.read_bytes(path) == content):
        with storage.create(path, path.rpartition("/")[0]) as stream:
            stream.write(content)
