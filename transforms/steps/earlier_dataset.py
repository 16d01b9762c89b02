"""Tells whether an input of `tokenbeam tokenize` is a dataset, and whether its ids can be used as they are."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from .. import storage
from ..data.layout import MANIFEST
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import holds_column, source_names_of, text_column_of
from ..dataset.finished import FinishedDataset
from ..errors import ConfigError
from ..inputs.compression import extension_of
from ..inputs.earlier_output import ambiguous_dataset, find_outputs, made_from
from ..inputs.side_files import is_hidden_in
from ..job.with_datasets import require_same_ids
from ..storage import zips
from ..storage.credentials import refuse_password
from .catalog import reader_types
from .read import ReadText, ReadWebDataset


class DatasetInput(NamedTuple):
    token_column: str
    text_column: str | None  # None unless it holds the text
    sources: list[str]  # empty if nobody named its one source
    needs_tokenizing: bool  # the ids that are wanted are not those that it has
    holds: Callable[[str], bool]  # whether it has a column


def dataset_at(path: str, can_tokenize: Callable[[], bool]) -> FinishedDataset | None:
    """Opens the input if it is a dataset. A job that can tokenize reads a folder's own input in place of that."""
    refuse_password(path)
    (folder,) = storage.pinned([storage.absolute(path)], {})
    if not (manifest_file := zips.stat_stored(f"{folder}/{MANIFEST}")) or not find_outputs([manifest_file]):
        return None
    dataset = FinishedDataset(folder)
    return None if can_tokenize() and _holds_its_input(folder) else dataset


def dataset_input(
    path: str, column: str | None, wanted_ids: Callable[[], TokenizerInfo | None], for_chats: bool = False
) -> DatasetInput | None:
    """Says how a job takes the dataset that `dataset_at` finds, if it finds one."""
    if not (dataset := dataset_at(path, lambda: wanted_ids() is not None)):
        return None
    folder, manifest, wanted = dataset.folder, dataset.manifest, wanted_ids()
    holds, names = functools.partial(holds_column, manifest), source_names_of(manifest)
    text, needs_tokenizing = text_column_of(manifest), False
    if manifest.mask:  # its text would not give the mask again
        if wanted and manifest.tokenizer:
            require_same_ids(folder, manifest.tokenizer, "this command", wanted, for_chats or bool(manifest.chats))
    elif wanted and not manifest.tokenizer:
        text = column or next(filter(holds, (ReadText.text_column, ReadWebDataset.text_column)), None)
        needs_tokenizing = text is not None
    elif wanted and column and column != (text or "text") and holds(column):
        text, needs_tokenizing = column, True
    elif wanted and manifest.tokenizer:
        try:
            require_same_ids(folder, manifest.tokenizer, "this command", wanted, for_chats)
        except ConfigError:
            if not text:
                raise
            needs_tokenizing = True
    is_unnamed = len(names) == 1 and names[0] in {step.__name__ for step in reader_types()}
    return DatasetInput(manifest.token_column, text, [] if is_unnamed else names, needs_tokenizing, holds)


def _holds_its_input(folder: str) -> bool:
    """Whether a job wrote into the folder of its own input. Raises ConfigError if other data stands there."""
    below = list(storage.list_tree(folder))
    outputs = find_outputs(below)
    own = next(output for output in outputs if output.folder == folder)
    written = {path for output in outputs for path in (*output.shards, *output.never_data)}
    others = [file for file in below if file.path not in written and not is_hidden_in(folder, file)]
    # A log, or a copy of the tokenizer, is no data.
    endings = {end for step in reader_types() if step is not ReadText for end in step.reader_type.extensions}
    data = [file for file in others if extension_of(file.path) in endings - {".json"}]
    if made_from(others, outputs) or (data and own.was_made_in(folder)):
        return True
    if data:
        raise ambiguous_dataset(own, data[0])
    return False
