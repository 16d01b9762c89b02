"""`tokenbeam show`: a dataset's summary, or the text and source of a place in it."""

from collections.abc import Sequence

import numpy as np

from transforms import storage
from transforms.dataset import MANIFEST, FinishedDataset, Shard
from transforms.errors import ConfigError, DataError, listed, quoted
from transforms.job import load_as_used
from transforms.tokenization import Tokenizer, load_tokenizer

from ..display.masks import print_masked
from ..display.summary import summarise
from ..display.terminal import counted, print_result, print_status, print_text
from ..runners.submission import Submission
from .unfinished import describe_unfinished

_HISTOGRAM_SHARDS = 100
_CONTEXT_TOKENS = 200
_BAR_WIDTH = 40


def show(
    path: str,
    split: str | None,
    shard: int | None,
    token: int | None,
    row: int | None,
    tokenizer: str | None,
    duplicates: bool,
    contaminated: bool,
) -> None:
    folder = storage.absolute(path)
    if not storage.stat(f"{folder}/{MANIFEST}") and (progress := describe_unfinished(folder)):
        raise DataError(f"{folder} has no {MANIFEST}: its job is unfinished.", details=progress)
    dataset = FinishedDataset(folder)
    dataset.require_sound(split)
    if Submission.recorded_in(folder):
        print_status("A job that is to replace this dataset is unfinished.", describe_unfinished(folder))
    if duplicates or contaminated:
        if (split, shard, token, row) != (None,) * 4:
            raise ConfigError("--duplicates and --contaminated list the whole job's, and take no other choice.")
        _list_matches(dataset, duplicates, contaminated)
        return
    split = split or dataset.shards[0].split
    shards = [it for it in dataset.shards if it.split == split and shard in (None, it.number)]
    if not shards:
        last_numbers = {it.split: it.number for it in dataset.shards}
        have = listed(f"{name} 0 to {last}" for name, last in last_numbers.items())
        raise ConfigError(f"{folder} has no such shard or split. Its shards: {have}.")
    if token is not None and row is not None:
        raise ConfigError("Give --token or --row, not both.")
    if token is None and row is None:
        summarise(dataset)
        _show_histogram(shards)
    elif token is not None:
        found, at = _locate(shards, [it.tokens for it in shards], token, "token")
        _Tracer(dataset, found, tokenizer).show_token(at)
    else:
        found, at = _locate(shards, [it.files[0].rows for it in shards], row or 0, "row")
        _Tracer(dataset, found, tokenizer).show_row(at)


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


def _locate(shards: Sequence[Shard], sizes: Sequence[int], wanted: int, noun: str) -> tuple[Shard, int]:
    left = wanted
    for shard, size in zip(shards, sizes, strict=True):
        if left < size:
            return shard, left
        left -= size
    raise ConfigError(f"There is no {noun} {wanted:,}: there are {sum(sizes):,}, counted from 0.")


def _show_histogram(shards: Sequence[Shard]) -> None:
    sampled = shards[:: len(shards) // _HISTOGRAM_SHARDS + 1]
    lengths = np.concatenate([shard.index()["tokens"].to_numpy() for shard in sampled])
    if not lengths.any():
        return
    scope = f"{shards[0].split}" + (f", {len(sampled)} of its shards" if len(sampled) < len(shards) else "")
    print_result(
        f"Tokens in a document ({scope}): "
        f"median {np.median(lengths):,.0f}, mean {lengths.mean():,.1f}, most {lengths.max():,}"
    )
    counts = np.bincount(np.frexp(lengths)[1])
    for bits in range(int(np.flatnonzero(counts)[0]), len(counts)):
        bar = "#" * int(np.ceil(_BAR_WIDTH * counts[bits] / counts.max()))
        print_result(f"  {2**bits // 2:>11,} to {2**bits - 1:<11,} {counts[bits]:>12,} {bar}".rstrip())


def _decoder(dataset: FinishedDataset, override: str | None) -> Tokenizer | None:
    used = dataset.manifest.tokenizer
    location = override or (used.location if used else None)
    if not location:
        return None
    try:
        if used:
            tokenizer = load_as_used(location, used.pattern, used.sha256, (used.bos_token, used.eos_token))
        else:
            tokenizer = load_tokenizer(location)
    except ConfigError as error:
        if override:
            raise
        print_status(f"Showing ids, not text. {error.reason} Name it with --tokenizer.")
        return None
    if used and tokenizer.sha256 != used.sha256:
        print_status(f"The files of {tokenizer.name} are not those that the job used, so the text may be wrong.")
    return tokenizer


class _Tracer:
    def __init__(self, dataset: FinishedDataset, shard: Shard, tokenizer: str | None) -> None:
        self._shard, self._index = shard, shard.index()
        self._places = shard.info.packing.places(self._index)
        self._ids = shard.ids() if shard.tokens else np.zeros(0, np.int64)
        self._mask = shard.mask() if dataset.manifest.mask else None
        self._tokenizer = _decoder(dataset, tokenizer)

    def show_row(self, row: int) -> None:
        for document, start, end in self._shard.info.packing.stretches_in_row(self._index, row):
            self._introduce(document)
            if end > start and self._mask is not None:
                print_masked(self._decode, self._ids[start:end].tolist(), self._mask[start:end].tolist())
            elif end > start:
                print_text(self._decode(self._ids[start:end].tolist()))

    def show_token(self, token: int) -> None:
        document, within = self._places.locate(token)
        self._introduce(document)
        print_result(f"  token {token:,} has the id {self._ids[token]}, and is the document's token {within:,}")
        context = slice(max(within - _CONTEXT_TOKENS, 0), within + 1 + _CONTEXT_TOKENS)
        ids, at = self._places.take(self._ids, document)[context].tolist(), within - context.start
        if self._mask is not None:
            print_masked(self._decode, ids, self._places.take(self._mask, document)[context].tolist(), at)
        else:
            print_text(f"{self._decode(ids[:at])}>>>{self._decode([ids[at]])}<<<{self._decode(ids[at + 1 :])}")

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids) if self._tokenizer else "".join(f"{it} " for it in ids)

    def _introduce(self, document: int) -> None:
        stretches = self._places.of(document)
        length = sum(end - start for _, start, end in stretches)
        shard = f"{self._shard.split} shard {self._shard.number}"
        cut = f", cut into {len(stretches):,} rows" if len(stretches) > 1 else ""
        print_result(f"{shard}, document {document:,}: {length:,} tokens from token {stretches[0].start:,}{cut}")
        print_result(f"  source: {self._shard.origin(self._index, document)}")
