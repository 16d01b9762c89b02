"""A finished dataset as the input of another job. Its files are its shards, and its rows are their documents."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.absent_keys import unmarked
from ..data.batch import Batch, HeldIn
from ..data.columns import convert, roots, whole, with_column
from ..data.layout import MANIFEST
from ..data.masks import MASK_TYPE
from ..data.measure import starts_of
from ..data.provenance import ORIGINS, PROVENANCE, QUESTION, StoredIds
from ..data.reorder import RowQueue
from ..data.tokens import IdColumn, TokenColumns
from ..errors import ConfigError, DataError, changed_input, quoted
from ..inputs.folders import Listing
from ..inputs.reader import BatchBuilder, Piece, Reader, Rows
from ..inputs.streams import InputFiles
from ..inputs.work_units import FileRange, batch_records
from ..outputs import format_named
from ..storage import FileInfo, Span
from .finished import FinishedDataset
from .folder import TRAIN
from .manifest import DataFile, Manifest, SplitRule
from .shard import Shard
from .shard_streams import COLUMN_READERS, DocumentTokens, damaged, ids_among, rows_of


class _Documents(NamedTuple):
    rows: pa.Table
    index: pa.Table
    more_provenance: pa.Table | None = None
    stored_ids: StoredIds | None = None
    first_position: int = 1


class _Opened:
    def __init__(self, folder: str) -> None:
        self.dataset = FinishedDataset(folder)
        shards, manifest = self.dataset.shards, self.dataset.manifest
        self.files = {f"{folder}/{file.path}": (shard, file) for shard in shards for file in shard.row_files()}
        numbers = {source.name: number for number, source in enumerate(manifest.sources)}
        self.source_of_input = np.array([numbers[file.source] for file in manifest.inputs])


@functools.lru_cache(maxsize=4)
def _opened(manifest_file: FileInfo) -> _Opened:
    """Opens a dataset once for all of its shards' tasks, since a manifest can be large."""
    return _Opened(manifest_file.path.removesuffix(f"/{MANIFEST}"))


def source_names_of(manifest: Manifest) -> list[str]:
    return [source.name for source in manifest.sources if source.name]


def column_format_of(manifest: Manifest) -> str | None:
    """Names the format in which the dataset has more of each document than its ids, if there is one."""
    names = (name for name in COLUMN_READERS if name in manifest.format_names)
    return None if manifest.pack_length else next(names, None)


def holds_column(manifest: Manifest, name: str) -> bool:
    """Tells whether the documents have a column. If their columns are not known, they are taken to."""
    is_listed = not manifest.columns or any(root in manifest.columns for root in roots(name))
    return column_format_of(manifest) is not None and is_listed


def text_column_of(manifest: Manifest) -> str | None:
    """Names the column that the ids were made from, if the dataset holds it for every document."""
    name = manifest.text_column
    return name if name and name != manifest.token_column and holds_column(manifest, name) else None


