"""OLMo-core's token arrays, and its label masks of a bool for each id. Despite the .npy, none has a NumPy header."""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .ids_format import IdsFormat, RowLengths, holds
from .shard_format import (
    AddRows,
    CreateFile,
    Series,
    ShardInfo,
    TrainerArguments,
    TrainerPaths,
    WrittenShard,
    gzipped,
    items,
    leaves_room,
)

_MASK = ".mask"  # not .npy, or the pattern for the ids would match it


def _fits_a_byte(tokens: TokenColumns) -> bool:
    return tokens.tokenizer is not None and tokens.tokenizer.vocab_size <= 256


def _spans(rows: RowLengths) -> Iterator[bytes]:
    for lengths, ends in rows.lengths_and_ends():
        yield "".join(map("{},{}\n".format, (ends - lengths).tolist(), ends.tolist())).encode()


class Olmo(IdsFormat):
    prefix = "olmo"
    extensions = (".npy", ".csv.gz")
    holds_mask = True

    def extensions_of(self, tokens: TokenColumns) -> tuple[str, ...]:
        return (*self.extensions, _MASK) if tokens.mask else self.extensions

    def stored_type(self, shard: ShardInfo) -> np.dtype:
        """Gives the narrowest type for the vocabulary, which OLMo-core takes unless it is told another."""
        return np.dtype(np.uint8) if _fits_a_byte(shard.tokens) else shard.id_type

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        return token_counts * (1 if _fits_a_byte(tokens) else tokens.staged_id_bytes)

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        return {".csv.gz": map(gzipped, _spans(rows))}

    @contextlib.contextmanager
    def writing(self, create: CreateFile, shard: ShardInfo) -> Iterator[AddRows]:
        with super().writing(create, shard) as add_ids:
            if (mask := shard.tokens.mask) is None:
                yield add_ids
                return
            file = create(_MASK)

            def add(rows: pa.Table) -> None:
                add_ids(rows)
                file.write(items(rows[mask.column]).astype(np.bool_).data)

            yield add

    def place_of(self, stem: str, shard: ShardInfo, series: Series) -> tuple[str, int, np.dtype]:
        return (stem + _MASK, 0, np.dtype(np.int8)) if series == "mask" else super().place_of(stem, shard, series)

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        """Compares the spans decompressed, since another version of zlib may compress them differently."""
        with RowLengths.collecting() as lengths, storage.open_read(f"{stem}.csv.gz") as stream:
            lengths.add(row_lengths)
            try:
                if not holds(gzip.GzipFile(fileobj=stream), _spans(lengths)):
                    yield ".csv.gz", f"does not describe {stem.rpartition('/')[2]}.npy"
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                yield ".csv.gz", f"cannot be decompressed ({error})"
        if shard.tokens.mask:
            parts = [(len(part), part.view(np.uint8).max()) for part in self.parts(stem, shard, "mask")]
            if sum(size for size, _ in parts) != shard.token_count or any(highest > 1 for _, highest in parts):
                yield _MASK, f"does not have a 0 or 1 for each of {shard.token_count:,} tokens"

    def warnings(self, largest: ShardInfo) -> list[str]:
        if largest.packing.length and (largest.tokens.mask or leaves_room(largest.packing)):
            return [
                "OLMo-core is not told where the documents of a packed row end, so it may cut or join them. Write the "
                "dataset without packing: its NumpyPackedFSLDataset packs whole documents by itself."
            ]
        if not largest.tokens.mask and largest.tokens.tokenizer and largest.tokens.tokenizer.eos is None:
            return ["OLMo-core finds the documents of a local file by their EOS, and these have none."]
        return []

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        first = next((shard for shard in shards if shard.split == "train"), None)
        if first is None:
            return []
        pattern = f"{first.stem.rpartition('/')[0]}/{self.prefix}-*"
        settings = {
            "paths": json.dumps([f"{pattern}.npy"], ensure_ascii=False),
            "expand_glob": "true",
            "mix": "null",
            "dtype": self.stored_type(first.info).name,
        }
        trainer = "OLMo-core"
        if first.info.tokens.mask:
            settings["label_mask_paths"] = json.dumps([pattern + _MASK], ensure_ascii=False)
            # A chat may have an EOS after each turn. Only this dataset can be told to go by the .csv.gz instead.
            settings["use_array_if_local"] = "false"
            trainer += ", with a NumpyPackedFSLDatasetConfig"
        return [TrainerArguments(trainer, [f"--dataset.{name}={value}" for name, value in settings.items()], [])]


FORMAT = Olmo()
