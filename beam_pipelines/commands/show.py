"""`tokenbeam show`: a dataset's summary, or the text and source of a place in it."""

import functools
from collections.abc import Sequence
from typing import Any

from transforms import storage
from transforms.dataset import MANIFEST, Excerpts, FinishedDataset, Shard
from transforms.errors import ConfigError, DataError, listed, quoted

from ..display.lengths import lengths_of, print_lengths
from ..display.summary import summarise, summary_as_json
from ..display.terminal import (
    counted,
    floored,
    place_as_json,
    print_json,
    print_result,
    print_side_by_side,
    print_status,
    print_text,
)
from ..display.tokenizer import decoded, decoder_for, print_masked
from ..runners.submission import Submission
from .filtered import show_filtered
from .unfinished import describe_unfinished, unfinished_as_json

_CONTEXT_TOKENS = 200


def show(
    path: str,
    split: str | None,
    shard: int | None,
    token: int | None,
    row: int | None,
    tokenizer: str | None,
    duplicates: bool,
    side_by_side: bool,
    contaminated: bool,
    filtered: str | None,
    examples: int,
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
    if side_by_side and not duplicates:
        raise ConfigError("--side-by-side needs --duplicates.")
    if duplicates or contaminated or filtered is not None:
        if (split, shard, token, row) != (None,) * 4:
            raise ConfigError(
                "--duplicates, --contaminated and --filtered are of the whole job, and take no other choice."
            )
        if duplicates:
            _list_duplicates(dataset, side_by_side, as_json)
        if contaminated:
            _list_contaminated(dataset, as_json)
        if filtered is not None:
            show_filtered(dataset, filtered, examples, as_json)
        return
    shards = dataset.splits.get(split or dataset.shards[0].split, [])
    if not (shards := [found for found in shards if shard in (None, found.number)]):
        have = listed(f"{name} 0 to {own[-1].number}" for name, own in dataset.splits.items())
        raise ConfigError(f"{folder} has no such shard or split. Its shards: {have}.")
    if token is not None and row is not None:
        raise ConfigError("Give --token or --row, not both.")
    if token is not None:
        found, at = _locate(shards, [found.tokens for found in shards], token, "token")
        _Tracer(found, tokenizer, as_json).show_token(at)
    elif row is not None:
        found, at = _locate(shards, [found.files[0].rows for found in shards], row, "row")
        _Tracer(found, tokenizer, as_json).show_row(at)
    elif as_json:
        print_json(summary_as_json(dataset) | {"lengths": lengths_of(shards)})
    else:
        summarise(dataset)
        if lengths := lengths_of(shards):
            print_lengths(lengths)


def _list_duplicates(dataset: FinishedDataset, side_by_side: bool, as_json: bool) -> None:
    """Prints a line for each, also as JSON, since there may be billions."""
    first = next(dataset.matches("duplicates"), None)
    are_near = bool(first and first.similarity)
    if side_by_side and first and not are_near:
        raise ConfigError(f"--side-by-side is for near-duplicates, and {dataset.folder} lists only exact ones.")
    if not as_json:
        hint = " To see how some differ, add --side-by-side." if are_near and not side_by_side else ""
        print_status(f"{counted(dataset.manifest.records_in('duplicates'), 'duplicate')}.{hint}")
    for match in dataset.matches("duplicates"):
        if side_by_side and not match.excerpts:
            continue
        if as_json:
            own, kept = place_as_json(match.place), place_as_json(match.matched)
            kept |= {"similarity": match.similarity} if are_near else {}
            if match.excerpts:
                own["excerpt"], kept["excerpt"] = match.excerpts
            print_json({"kind": "duplicate", **own, "matched": kept}, None)
            continue
        relation = f"has a similarity of {floored(match.similarity)} to" if match.similarity else "equals"
        print_result(f"{match.place} {relation} {match.matched}")
        if side_by_side and match.excerpts:
            print_side_by_side(dict(zip(("Dropped", "Kept"), match.excerpts, strict=True)))


def _list_contaminated(dataset: FinishedDataset, as_json: bool) -> None:
    if not as_json:
        print_status(f"{counted(dataset.manifest.records_in('contaminated'), 'contaminated document')}.")
    for place, item, column, words, *_ in dataset.matches("contaminated"):
        if as_json:
            matched = place_as_json(item) | {"column": column, "words": words}
            print_json({"kind": "contaminated", **place_as_json(place), "matched": matched}, None)
        else:
            print_result(f"{place} shares {quoted(words or '', 1000)} with {item}, column {quoted(column or '')}")


def _locate(shards: Sequence[Shard], sizes: Sequence[int], wanted: int, noun: str) -> tuple[Shard, int]:
    left = wanted
    for shard, size in zip(shards, sizes, strict=True):
        if left < size:
            return shard, left
        left -= size
    raise ConfigError(f"There is no {noun} {wanted:,}: there are {sum(sizes):,}, counted from 0.")


class _Tracer:
    """The text and the source of a shard's tokens and rows."""

    def __init__(self, shard: Shard, tokenizer: str | None, as_json: bool) -> None:
        self._shard, self._index, self._as_json = shard, shard.index(), as_json
        self._places = shard.info.packing.places(self._index)
        self._ids = Excerpts(shard, self._index, "ids")
        self._mask = Excerpts(shard, self._index, "mask") if shard.info.tokens.mask else None
        self._decoder = decoder_for(shard.info.tokens.tokenizer, tokenizer)
        self._decode = functools.partial(decoded, self._decoder)

    def show_row(self, row: int) -> None:
        parts = self._shard.info.packing.stretches_in_row(self._index, row)
        first, documents = parts[0].start, []
        row_ids, row_mask = self._read([range(first, parts[-1].end)]) if self._shard.tokens else ([], None)
        for document, start, end in parts:
            ids, mask = row_ids[start - first : end - first], row_mask and row_mask[start - first : end - first]
            if self._as_json:
                documents.append(self._document_as_json(document, ids, mask))
                continue
            self._introduce(document)
            if mask:
                print_masked(self._decode, ids, mask)
            elif ids:
                print_text(self._decode(ids))
        if self._as_json:
            self._print_json({"row": row, "documents": documents})

    def show_token(self, token: int) -> None:
        document, within = self._places.locate(token)
        if self._as_json:
            ids, mask = self._read(self._places.of(document))
            whole = self._document_as_json(document, ids, mask)
            self._print_json({"token": token, "id": ids[within], "token_in_document": within, "document": whole})
            return
        context = slice(max(within - _CONTEXT_TOKENS, 0), within + 1 + _CONTEXT_TOKENS)
        (ids, mask), at = self._read(self._places.of(document, context)), within - context.start
        self._introduce(document)
        print_result(f"  token {token:,} has the id {ids[at]}, and is the document's token {within:,}")
        if mask:
            print_masked(self._decode, ids, mask, at)
        else:
            print_text(f"{self._decode(ids[:at])}>>>{self._decode([ids[at]])}<<<{self._decode(ids[at + 1 :])}")

    def _read(self, stretches: list[range]) -> tuple[list[int], list[int] | None]:
        mask = self._mask.joined([stretches])[0].tolist() if self._mask else None
        return self._ids.joined([stretches])[0].tolist(), mask

    def _print_json(self, found: dict[str, Any]) -> None:
        print_json({"split": self._shard.split, "shard": self._shard.number} | found, None)

    def _document_as_json(self, document: int, ids: list[int], mask: list[int] | None) -> dict[str, Any]:
        source = place_as_json(self._shard.origin(self._index, document))
        text = self._decode(ids) if self._decoder else None
        return {"number": document, "source": source, "text": text, "ids": ids, "loss_mask": mask}

    def _introduce(self, document: int) -> None:
        stretches = self._places.of(document)
        length, shard = sum(map(len, stretches)), f"{self._shard.split} shard {self._shard.number}"
        cut = f", cut into {len(stretches):,} rows" if len(stretches) > 1 else ""
        print_result(f"{shard}, document {document:,}: {length:,} tokens from token {stretches[0].start:,}{cut}")
        print_result(f"  source: {self._shard.origin(self._index, document)}")