def _file_with_ids(manifest: Manifest, shard: Shard) -> DataFile | None:
    """Gives a file that has the shard's ids, and also their mask unless that trains every token."""
    is_everywhere = not column_format_of(manifest) or holds_column(manifest, manifest.token_column)
    files = [file for file in shard.row_files() if is_everywhere or file.format not in COLUMN_READERS]
    if manifest.mask and not manifest.mask.trains_all:
        files = [file for file in files if format_named(file.format).holds_mask]
    return next(iter(files), None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetReader(Reader):
    step = "ReadDataset"
    extensions = ()
    unit = "document"

    folder: str
    split: str | None
    #: The dataset's own sources, if the rows keep them.
    kept_sources: tuple[str, ...] = ()

    @property
    def _dataset(self) -> _Opened:
        return _opened(storage.stat(f"{self.folder}/{MANIFEST}") or FileInfo(f"{self.folder}/{MANIFEST}", 0, ""))

    @property
    def manifest(self) -> Manifest:
        return self._dataset.dataset.manifest

    @property
    def source_names(self) -> Sequence[str]:
        return self.kept_sources or [self.source]

    @property
    def tokens(self) -> TokenColumns:
        stored = self.manifest.token_columns
        mask = stored.mask and dataclasses.replace(stored.mask, column=self._new_name(stored.mask.column))
        aligned = tuple(map(self._new_name, stored.aligned))
        return dataclasses.replace(stored, ids=self._new_name(stored.ids), aligned=aligned, mask=mask)

    @property
    def text_column(self) -> str | None:
        name = text_column_of(self.manifest)
        return self._new_name(name) if name and name in (self.columns or [name]) else None

    @property
    def gives_ids(self) -> bool:
        ids = self.manifest.token_column
        return bool(self.manifest.tokenizer) and ids in (self.columns or [ids])

    @property
    def has_only_some_text(self) -> bool:
        """Whether it was itself made from text and from ids alone."""
        return bool(self.manifest.tokenizer and self.manifest.origins and not self.manifest.text_column)

    @property
    def split_rule(self) -> SplitRule | None:
        """The rule by which its rows are split already."""
        rule = None if self.split else self.manifest.split_rule
        return dataclasses.replace(rule, by=self._new_name(rule.by)) if rule and rule.by else rule

    @property
    def split_salt(self) -> int:
        """The salt for splitting its rows again. One split has only some of its rule's points, so takes a new one."""
        return self.manifest.split_salt + bool(self.split and self.manifest.split_rule)

    @property
    def sources_without_train(self) -> list[str]:
        """The sources that are known to have no documents for train."""
        has_tokens = self.manifest.counts.tokens and self.split in (None, TRAIN)
        kept = (source for source in self.manifest.sources if source.name in self.kept_sources)
        return [source.name for source in kept if not (source.train_tokens if has_tokens else source.written)]

    @property
    def inherited_splits(self) -> list[str]:
        return [] if self.split else self.manifest.held_out_splits

    @property
    def gives_only_ids(self) -> bool:
        """Whether its rows have nothing but the ids and what is aligned with them."""
        tokens = self.manifest.token_columns
        wanted = [name for name in self.columns or () if not tokens.mask or name != tokens.mask.column]
        return not column_format_of(self.manifest) or wanted == [tokens.ids]

    @property
    def _packed_columns(self) -> list[str]:
        """The aligned columns that are wanted, besides the ids and their mask."""
        return [name for name in self.manifest.token_columns.besides_mask if not self.columns or name in self.columns]

    def _new_name(self, name: str) -> str:
        return (self.rename or {}).get(name, name)

    def list_files(self, paths: Sequence[str]) -> Listing:
        try:
            dataset = self._dataset.dataset
            dataset.require_sound(self.split)
        except DataError as error:
            raise ConfigError(error.reason) from None
        chosen = [self._file_to_read(dataset.manifest, shard) for shard in dataset.shards_of(self.split)]
        found = storage.stat_all(f"{self.folder}/{file.path}" for file in chosen)
        return Listing([found[f"{self.folder}/{file.path}"] for file in chosen], [])

    def _file_to_read(self, manifest: Manifest, shard: Shard) -> DataFile:
        if not self.gives_only_ids:
            return next(file for file in shard.row_files() if file.format == column_format_of(manifest))
        if self._packed_columns:
            return next(file for file in shard.row_files() if file.format in COLUMN_READERS)
        if not (file := _file_with_ids(manifest, shard)):
            raise ConfigError(f"{self.folder} has no column {quoted(manifest.token_column)}, so it holds no ids.")
        return file

    def declared_shares(self) -> dict[str, float]:
        """Gives each source's share of the tokens for train. A sample of a shard's start would miss some sources."""
        manifest, shares = self.manifest, dict.fromkeys(self.source_names, 0.0)
        total = sum(index.tokens for index in manifest.indexes if self.split in (None, index.split))
        in_train = sum(index.tokens for index in manifest.indexes if index.split == TRAIN)
        if not self.kept_sources:
            return {self.source: 1.0 if self.split else in_train / max(total, 1)}
        for source in manifest.sources:
            if self.split in (None, TRAIN):
                shares[source.name] = source.train_tokens / max(total, 1)
            else:
                shares[source.name] = (source.tokens - source.train_tokens) / max(manifest.counts.tokens - in_train, 1)
        return shares

    def declared_records(self, files: Sequence[FileInfo]) -> int:
        return sum(self._dataset.files[file.path][0].documents for file in files)

    def first_span(self, part: FileRange) -> Span:
        return Span(part.path, 0, 0)  # a shard is streamed by itself

    def pieces_then_damage(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        """Fails at damage. That is no reject, since the shard's documents are still in the original input."""
        return self.pieces(part, files, target_bytes)

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        if part.path not in self._dataset.files:
            raise changed_input(part.path)
        shard, file = self._dataset.files[part.path]
        found = self._with_columns(shard, file)
        if self.gives_only_ids:
            found = _tokens_alone(shard, DocumentTokens(shard, file, self._packed_columns), target_bytes)
        documents = tokens = reported = 0
        for some in found:
            content, index = some._replace(first_position=documents + 1), some.index
            documents, tokens = documents + index.num_rows, tokens + pc.sum(index["tokens"], min_count=0).as_py()
            passed = part.size * (documents + tokens) // (shard.documents + shard.tokens)
            yield Piece(content, 0, passed - reported, ends_batch=True)
            reported = passed

    def _with_columns(self, shard: Shard, file: DataFile) -> Iterator[_Documents]:
        uneven, name = damaged(shard, file, "its rows are not those of its index"), shard.info.tokens.ids
        index, ids = RowQueue(shard.index_parts(), uneven), None
        manifest = self.manifest
        if shard.tokens and not holds_column(manifest, name) and (other_file := _file_with_ids(manifest, shard)):
            ids = DocumentTokens(shard, other_file)
        for batch in rows_of(shard, file, manifest.columns):
            if not batch.table.num_rows:
                continue
            rows, places = batch.table, index.take(batch.table.num_rows)
            if ids:
                for own_name, column in ids.take(places).items():
                    rows = with_column(rows, own_name, whole(column))
            elif (shard.tokens or shard.info.tokens.tokenizer) and name in rows.column_names:
                rows = with_column(rows, name, ids_among(rows, shard))
            if manifest.mask and (mask := manifest.mask.column) in rows.column_names:
                rows = with_column(rows, mask, convert(whole(rows[mask]), MASK_TYPE)[0])
            yield _Documents(rows, places, unmarked(batch.provenance).drop_columns(PROVENANCE.names))
        index.require_end()
        if ids:
            ids.require_end()

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        """Makes rows, and counts a shard as one file for each of its sources, so that each keeps its own counts."""
        ((shard_number, documents),) = builder.pieces
        rows, index, more_provenance, _, first_position = documents
        tally, first_file = builder.tallies[shard_number], shard_number * len(self.source_names)
        numbers = range(first_file, first_file + len(self.source_names))
        builder.tallies = {file: tally._replace(file=file, dataset=self.folder) for file in numbers}
        inputs, positions = whole(index["file"]), whole(index["position"])
        sources = self._dataset.source_of_input[inputs.to_numpy()] * bool(self.kept_sources)
        if "origin" in index.column_names:  # that dataset was itself made from another
            inputs = pc.coalesce(pc.add(whole(index["origin"]), len(self.manifest.inputs)), inputs).cast(pa.int32())
            positions = pc.coalesce(whole(index["origin_position"]), positions)
        provenance = dict(zip(ORIGINS.names, (inputs, positions), strict=True))
        if QUESTION in index.column_names:
            provenance[QUESTION] = whole(index[QUESTION])
        if more_provenance is not None:
            provenance |= {name: more_provenance[name] for name in more_provenance.column_names}
        return Rows(
            {name: whole(rows[name]) for name in rows.column_names},
            first_file + sources,
            first_position + np.arange(index.num_rows),
            whole(index["key"]),
            more_provenance=provenance,
        )

    def batches_from(self, builder: BatchBuilder, lines_before: collections.Counter[int]) -> Iterator[Batch]:
        rule, (shard, _) = self.split_rule, self._dataset.files[builder.parts[0].path]
        tokens, text = self.tokens, self.text_column
        # Another bucket may be slow or costly to read a second time.
        stored_ids = builder.pieces[0][1].stored_ids if storage.traits(self.folder).has_cheap_reads else None
        for batch in super().batches_from(builder, lines_before):
            id_columns, names = {}, batch.table.column_names
            if tokens.tokenizer and tokens.ids in names:
                id_columns[tokens.ids] = IdColumn(tokens.tokenizer, text if text in names else None)
            held_in = None if self.split else HeldIn(shard.split, rule.held_out if rule else 0)
            yield batch.replace(id_columns=id_columns, held_in=held_in, stored_ids=stored_ids)


def _tokens_alone(shard: Shard, tokens: DocumentTokens, target_bytes: int) -> Iterator[_Documents]:
    for index in shard.index_parts():
        sizes = index["tokens"].to_numpy() * shard.info.id_type.itemsize
        batch_of_row = starts_of(sizes) // target_bytes + np.arange(len(sizes)) // batch_records(target_bytes)
        for start, end in itertools.pairwise([*np.flatnonzero(np.diff(batch_of_row, prepend=-1)).tolist(), len(sizes)]):
            some = index.slice(start, end - start)
            yield _Documents(pa.table(tokens.take(some)), some, stored_ids=tokens.latest_stored_ids)
    tokens.require_end()
