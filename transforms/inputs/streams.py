"""Opening an input as a stream of plain bytes that tells damage from its end."""

import codecs
import io
from typing import Any, BinaryIO

from ..data.problems import Problem
from ..errors import Advice, DataError
from .compression import Compression, decompressing

_STEP_BYTES = 1 << 16

# Undecodable input becomes half a surrogate pair, which is not UTF-8, and so spoils only its own record.
codecs.register_error("tokenbeam-spoil", lambda error: ("\udcff", error.end))


class Damaged(Exception):
    """A file cannot be read beyond this point."""

    def __init__(self, cause: str, advice: Advice | None = None) -> None:
        super().__init__(cause)
        self.problem = Problem("damaged file", f"the file is damaged or unreadable: {cause}", advice)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def looks_like_utf16(start: bytes) -> bool:
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or (start[0:4:2] == b"\0\0") != (start[1:4:2] == b"\0\0")


def is_damage(error: Exception) -> bool:
    """Codecs report bad data as OSError too. A failing disk or network sets an errno, and the runner may retry."""
    return not isinstance(error, ConnectionError | MemoryError | DataError) and not getattr(error, "errno", None)


def _decompressing(raw: BinaryIO, compression: Compression | None) -> Any:
    return decompressing(raw, compression) if compression else raw


class InputStream:
    """Hands out all that precedes any damage, and raises Damaged only on the read after that."""

    def __init__(self, raw: BinaryIO, size: int, compression: Compression | None, encoding: str = "utf-8") -> None:
        self._raw, self._size = raw, size
        self._compression, self._decompressed = compression, 0
        self._stream = _decompressing(raw, compression)
        self._damage = "the file is empty" if compression and not size else None
        self._decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)("tokenbeam-spoil")
        self._pending = b""
        self._reported = 0
        self._is_plain = not compression and not self._decoder

    def progress(self) -> int:
        """Bytes of the stored file that were passed since the last call."""
        before, self._reported = self._reported, self._raw.tell()
        return self._reported - before

    def read_into(self, target: memoryview) -> int:
        """Fills the target, unless the data ends first."""
        if self._is_plain:
            return self._stream.readinto(target)
        filled = 0
        while filled < len(target) and (step := self._pending or self._next_step()):
            used = min(len(step), len(target) - filled)
            target[filled : filled + used], self._pending = step[:used], step[used:]
            filled += used
        if not filled and self._damage:
            raise Damaged(self._damage)
        return filled

    def read(self, size: int) -> bytes:
        if self._is_plain:
            return self._stream.read(size)
        collected = io.BytesIO()
        while collected.tell() < size and (step := self._pending or self._next_step()):
            self._pending = step[collected.write(step[: size - collected.tell()]) :]
        if size and not collected.tell() and self._damage:
            raise Damaged(self._damage)
        return collected.getvalue()

    def peek(self, size: int) -> bytes:
        start = self.read(size)
        if self._is_plain:
            self._raw.seek(-len(start), io.SEEK_CUR)
        else:
            self._pending = start + self._pending
        return start

    def skip(self, size: int) -> bool:
        """False if the data ends first."""
        if self._is_plain:
            target = self._raw.tell() + size
            self._raw.seek(min(target, self._size))
            return target <= self._size
        while size and (block := self.read(min(size, 1 << 20))):
            size -= len(block)
        return not size

    def _next_step(self) -> bytes:
        while not self._damage:
            step = self._decompress(_STEP_BYTES)
            if step is None:
                step = self._salvage()
            if not self._decompressed and step.startswith(codecs.BOM_UTF8):
                self._decoder = None  # the file says itself what it is
            self._decompressed += len(step)
            try:
                text = self._decoder.decode(step, not step).encode(errors="surrogatepass") if self._decoder else step
            except UnicodeError as error:  # such as UTF-16 without a BOM
                self._damage = f"it cannot be decoded: {error}"
            else:
                if text or not step:
                    return text
        return b""

    def _decompress(self, size: int) -> bytes | None:
        """None if the stream is damaged."""
        try:
            return self._stream.read1(size)
        except Exception as error:  # each codec has errors of its own
            if not is_damage(error):
                raise
            self._damage = f"it cannot be decompressed: {error}"
            return None

    def _salvage(self) -> bytes:
        """A decompressor that fails drops what it decoded in that call. Start again, and creep up to the damage."""
        self._raw.seek(0)
        self._stream, left = _decompressing(self._raw, self._compression), self._decompressed
        while left and (step := self._decompress(min(left, _STEP_BYTES))):
            left -= len(step)
        salvaged = bytearray()
        while not left and len(salvaged) < _STEP_BYTES and (step := self._decompress(1)):
            salvaged += step
        return bytes(salvaged)
