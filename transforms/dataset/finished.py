"""A finished dataset: its manifest, its shards and its lists of records."""

import collections
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from .. import storage
from ..data.documents import Json
from ..data.layout import TRAINER_ARGUMENTS, TRAINER_CACHE
from ..data.rejects import ListKind
from ..errors import ConfigError, DataError, Place, listed, quoted
from ..outputs import format_named
from ..outputs.shard_format import TrainerArguments, TrainerPaths, WrittenShard
from .consistency import folder_faults, manifest_faults
from .folder import blaming, read_manifest, require_present
from .manifest import digest_of
from .shard import Shard

T = TypeVar("T")


class StoredReject(NamedTuple):
    place: Place
    step: str
    kind: str | None  # the rejects of release 0.1.0 have none
    reason: str
    content: Any


class Match(NamedTuple):
    """A document that was filtered, and the document or evaluation item that it matched."""

    place: Place
    matched: Place
    column: str | None  # these two are an evaluation item's
    words: str | None
    similarity: float | None  # these two are a near-duplicate's. Only some have excerpts, first its own
    excerpts: tuple[str, str] | None


class FilteredRecord(NamedTuple):
    place: Place
    step: str
    reason: str


class FinishedDataset:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Reads the manifest. Raises DataError unless the folder has one that can be used."""
        self.folder = storage.absolute(path)
        self.manifest, self.manifest_json = read_manifest(self.folder)

    @functools.cached_property
    def shards(self) -> list[Shard]:
        files = collections.defaultdict(list)
        for file in self.manifest.files:
            files[file.split, file.shard].append(file)
        indexes = self.manifest.indexes
        return [Shard(self.folder, self.manifest, index, files[index.split, index.shard]) for index in indexes]

    @property
    def splits(self) -> dict[str, list[Shard]]:
        """The shards of each split that has any, train first."""
        found = collections.defaultdict(list)
        for shard in self.shards:
            found[shard.split].append(shard)
        return dict(found)

    def shards_of(self, split: str | None) -> list[Shard]:
        """Gives the shards of one split, or with None all of them."""
        if split is not None and split not in self.splits:
            raise ConfigError(f"{self.folder} has no split {quoted(split)}. It has {listed(self.splits)}.")
        return self.shards if split is None else self.splits[split]

    def require_sound(self, split: str | None = None) -> None:
        """Raises DataError for any fault that shows without reading the shards: of all of them, or of one split's."""
        faults = manifest_faults(self.manifest, self.manifest_json)
        # We do not read the card, and a copy by the shell's * leaves it behind.
        if faults := faults or folder_faults(self.folder, self.manifest, split, with_card=False):
            raise DataError(f"{self.folder} is damaged: {faults[0]}. tokenbeam verify lists all that is wrong.")

    def warnings(self) -> list[str]:
        largest = max((shard.info for shard in self.shards), key=lambda info: info.token_count)
        return [warning for name in self.manifest.format_names for warning in format_named(name).warnings(largest)]

    def trainer_arguments(self) -> Iterator[TrainerArguments]:
        """Gives the arguments for each format that has not lost the loss mask, and updates a file that they name."""
        shards = collections.defaultdict(list)
        for shard in self.shards:
            for file in shard.row_files():
                shards[file.format].append(WrittenShard(shard.stem_of(file), shard.split, shard.info))
        # One run can give other bytes the next time, if a user's function has changed and its version has not.
        version = f"{self.manifest.run}-{digest_of(self.manifest.files):.8}"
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

    def bad_records(self, kind: Literal["rejects", "nulled"]) -> Iterator[StoredReject]:
        """Reads the records that were rejected, or the rows that were kept with some cells made null."""

        def parse(record: Json) -> StoredReject:
            place = self._place_of(record)
            return StoredReject(place, record["step"], record.get("kind"), record["reason"], record["content"])

        return self._read_list(kind, parse)

    def matches(self, kind: Literal["duplicates", "contaminated"]) -> Iterator[Match]:
        def parse(record: Json) -> Match:
            other = record["matched"]
            excerpts = (record["excerpt"], other["excerpt"]) if "excerpt" in record else None
            places = self._place_of(record), self._place_of(other)
            return Match(*places, other.get("column"), other.get("words"), other.get("similarity"), excerpts)

        return self._read_list(kind, parse)

    def filtered_records(self) -> Iterator[FilteredRecord]:
        return self._read_list(
            "filtered", lambda line: FilteredRecord(self._place_of(line), line["step"], line["reason"])
        )

    def _read_list(self, kind: ListKind, parse: Callable[[Json], T]) -> Iterator[T]:
        for file in self.manifest.lists[kind]:
            require_present(self.folder, file)
            with storage.open_read(f"{self.folder}/{file.path}") as stream, blaming(self.folder, file):
                yield from map(parse, map(json.loads, stream))

    @functools.cached_property
    def _units(self) -> dict[str, str]:
        return {file.path: file.unit for file in self.manifest.every_file}

    def _place_of(self, record: Json) -> Place:
        return Place(record["file"], record.get("unit") or self._units[record["file"]], record["position"])


def _keep_up_to_date(path: str, content: bytes | None) -> None:
    if content and not (storage.stat(path) and storage.read_bytes(path) == content):
        with storage.create(path, path.rpartition("/")[0]) as stream:
            stream.write(content)
