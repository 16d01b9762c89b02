"""Tokens for each byte: of the input files as they are stored, and of decoded text."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from transforms.dataset import Manifest
from transforms.tokenization import Tokenizer

from .samples import decoded
from .sampling import Document
from .sources import Source, stored_bytes_of


class Density(NamedTuple):
    """A figure that cannot be known is None."""

    name: str
    stored_bytes: int | None
    per_stored_byte: float | None
    per_stored_byte_unmixed: float | None
    per_text_byte: float | None
    sampled_documents: int


class Densities(NamedTuple):
    overall: Density
    by_source: list[Density]
    is_mixed: bool


def densities_of(
    manifest: Manifest, sources: Sequence[Source], documents: Sequence[Document], decoder: Tokenizer | None
) -> Densities:
    per_text_byte = _per_text_byte(manifest, documents, decoder) if decoder else {}
    sampled = collections.Counter(it.source.name for it in documents if it.source.name in per_text_byte)
    by_source = [
        Density(
            it.name,
            it.stored_bytes,
            _ratio(it.counts.tokens, it.stored_bytes),
            _ratio(it.unmixed_tokens, it.stored_bytes),
            per_text_byte.get(it.name),
            sampled[it.name],
        )
        for it in sources
    ]
    # Small sources have more than their share of the sample, so each counts by its tokens in the dataset.
    weights = {it.name: it.counts.tokens for it in sources if it.name in per_text_byte}
    text_bytes = sum(tokens / per_text_byte[name] for name, tokens in weights.items())
    unmixed = [it.unmixed_tokens for it in sources if it.unmixed_tokens is not None]
    stored_bytes = stored_bytes_of(manifest.inputs)
    overall = Density(
        "All sources",
        stored_bytes,
        _ratio(manifest.counts.tokens, stored_bytes),
        _ratio(sum(unmixed), stored_bytes) if len(unmixed) == len(sources) else None,
        _ratio(sum(weights.values()), text_bytes),
        sampled.total(),
    )
    return Densities(overall, by_source, is_mixed=any(it.epochs != 1 for it in manifest.sources))


def _per_text_byte(manifest: Manifest, documents: Sequence[Document], decoder: Tokenizer) -> dict[str, float]:
    """By source. BOS and EOS stand for no text, so neither they nor their spelling count."""
    markers = {manifest.tokenizer.bos, manifest.tokenizer.eos} if manifest.tokenizer else set()
    tokens: collections.Counter[str] = collections.Counter()
    text_bytes: collections.Counter[str] = collections.Counter()
    for document in documents:
        for passage in document.passages:
            ids = [it for it in passage.ids if it not in markers]
            tokens[document.source.name] += len(ids)
            text_bytes[document.source.name] += len(decoded(ids, decoder).encode())
    return {name: tokens[name] / size for name, size in text_bytes.items() if size}


def _ratio(tokens: float | None, size: float | None) -> float | None:
    return tokens / size if tokens and size else None
