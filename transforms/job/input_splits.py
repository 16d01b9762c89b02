"""Keeps the splits that the names of a job's input files show, or refuses the job where the names are unclear.

A reader whose own files name several splits is judged alone, by the words below what its paths share. Each other
reader has one split for all its files, which the words below what all the job's inputs share may name.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..dataset.folder import TRAIN
from ..errors import Advice, ConfigError, Option
from ..writer.output import OutputSpec
from ..writer.splits import Holdout, SplitNames, splits_among, words_of
from .input_spec import InputSpec

_KEEP, _IGNORE = Option("input_splits", "keep"), Option("input_splits", "ignore")
_TRAIN_ON_ALL = Advice.of("To train on all files, use {}", _IGNORE)


class _Named(NamedTuple):
    """The splits that one reader's files name."""

    input: InputSpec
    names: SplitNames
    examples: dict[tuple[str, ...], str]  # a path for each thing that the names say, which may be nothing

    @property
    def held_out(self) -> set[str]:
        return {split for said in self.examples for split in said} - {TRAIN}

    @property
    def is_all_held_out(self) -> bool:
        return all(set(said) - {TRAIN} for said in self.examples)


def with_input_splits(output: OutputSpec, inputs: Sequence[InputSpec], has_routes: bool) -> OutputSpec:
    """Gives the output with the splits that the sources' files name. Without routes, rows become ordinary elements."""
    found = _find_splits(inputs)
    if not (kept := sorted({split for named in found.values() for split in named.held_out})):
        return output
    if not has_routes:
        raise ConfigError(
            f"{_held_out_example(list(found.values()))} names a held-out split, and ordinary elements do not carry "
            "their split.",
            advice=[Advice("Write each split in a job of its own"), _TRAIN_ON_ALL],
        )
    if len(found) == len(inputs) and all(named.is_all_held_out for named in found.values()):
        raise ConfigError("Every input file names a held-out split, so train would be empty.", advice=[_TRAIN_ON_ALL])
    names = {
        number: named.names._replace(has_train=not named.is_all_held_out)
        for number, named in found.items()
        if named.held_out
    }
    return dataclasses.replace(
        output, holdout=dataclasses.replace(output.holdout or Holdout(), kept=(*kept,), names=names)
    )


def _find_splits(every_input: Sequence[InputSpec]) -> dict[int, _Named]:
    inputs = {number: input for number, input in enumerate(every_input) if input.may_name_splits}
    shared = {number: _shared([words_of(file.path) for file in input.files]) for number, input in inputs.items()}
    of_all = _shared(list(shared.values()))
    if len(inputs) == 1 < len(every_input):  # beside datasets alone, the name of its own file or folder counts
        (only,) = inputs.values()
        of_all = words_of("/".join(_shared([file.path.split("/") for file in only.files])[:-1]))
    alone = {}
    others = {
        n: _Named(input, SplitNames(), {(): input.paths[0]}) for n, input in enumerate(every_input) if n not in inputs
    }
    for number, input in inputs.items():
        named = _named(input, SplitNames(len(shared[number]), input.has_file_documents, card=input.listing.splits))
        if named.held_out and len(named.examples) > 1 and (_names_count(input, [named]) or named.is_all_held_out):
            _require_clear([named])
            alone[number] = named
        else:
            # Inputs on a disk and in a bucket share nothing, and the working directory's names say nothing of the data.
            above = of_all or _shared([shared[number], words_of(os.getcwd())])
            others[number] = _as_a_whole(named, shared[number][len(above) :])
    every = alone | others
    if len({said for named in every.values() for said in named.examples}) <= 1:  # such as a lone test.jsonl
        return {}
    beside = [named for named in every.values() if (TRAIN,) in named.examples][:1]
    found = {n: named for n, named in every.items() if not named.held_out or _names_count(named.input, beside)}
    _require_clear([named for number, named in found.items() if number in others])
    return found


def _shared(words: list[list[str]]) -> list[str]:
    return list(os.path.commonprefix(words))  # noqa: RUF071


def _named(input: InputSpec, names: SplitNames) -> _Named:
    return _Named(input, names, {tuple(names.named_by(file.path)): file.path for file in reversed(input.files)})


def _as_a_whole(named: _Named, own_words: list[str]) -> _Named:
    """Gives all files one split: that of the words which only this reader's paths share, or that which all name."""
    said = tuple(splits_among(own_words)) or (next(iter(named.examples)) if len(named.examples) == 1 else ())
    split = next((split for split in said if split != TRAIN), TRAIN)
    return _Named(named.input, SplitNames(of_all=split), {said: named.input.files[0].path})


def _names_count(input: InputSpec, beside: Sequence[_Named]) -> bool:
    """Whether its names tell splits. Where each file is a document, they are titles unless a train stands beside."""
    is_stated = input.input_splits == "keep" or bool(input.listing.splits)
    return not input.has_file_documents or is_stated or any((TRAIN,) in named.examples for named in beside)


def _held_out_example(group: Sequence[_Named]) -> str:
    return min(path for named in group for said, path in named.examples.items() if set(said) - {TRAIN})


def _require_clear(group: Sequence[_Named]) -> None:
    """Refuses a file that does not name exactly one split, beside one that is held out."""
    holding = [named for named in group if named.held_out and named.input.input_splits != "keep"]
    unclear = sorted((path, said) for named in group for said, path in named.examples.items() if len(said) != 1)
    if not holding or not unclear:
        return
    path, said = unclear[0]
    reason = (
        f"The path {path} names both {said[0]} and {said[1]}."
        if said
        else f"{_held_out_example(holding)} names a held-out split, but {path} does not say that it is train."
    )
    advice = Advice.of("To hold out the files that say so and train on the others, use {}", _KEEP)
    raise ConfigError(reason, advice=[advice, _TRAIN_ON_ALL])
