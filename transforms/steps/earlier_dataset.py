"""Tells whether an input of `tokenbeam tokenize` is a dataset whose ids can be used as they are."""

from collections.abc import Callable
from typing import NamedTuple

from .. import storage
from ..data.layout import MANIFEST
from ..data.tokens import TokenizerInfo
from ..dataset.finished import FinishedDataset
from ..dataset.rereading import holds_column, source_names_of, text_column_of
from ..errors import ConfigError
from ..inputs.earlier_output import find_outputs
from ..job.completing import require_same_ids
from .catalog import reader_types


class DatasetInput(NamedTuple):
    token_column: str
    text_column: str | None  # None unless it holds the text
    sources: list[str]  # empty if nobody named its one source


def dataset_input(path: str, column: str | None, wanted_ids: Callable[[], TokenizerInfo | None]) -> DatasetInput | None:
    """None for any other input, and for a dataset that holds text which is to be tokenized in another way."""
    folder = storage.absolute(path)
    if not (manifest_file := storage.stat(f"{folder}/{MANIFEST}")) or not find_outputs([manifest_file]):
        return None
    manifest, wanted = FinishedDataset(folder).manifest, wanted_ids()
    text, names = text_column_of(manifest), source_names_of(manifest)
    if wanted and holds_column(manifest, column or text or "text"):
        if not manifest.tokenizer or (column or "text") != text:
            return None
        try:
            require_same_ids(folder, manifest.tokenizer, "this command", wanted)
        except ConfigError:
            return None
    elif wanted and manifest.tokenizer:
        require_same_ids(folder, manifest.tokenizer, "this command", wanted)
    is_unnamed = len(names) == 1 and names[0] in {step.__name__ for step in reader_types()}
    return DatasetInput(manifest.token_column, text, [] if is_unnamed else names)
