"""`tokenbeam show`: a dataset's summary, or the text and source of a place in it."""

from collections.abc import Sequence

from transforms import storage
from transforms.dataset import MANIFEST, FinishedDataset, Shard
from transforms.errors import ConfigError, DataError, listed, quoted

from ..display.lengths import lengths_of, print_lengths
from ..display.summary import summarise, summary_as_json
from ..display.terminal import counted, print_json, print_result, print_status
from ..runners.submission import Submission
from .tracer import Tracer, place_as_json
from .unfinished import describe_unfinished, unfinished_as_json


def show(
    path: str,
    split: str | None,
    shard: int | None,
    token: int | None,
    row: int | None,
    tokenizer: str | None,
    duplicates: bool,
    contaminated: bool,
    as_json: bool,
) -> None:
    folder = storage.absolute(path)
    if not storage.stat(f"{folder}/{MANIFEST}") and (progress := describe_unfinished(folder)):
        if as_json:
            print_json(unfinished_as_json(folder))
        raise DataError(f"{folder} has no {MANIFEST}: its job is unfinished.", details=progress)
    dataset = FinishedDataset(folder)
    dataset.require_sound(split)
    if Submission.recorded_in(folder):
        print_status("A job that is to replace this dataset is unfinished.", describe_unfinished(folder))
    if duplicates or contaminated:
        if (split, shard, token, row) != (None,) * 4:
            raise ConfigError("--duplicates and --contaminated list the whole job's, and take no other choice.")
        (_list_matches_as_json if as_json else _list_matches)(dataset, duplicates, contaminated)
        return None
    split = split or dataset.shards[0].split
    shards = [it for it in dataset.shards if it.split == split and shard in (None, it.number)]
    if not shards:
        last_numbers = {it.split: it.number for it in dataset.shards}
        have = listed(f"{name} 0 to {last}" for name, last in last_numbers.items())
        raise ConfigError(f"{folder} has no such shard or split. Its shards: {have}.")
    if token is not None and row is not None:
        raise ConfigError("Give --token or --row, not both.")
    if token is not None:
        found, at = _locate(shards, [it.tokens for it in shards], token, "token")
        tracer = Tracer(dataset, found, tokenizer)
        return print_json(tracer.token_as_json(at), None) if as_json else tracer.show_token(at)
    if row is not None:
        found, at = _locate(shards, [it.files[0].rows for it in shards], row, "row")
        tracer = Tracer(dataset, found, tokenizer)
        return print_json(tracer.row_as_json(at), None) if as_json else tracer.show_row(at)
    if as_json:
        return print_json(summary_as_json(dataset) | {"lengths": lengths_of(shards)})
    summarise(dataset)
    if lengths := lengths_of(shards):
        print_lengths(lengths)
    return None


def _list_matches(dataset: FinishedDataset, duplicates: bool, contaminated: bool) -> None:
    manifest = dataset.manifest
    if duplicates:
        print_status(f"{counted(sum(file.rows for file in manifest.duplicates), 'duplicate')}.")
        for match in dataset.matches("duplicates"):
            print_result(f"{match.place} equals {match.matched}")
    if contaminated:
        print_status(f"{counted(sum(file.rows for file in manifest.contaminated), 'contaminated document')}.")
        for match in dataset.matches("contaminated"):
            shared = quoted(match.words or "", 1000)
            print_result(f"{match.place} shares {shared} with {match.matched}, column {quoted(match.column or '')}")


def _list_matches_as_json(dataset: FinishedDataset, duplicates: bool, contaminated: bool) -> None:
    """A line for each, since there may be billions."""
    if duplicates:
        for match in dataset.matches("duplicates"):
            kept = place_as_json(match.matched)
            print_json({"kind": "duplicate", **place_as_json(match.place), "matched": kept}, None)
    if contaminated:
        for match in dataset.matches("contaminated"):
            item = place_as_json(match.matched) | {"column": match.column, "words": match.words}
            print_json({"kind": "contaminated", **place_as_json(match.place), "matched": item}, None)


def _locate(shards: Sequence[Shard], sizes: Sequence[int], wanted: int, noun: str) -> tuple[Shard, int]:
    left = wanted
    for shard, size in zip(shards, sizes, strict=True):
        if left < size:
            return shard, left
        left -= size
    raise ConfigError(f"There is no {noun} {wanted:,}: there are {sum(sizes):,}, counted from 0.")
