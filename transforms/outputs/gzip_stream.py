"""Gzip whose bytes are the same at any time and on any machine."""

import pyarrow as pa

_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no name, no time, and an unknown system


def gzipped(content: bytes) -> bytes:
    """Arrow brings its own zlib, and the manifest has Arrow's version. Python's zlib is whichever the system has."""
    return _HEADER + pa.Codec("gzip", 6).compress(content, asbytes=True)[len(_HEADER) :]
