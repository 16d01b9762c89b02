"""Reads list columns of a Parquet file, some rows at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage


def row_groups(path: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    """Each has those of the columns that the file has. Our row groups are small enough to hold."""
    with storage.open_read(path) as stream:
        file = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
        if present := [name for name in columns if name in file.schema_arrow.names]:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, present, use_threads=False)


def items(lists: pa.ChunkedArray) -> np.ndarray:
    """End to end. Raises ValueError if one is null."""
    flat = lists.combine_chunks().flatten()
    if flat.null_count:
        raise ValueError("a list has a null in it")
    return flat.to_numpy()
