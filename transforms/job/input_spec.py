"""What one reader of a job reads."""

import dataclasses
import functools
from typing import Literal

from ..dataset.dataset_source import DatasetReader
from ..errors import ConfigError
from ..inputs.folders import Listing
from ..inputs.reader import Reader
from ..storage.store import FileInfo

InputSplits = Literal["keep", "ignore"]


@dataclasses.dataclass(frozen=True)
class InputSpec:
    reader: Reader
    paths: tuple[str, ...]
    input_splits: InputSplits | None = None

    @functools.cached_property
    def listing(self) -> Listing:
        """Its files, which are listed once, when first needed."""
        try:
            return self.reader.list_files(self.paths)
        except ConfigError as error:
            raise ConfigError(error.reason, "path") from None

    @property
    def files(self) -> list[FileInfo]:
        return self.listing.files

    @property
    def may_name_splits(self) -> bool:
        """Whether its files' names count. A dataset's manifest says what its splits are."""
        return self.input_splits != "ignore" and not isinstance(self.reader, DatasetReader)

    @property
    def has_file_documents(self) -> bool:
        """Whether each file is one document."""
        return self.reader.unit == "file"
