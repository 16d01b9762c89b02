"""Lists of numbers as the .npy files that NumPy would save, and back, a column at a time."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.measure import edges_of, list_lengths

HEADER_BYTES = 128

_START = b"\x93NUMPY\x01\x00" + (HEADER_BYTES - 10).to_bytes(2, "little") + b"{'descr': '"
_INTEGERS = re.compile(re.escape(_START) + rb"(\|[iu]1|<[iu][248])'")


def _headers(item_type: np.dtype, lengths: np.ndarray) -> pa.Array:
    distinct, places = np.unique(lengths, return_inverse=True)
    texts = (f"{item_type.str}', 'fortran_order': False, 'shape': ({length},), }}" for length in distinct.tolist())
    headers = [(_START + text.encode()).ljust(HEADER_BYTES - 1) + b"\n" for text in texts]
    return pa.array(headers, pa.large_binary()).take(places)


def to_npy(lists: pa.Array) -> pa.Array:
    """Gives each list as a file, or null where the list is null or has a null in it."""
    items, lengths = lists.flatten(), list_lengths(lists)
    is_whole = lists.is_valid().to_numpy(zero_copy_only=False).copy()
    if items.null_count:
        is_whole[np.repeat(np.arange(len(lists)), lengths)[items.is_null().to_numpy(zero_copy_only=False)]] = False
        items = items.fill_null(pa.scalar(0).cast(items.type))
    values = items.to_numpy(zero_copy_only=False)
    offsets = edges_of(lengths) * values.itemsize
    buffers = [np.packbits(is_whole, bitorder="little"), offsets, values]
    bodies = pa.Array.from_buffers(pa.large_binary(), len(lists), list(map(pa.py_buffer, buffers)))
    return pc.binary_join_element_wise(_headers(values.dtype, lengths), bodies, pa.scalar(b"", pa.large_binary()))


def from_npy(members: pa.Array) -> pa.ListArray:
    """Reverses `to_npy`. Raises ValueError unless all files are such arrays, of one integer type."""
    present = members.drop_null().cast(pa.large_binary())
    if not len(present):
        return pa.nulls(len(members), pa.list_(pa.uint16()))
    sizes = pc.binary_length(present).to_numpy() - HEADER_BYTES
    starts = pc.binary_slice(present, 0, HEADER_BYTES)
    found = _INTEGERS.match(starts[0].as_py())
    item_type = np.dtype(found[1].decode() if found else "u1")
    if (sizes % item_type.itemsize).any() or not starts.equals(_headers(item_type, sizes // item_type.itemsize)):
        raise ValueError("a member is not an .npy file of ids as tokenbeam writes them")
    bodies = pc.binary_replace_slice(present, 0, HEADER_BYTES, b"")
    values = np.frombuffer(bodies.buffers()[2], item_type, int(sizes.sum()) // item_type.itemsize)
    lengths = np.zeros(len(members) + 1, np.int64)
    lengths[1:][members.is_valid().to_numpy(zero_copy_only=False)] = sizes // item_type.itemsize
    offsets = pa.array(np.cumsum(lengths), pa.int32())
    return pa.ListArray.from_arrays(offsets, values, mask=members.is_null() if members.null_count else None)
