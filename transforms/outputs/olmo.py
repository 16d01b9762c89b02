"""OLMo-core's token arrays. Despite their name, they have no NumPy header."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from .. import storage
from ..data.packing import Packing
from ..data.tokens import TokenColumns
from .gzipping import gzipped
from .ids_format import IdsFormat, holds
from .row_lengths import RowLengths
from .shard_format import ShardInfo, TrainerArguments, WrittenShard


def _fits_a_byte(tokens: TokenColumns) -> bool:
    return tokens.tokenizer is not None and tokens.tokenizer.vocab_size <= 256


def _spans(rows: RowLengths) -> Iterator[bytes]:
    for lengths, ends in rows.lengths_and_ends():
        yield "".join(map("{},{}\n".format, (ends - lengths).tolist(), ends.tolist())).encode()


class Olmo(IdsFormat):
    prefix = "olmo"
    extensions = (".npy", ".csv.gz")

    def stored_type(self, shard: ShardInfo) -> np.dtype:
        """OLMo-core takes the narrowest type for the vocabulary unless it is told another."""
        return np.dtype(np.uint8) if _fits_a_byte(shard.tokens) else shard.id_type

    def row_bytes(
        self, documents: pa.Table, token_counts: np.ndarray, tokens: TokenColumns, packing: Packing
    ) -> np.ndarray:
        return token_counts * (1 if _fits_a_byte(tokens) else tokens.staged_id_bytes)

    def side_files(self, shard: ShardInfo, rows: RowLengths) -> dict[str, Iterable[bytes]]:
        return {".csv.gz": map(gzipped, _spans(rows))}

    def faults(self, stem: str, shard: ShardInfo, row_lengths: np.ndarray) -> Iterator[tuple[str, str]]:
        """Another version of zlib may compress the same lines differently."""
        with RowLengths.collecting() as lengths, storage.open_read(f"{stem}.csv.gz") as stream:
            lengths.add(row_lengths)
            try:
                if not holds(gzip.GzipFile(fileobj=stream), _spans(lengths)):
                    yield ".csv.gz", f"does not describe {stem.rpartition('/')[2]}.npy"
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                yield ".csv.gz", f"cannot be decompressed ({error})"

    def warnings(self, largest: ShardInfo) -> list[str]:
        if largest.tokens.tokenizer and largest.tokens.tokenizer.eos is None:
            return ["OLMo-core finds the documents of a local file by their EOS, and these have none."]
        return []

    def trainer_arguments(self, shards: Sequence[WrittenShard], file_path: str) -> TrainerArguments | None:
        first = next((shard for shard in shards if shard.split == "train"), None)
        if first is None or first.info is None:
            return None
        pattern = f"{first.stem.rpartition('/')[0]}/{self.prefix}-*.npy"
        settings = {
            "paths": json.dumps([pattern], ensure_ascii=False),
            "expand_glob": "true",
            "mix": "null",
            "dtype": self.stored_type(first.info).name,
        }
        return TrainerArguments("OLMo-core", [f"--dataset.{name}={it}" for name, it in settings.items()], [])


FORMAT = Olmo()
