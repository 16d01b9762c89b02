"""The blocks of a POSIX tar of plain files, without times or owners. `tarfile` would take ten times as long."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

BLOCK = 512
END_MARKER = bytes(2 * BLOCK)

_NAME_BYTES = 100
_FILE, _PAX = b"0", b"x"
_MODE_AND_OWNERS = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_AFTER_TYPE = (bytes(100) + b"ustar\x0000").ljust(355, b"\0")
_CONSTANT_SUM = sum(_MODE_AND_OWNERS + _TIME + b" " * 8 + _AFTER_TYPE)
_SIZE, _TYPE = slice(124, 135), slice(156, 157)
_MOST_AROUND_A_PATH = len("1234567 path=\n")


def _block(name: bytes, size: int, type: bytes) -> bytes:
    digits = b"%011o\0" % size
    checksum = b"%06o\0 " % (_CONSTANT_SUM + sum(name) + sum(digits) + type[0])
    return b"".join((name.ljust(_NAME_BYTES, b"\0"), _MODE_AND_OWNERS, digits, _TIME, checksum, type, _AFTER_TYPE))


def header(name: bytes, size: int) -> bytes:
    """Gives a member's header. A name that is long or not ASCII goes in a PAX record."""
    if len(name) <= _NAME_BYTES and name.isascii():
        return _block(name, size, _FILE)
    record = b" path=%b\n" % name
    length = len(record) + len(str(len(record) + len(str(len(record)))))  # which counts its own digits
    extended = _block(b"PaxHeader", length, _PAX) + b"%d%b" % (length, record) + padding(length)
    return extended + _block(name.decode().encode("ascii", "replace")[:_NAME_BYTES], size, _FILE)


def padding(size: int) -> bytes:
    return END_MARKER[: -size % BLOCK]


def _padded(sizes: np.ndarray) -> np.ndarray:
    return sizes + -sizes % BLOCK


def member_bytes(name_bytes: np.ndarray, is_ascii: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Gives the most that members take with their headers."""
    is_extended = (name_bytes > _NAME_BYTES) | ~is_ascii
    return BLOCK + _padded(sizes) + is_extended * (BLOCK + _padded(name_bytes + _MOST_AROUND_A_PATH))


def walk(stream: IO[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Gives the name, size and end of each further member of our own tar, with the stream at its content."""
    at, file_bytes, long_name = stream.tell(), stream.seek(0, os.SEEK_END), b""
    stream.seek(at)
    while (block := stream.read(BLOCK)).strip(b"\0"):
        size = int(block[_SIZE], 8)
        at += BLOCK + size + -size % BLOCK
        if size < 0 or at > file_bytes:
            raise ValueError("it ends inside a member")
        if block[_TYPE] == _PAX:
            long_name = stream.read(size).partition(b"=")[2][:-1]
        else:
            yield long_name or block[:_NAME_BYTES].rstrip(b"\0"), size, at
            long_name = b""
        stream.seek(at)
    if at + len(END_MARKER) != file_bytes:
        raise ValueError(f"its members stop at offset {at:,}, and no end marker follows")
