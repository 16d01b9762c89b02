"""From the inputs of `tokenbeam tokenize`, and the flags for each source, to the readers that they need."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from transforms import storage
from transforms.errors import ConfigError, did_you_mean, listed, quoted
from transforms.job import TokenizerInfo
from transforms.steps import DatasetInput, ReadDataset, ReadStep, choose_reader, dataset_input, whatever_the_names

from .input_flags import InputFlags, reader_of_format


@dataclasses.dataclass
class Input:
    """The paths that one reader takes."""

    paths: list[str]
    source: str | None  # None for inputs that were given without --source
    column: str | None
    flags: InputFlags
    step: type[ReadStep]
    last_name: str  # of the first path, as it was given
    format: str | None = None
    dataset: DatasetInput | None = None

    @property
    def name(self) -> str | None:
        """None if it keeps the several names that a dataset has."""
        if self.source or not self.dataset or not self.dataset.sources:
            return self.source or self.last_name
        return self.dataset.sources[0] if len(self.dataset.sources) == 1 else None

    @property
    def gives_ids(self) -> bool:
        return self.dataset is not None and not self.dataset.needs_tokenizing

    def options(self) -> dict[str, Any]:
        """Those that the flags give to its reader."""
        return self.flags.options_for(self.step, self.format)


def named_value(flag: str, given: str, example: str) -> tuple[str, str]:
    name, _, value = given.partition("=")
    if not name or not value or (flag == "--source" and os.path.exists(given)):
        raise ConfigError(f"{flag} takes {example}, not {given}.")
    return name, value


def find_readers(
    unnamed: Sequence[str],
    sources: Sequence[str],
    columns: Sequence[str],
    flags: InputFlags,
    wanted_ids: Callable[[], TokenizerInfo | None],
    for_chats: bool = False,
) -> list[Input]:
    """In the order given. Each dataset has a reader of its own, and a source's other paths share one."""
    named = [named_value("--source", source, "name=path, such as web=data/web/") for source in sources]
    names = [name for name, _ in named]
    column_of = _by_source("--column", "column", columns, names)
    format_of = _by_source("--input-format", "format", flags.input_format, names)
    groups: dict[tuple[str | None, str | None], tuple[list[str], DatasetInput | None]] = {}
    for source, path in [*((None, path) for path in unnamed), *named]:
        if dataset := dataset_input(path, column_of.get(source, column_of.get(None)), wanted_ids, for_chats):
            groups[source, storage.absolute(path)] = [path], dataset
        else:
            groups.setdefault((source, None), ([], None))[0].append(path)
    of_files = {source for (source, _), (_, dataset) in groups.items() if not dataset}
    for unused in format_of.keys() - {source if source in format_of else None for source in of_files}:
        raise ConfigError(f"--input-format {format_of[unused]} applies to no input. A tokenbeam dataset needs none.")
    inputs = []
    for (source, _), (paths, dataset) in groups.items():
        column, last_name = column_of.get(source, column_of.get(None)), storage.absolute(paths[0]).rpartition("/")[2]
        format = None if dataset else format_of.get(source, format_of.get(None))
        step = ReadDataset if dataset else reader_of_format(format) if format else None
        step = step or choose_reader(paths, flags.implied_reader, bounds_matter=True)
        if format or step is flags.implied_reader:
            paths = [whatever_the_names(path, step) for path in paths]
        inputs.append(Input(paths, source, column, flags, step, last_name, format, dataset))
    flags.require_all_used([(given.step, given.format) for given in inputs])
    return inputs


def _by_source(flag: str, what: str, values: Sequence[str], sources: Sequence[str]) -> dict[str | None, str]:
    """Reads a flag of the form [SOURCE=]VALUE. Without --source, a value may hold an equals sign."""
    by_source: dict[str | None, str] = {}
    for given in values:
        name: str | None = None
        value = given
        if sources and "=" in given:
            name, value = named_value(flag, given, f"a {what}, or source={what}")
            if name not in sources:
                hint = did_you_mean(name, sources) or f" The sources: {listed(dict.fromkeys(sources))}."
                raise ConfigError(f"{flag} {given}: there is no source {quoted(name)}.{hint}")
        by_source[name] = value
    return by_source
