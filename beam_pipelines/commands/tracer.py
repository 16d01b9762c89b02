"""The text and the source of a token or a row, for `tokenbeam show`."""

from typing import Any

import numpy as np

from transforms.dataset import FinishedDataset, Shard
from transforms.errors import Place

from ..display.masks import print_masked
from ..display.terminal import print_result, print_text
from .decoder import decoder_for

_CONTEXT_TOKENS = 200


def place_as_json(place: Place) -> dict[str, Any]:
    return {"file": place.path, "unit": place.unit, "position": place.position}


class Tracer:
    def __init__(self, dataset: FinishedDataset, shard: Shard, tokenizer: str | None) -> None:
        self._shard, self._index = shard, shard.index()
        self._places = shard.info.packing.places(self._index)
        self._ids = shard.ids() if shard.tokens else np.zeros(0, np.int64)
        self._mask = shard.mask() if dataset.manifest.mask else None
        self._tokenizer = decoder_for(dataset, tokenizer)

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

    def row_as_json(self, row: int) -> dict[str, Any]:
        documents = [
            self._as_json(document, self._ids[start:end], None if self._mask is None else self._mask[start:end])
            for document, start, end in self._shard.info.packing.stretches_in_row(self._index, row)
        ]
        return {"split": self._shard.split, "shard": self._shard.number, "row": row, "documents": documents}

    def token_as_json(self, token: int) -> dict[str, Any]:
        document, within = self._places.locate(token)
        mask = None if self._mask is None else self._places.take(self._mask, document)
        found = {"split": self._shard.split, "shard": self._shard.number, "token": token, "id": int(self._ids[token])}
        whole = self._as_json(document, self._places.take(self._ids, document), mask)
        return found | {"token_in_document": within, "document": whole}

    def _as_json(self, document: int, ids: np.ndarray, mask: np.ndarray | None) -> dict[str, Any]:
        return {
            "number": document,
            "source": place_as_json(self._shard.origin(self._index, document)),
            "text": self._tokenizer.decode(ids.tolist()) if self._tokenizer else None,
            "ids": ids.tolist(),
            "loss_mask": None if mask is None else mask.tolist(),
        }

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids) if self._tokenizer else "".join(f"{it} " for it in ids)

    def _introduce(self, document: int) -> None:
        stretches = self._places.of(document)
        length = sum(end - start for _, start, end in stretches)
        shard = f"{self._shard.split} shard {self._shard.number}"
        cut = f", cut into {len(stretches):,} rows" if len(stretches) > 1 else ""
        print_result(f"{shard}, document {document:,}: {length:,} tokens from token {stretches[0].start:,}{cut}")
        print_result(f"  source: {self._shard.origin(self._index, document)}")
