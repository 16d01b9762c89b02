"""Tells which transform reads an input: from the names of its files, or because it is a dataset."""

import collections
import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .. import storage
from ..data.layout import MANIFEST
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import holds_column, source_names_of, text_column_of
from ..dataset.finished import FinishedDataset
from ..errors import Advice, ConfigError, Option, listed
from ..inputs.cards import NOT_IN_CONFIG
from ..inputs.compression import extension_of, without_compression
from ..inputs.earlier_output import ambiguous_dataset, find_outputs, made_from
from ..inputs.folders import UnknownFiles, glob_for, glob_for_all
from ..inputs.listing import find_inputs
from ..inputs.side_files import is_hidden_in, name_of
from ..inputs.streams import Damaged, InputFiles
from ..inputs.work_units import FileRange
from ..job.with_datasets import require_same_ids
from ..storage import FileInfo, zips
from ..storage.credentials import refuse_password
from .catalog import reader_types
from .read import ReadText, ReadWebDataset
from .read_step import ReadStep

_NAME_THE_FORMAT = (
    Advice.of("Name the format with {}, such as {}", Option("input_format"), Option("input_format", "jsonl")),
    Advice.of("A table may also need {}, {} and {}", Option("delimiter"), Option("header"), Option("escapes")),
)
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,\s*")')
#: As Beam's WriteToText, Spark and Hadoop name their files, which have a record on each line.
_SHARD_OF_LINES = re.compile(r"-\d{5}-of-\d{5}(?!\d)|^part-([mr]-)?\d{5}(?!\d)")
_TEXTS_LOOKED_INTO = 5
_NUMBERS_AT_THE_END = re.compile(r"(\.\d+)+$")


def choose_reader(
    inputs: Sequence[str], otherwise: type[ReadStep] | None = None, bounds_matter: bool = False
) -> type[ReadStep]:
    """Gives the one reader for all the inputs' files. `otherwise` is for files whose names do not tell.

    With `bounds_matter`, text files that are likely to hold many documents each are refused.
    """
    files_of: dict[type[ReadStep], list[FileInfo]] = collections.defaultdict(list)
    for path in _pinned(inputs):
        for step, files in _files_by_reader(path, otherwise, is_alone=len(inputs) == 1).items():
            files_of[step] += files
    if len(files_of) > 1:
        raise ConfigError(
            f"The inputs are of different formats: {listed(files[0].path for files in files_of.values())}. Choose one "
            f"with a glob: {' or '.join(map(glob_for, files_of.values()))}.",
            advice=[Advice.of("To read several, give each its own {}", Option("source"))],
        )
    ((step, files),) = files_of.items()
    if step is ReadText and otherwise is not ReadText:
        _refuse_json_as_text(files)
        if bounds_matter:
            _refuse_shards_as_documents(files)
    return step


def whatever_the_names(path: str, step: type[ReadStep]) -> str:
    """Gives a pattern for a folder whose files are all named alike, but not as the step's are. Any other path stays."""
    (folder,) = _pinned([path])
    try:
        find_inputs([folder], step.reader_type.extensions)
    except UnknownFiles as unknown:
        files = [*unknown.listing.files, *unknown.listing.others]
        endings = {extension_of(_without_rotation(file.path)) for file in files}
        is_folder = all(file.path.startswith(f"{folder}/") for file in files)
        has_card = any(why.startswith(NOT_IN_CONFIG) for _, why in unknown.listing.passed_over)
        if len(endings) == 1 and is_folder and not has_card and not unknown.listing.splits:
            return path.rstrip("/") + glob_for_all(folder, files)
    return path


def _without_rotation(path: str) -> str:
    """Gives a.jsonl for a.jsonl.1 and a.jsonl.2.gz."""
    return _NUMBERS_AT_THE_END.sub("", without_compression(path))


def _pinned(paths: Sequence[str]) -> tuple[str, ...]:
    return storage.pinned(map(storage.absolute, paths), {})


def _files_by_reader(
    path: str, otherwise: type[ReadStep] | None, is_alone: bool
) -> dict[type[ReadStep], list[FileInfo]]:
    """Sorts a path's files by their reader. Another input may name a folder's other files, which the reader checks."""
    by_extension = {extension: step for step in reader_types() for extension in step.reader_type.extensions}
    try:
        files = find_inputs([path], list(by_extension)).files
    except UnknownFiles as unknown:
        if unknown.listing.files and is_alone:
            raise
        files = unknown.listing.files or sorted(unknown.listing.others, key=lambda file: -file.size)
    damaged = [file for file in files if zips.is_zip(file.path)]
    files = [file for file in files if not zips.is_zip(file.path)]
    if not files:
        raise ConfigError(f"{damaged[0].path} is a damaged zip, or lies in another. It cannot be read as a folder.")
    # Markdown beside other data is left to the rule for folders.
    files = [file for file in files if extension_of(file.path) != ".md"] or files
    files_of = collections.defaultdict(list)
    for file in files:
        name = _without_rotation(file.path) if file.path == path else file.path
        if (step := by_extension.get(extension_of(name), otherwise)) is None:
            raise ConfigError(
                f"The name {file.path} does not tell its format. Expected {listed(by_extension)}, plain or compressed.",
                advice=_NAME_THE_FORMAT,
            )
        files_of[step].append(file)
    return files_of


def _refuse_json_as_text(files: Sequence[FileInfo]) -> None:
    largest = sorted(files, key=lambda file: -file.size)[:_TEXTS_LOOKED_INTO]
    if 2 * len(found := list(filter(starts_as_json, largest))) >= len(largest):
        jsonl, text = (Option("input_format", name) for name in ("jsonl", "text"))
        raise ConfigError(
            f"{found[0].path} has the name of a text file, and starts as JSON does.",
            advice=[Advice.of("Use {} to read its records, or {} to make each file one document", jsonl, text)],
        )


def _refuse_shards_as_documents(files: Sequence[FileInfo]) -> None:
    if shard := next((file for file in files if _SHARD_OF_LINES.search(name_of(file))), None):
        lines, text = (Option("input_format", name) for name in ("lines", "text"))
        raise ConfigError(
            f"{shard.path} is named as a shard, so it is likely to hold many documents.",
            advice=[Advice.of("Use {} to make each line a document, or {} to make each file one", lines, text)],
        )


def starts_as_json(file: FileInfo) -> bool:
    reader, part = ReadText.reader_type(), FileRange.of_whole(0, file)
    with (
        contextlib.suppress(Damaged, zips.DamagedZip),
        InputFiles((), reader.first_span) as opened,
        reader.open_stream(part, opened) as stream,
    ):
        return _STARTS_AS_JSON.match(stream.read(1024)) is not None
    return False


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
