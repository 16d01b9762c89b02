"""Tells whether a file is compressed, and opens it if it is. Its first bytes decide, since names are often wrong."""

import bz2
import io
import lzma
import re
from typing import Any, BinaryIO, Literal

from xopen import xopen

from ..beam_internals import raise_on_damaged_later_stream, skip_padding_between_xz_streams

#: With "detect", the library tells the format from the stream.
Compression = Literal["gz", "bz2", "xz", "zst", "detect"]

_BY_ENDING: dict[str, Compression] = {"gz": "gz", "tgz": "gz", "bz2": "bz2", "xz": "xz", "zst": "zst", "zstd": "zst"}
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1a]{12,}")  # longer than any format's signature
_TAR = re.compile(rb".{257}ustar", re.DOTALL)
_FIRST_BLOCK = 512
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")


def _name_without_number(path: str) -> str:
    """Gives the name in lower case, without the number that Beam adds in `a.jsonl-00000-of-00002`."""
    return _SHARD_NUMBER.sub("", path.rpartition("/")[2].lower())


def named_compression(path: str) -> Compression | None:
    _, dot, ending = _name_without_number(path).rpartition(".")
    return _BY_ENDING.get(ending) if dot else None


def without_compression(path: str) -> str:
    """Gives the path that the file would have if it were not compressed."""
    stem, dot, ending = path.rpartition(".")
    if not dot or ending.lower() not in _BY_ENDING:
        return path
    return f"{stem}.tar" if ending.lower() == "tgz" else stem


def extension_of(path: str) -> str:
    """Gives the extension in lower case and without the compression's own: `.jsonl` for `A.JSONL.gz`."""
    _, dot, extension = without_compression(_name_without_number(path)).rpartition(".")
    return dot + extension if dot else ""


def compression_of(path: str, start: bytes) -> Compression | None:
    """Tells the compression from the start of the file."""
    head = start[:_FIRST_BLOCK]
    # Text, or the name of a tar's first member, may begin with the three letters by which bzip2 is known.
    looks_plain = _TEXT.fullmatch(head) or _TAR.match(head)
    if looks_plain and head.startswith(b"BZh") and b"1AY&SY" not in head:
        return None
    with xopen(raw := io.BytesIO(head), "rb", threads=0) as opened:
        if opened is not raw:
            return "detect"
    # What is neither plain nor known may have a damaged start, and the name's decompressor will say so.
    return None if looks_plain else named_compression(path)


def decompressing(raw: BinaryIO, compression: Compression | None) -> Any:
    """Opens the decompressed stream. `raw` must have no name, or the library would go by that."""
    if not compression:
        return raw
    stream = xopen(raw, "rb", format=None if compression == "detect" else compression, threads=0)
    if isinstance(stream, bz2.BZ2File | lzma.LZMAFile):
        raise_on_damaged_later_stream(stream)
    if isinstance(stream, lzma.LZMAFile):
        skip_padding_between_xz_streams(stream)
    return stream
