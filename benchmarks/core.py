"""MB of text for each CPU second, in batches of 8 MB. Each peer gets its quickest input type, made beforehand."""

import contextlib
import hashlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from transforms.tokenization import load_tokenizer
from transforms.tokenization.file_choice import find_files

from .measuring import parts_of, texts_of

sys.path.insert(0, str(Path(__file__).parents[1] / ".tools/tokenizers-1"))

import awkward
import fastokens
import gigatoken
import nanotoken
import quicktok
import sentencepiece
import snaptokens
import splintr
import tokenizers
import toktok

BATCH_BYTES = 8_000_000
PEERS_MEASURED_AGAIN = 3  # the others run only once
# Two peers take no file. Their own vocabularies are found by the number of ids.
BUNDLED = {128_256: "llama3", 151_669: "qwen3", 200_019: "o200k_harmony"}
TINY = pa.array(["A first call may import a library."], pa.large_string())


class Contender(NamedTuple):
    name: str
    load: Callable[[], Callable[[Any], Any]]
    prepare: Callable[[pa.Array], Any]
    flat_ids: Callable[[Any], Any]


def contenders(source: str) -> Iterator[Contender]:
    """tokenbeam, and each peer that loads the file. A source OURS=THEIRS gives the peers another."""
    ours, _, theirs = source.partition("=")
    paths = find_files(theirs or ours).paths
    path = paths.get("model") or paths["json"]
    vocab_size = load_tokenizer(ours).vocab_size
    yield Contender("tokenbeam", lambda: load_tokenizer(ours).encode_batch, lambda it: it, lambda it: it.values)

    def load_gigatoken() -> Any:
        loaded = gigatoken.Tokenizer.from_sentencepiece(path) if "model" in paths else gigatoken.Tokenizer(path)
        return lambda texts: loaded.encode_batch(texts, parallel=False)

    def load_sentencepiece() -> Any:
        (model,) = [path] if "model" in paths else Path(path).parent.glob("*.model")
        return sentencepiece.SentencePieceProcessor(model_file=str(model), num_threads=1).encode

    def load_fastokens() -> Any:
        loaded = fastokens.Tokenizer.from_file(path)
        return lambda texts: loaded.encode_batch_flat(texts, split_special_tokens=True)

    def load_nanotoken() -> Any:
        loaded = nanotoken.Tokenizer(path)
        return lambda texts: loaded.encode_batch(texts, add_special_tokens=False, parallel=False)

    def load_tokenizers() -> Any:
        loaded = tokenizers.Tokenizer.from_file(path).compile()
        return lambda texts: loaded.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)

    def load_snaptokens() -> Any:
        return snaptokens.Tokenizer.from_file(path).encode_batch_flat

    def load_splintr() -> Any:
        return splintr.from_json(path).encode_batch_flat

    def load_quicktok() -> Any:
        loaded = quicktok.get_encoding(BUNDLED[vocab_size])
        return lambda texts: loaded.encode_batch(texts, threads=1)

    def load_toktok() -> Any:
        loaded = toktok._toktok.Tokenizer(BUNDLED[vocab_size], "")  # its public functions only count
        return lambda texts: loaded.encode_batch_to_numpy(texts, threads=1)

    def first_as_ids(result: Any) -> np.ndarray:
        return np.frombuffer(result[0], np.uint32)

    def joined(rows: Any) -> np.ndarray:
        return np.concatenate([np.asarray(getattr(row, "ids", row), np.uint32) for row in rows])

    as_list = pa.Array.to_pylist
    for peer in (
        Contender("gigatoken", load_gigatoken, awkward.from_arrow, lambda it: awkward.flatten(it).to_numpy()),
        Contender("sentencepiece", load_sentencepiece, as_list, joined),
        Contender("fastokens", load_fastokens, as_list, first_as_ids),
        Contender("snaptokens", load_snaptokens, as_list, first_as_ids),
        Contender("splintr", load_splintr, as_list, first_as_ids),
        Contender("quicktok", load_quicktok, as_list, first_as_ids),
        Contender("toktok", load_toktok, as_list, first_as_ids),
        Contender("nanotoken", load_nanotoken, as_list, lambda it: it.ids),
        Contender(f"tokenizers {tokenizers.__version__}", load_tokenizers, as_list, joined),
    ):
        with contextlib.suppress(Exception):  # each refuses in its own way
            peer.load()(peer.prepare(TINY))
            yield peer


def batches_of(corpus: str, limit: int) -> Iterator[pa.Array]:
    batch, size = [], 0
    for text in texts_of(*parts_of(corpus)):
        batch.append(text)
        size += len(text.encode())
        if size >= min(BATCH_BYTES, limit):
            yield pa.array(batch, pa.large_string())
            batch, size, limit = [], 0, limit - size
            if limit <= 0:
                return
    if batch:
        yield pa.array(batch, pa.large_string())


def measure(contender: Contender, batches: list[pa.Array], digest: Any) -> float:
    encode, seconds = contender.load(), 0.0
    encode(contender.prepare(TINY))
    for batch in batches:
        prepared = contender.prepare(batch)
        started = time.process_time()
        result = encode(prepared)
        seconds += time.process_time() - started
        if digest:
            digest.update(np.ascontiguousarray(contender.flat_ids(result), np.uint32))
    return sum(batch.buffers()[2].size for batch in batches) / 1e6 / seconds


def run(corpora: list[str], sources: list[str], megabytes: int, rounds: int) -> None:
    for corpus in corpora:
        batches = list(batches_of(corpus, megabytes * 10**6))
        for source in sources:
            ours, *peers = every = list(contenders(source))
            digests = {it.name: hashlib.sha256() for it in every}
            speeds = {it.name: [measure(it, batches, digests[it.name])] for it in every}
            fastest = sorted(peers, key=lambda peer: speeds[peer.name])[-PEERS_MEASURED_AGAIN:]
            for it in [ours, *fastest] * (rounds - 1):  # in turn, so that a noisy neighbour slows all alike
                speeds[it.name].append(measure(it, batches, None))
            our_speed, *others = map(statistics.median, speeds.values())
            print(
                f"{source} on {Path(corpus).name}: tokenbeam {our_speed:.0f} MB/s, "
                f"{our_speed / max(others):.2f} times the fastest peer"
            )
            for peer, speed in zip(peers, others, strict=True):
                ids = "same" if digests[peer.name].digest() == digests[ours.name].digest() else "OTHER"
                print(
                    f"  {peer.name} {speed:.1f} MB/s ({our_speed / speed:.2f}), {ids} ids",
                    flush=True,
                )
