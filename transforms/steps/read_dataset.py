"""ReadDataset."""

from dataclasses import KW_ONLY

from .. import storage
from ..dataset.dataset_source import DatasetReader, source_names_of
from ..dataset.finished import FinishedDataset
from ..errors import ConfigError, DataError
from ..inputs.reader import Reader
from .arguments import Path
from .read_step import Columns, ReadStep, declared


class ReadDataset(ReadStep):
    """Reads a finished dataset: a row for each document, with its ids and any other columns that the dataset has.

    The ids always come with their loss mask, if they have one.

    Packing is undone. A document keeps its original file and position, its source unless `source` is given, and its
    split unless `split` chooses one. A damaged shard fails the job.

    >>> p | ReadDataset("out/tokens") | WriteDataset("out/packed", shuffle={"seed": 1}, pack={"length": 2048})
    """

    reader_type = DatasetReader

    path: Path
    split: str | None = None
    _: KW_ONLY
    columns: Columns = None

    def check_options(self) -> None:
        declared(self.columns)
        if self.input_splits:
            raise ConfigError("A dataset always keeps its splits. To read just one, name it in split.", "input_splits")

    def reader(self) -> Reader:
        (folder,) = storage.pinned(self._paths, self._commits)
        try:
            manifest = FinishedDataset(folder).manifest
        except DataError as error:
            raise ConfigError(error.reason, "path") from None
        sources, columns = source_names_of(manifest), declared(self.columns)
        if manifest.mask and columns and manifest.token_column in columns:
            columns = {**columns, manifest.mask.column: columns.get(manifest.mask.column)}
        kept_sources = tuple(sources) if len(sources) > 1 and not self.source else ()
        return DatasetReader(columns=columns, folder=folder, split=self.split, kept_sources=kept_sources)
