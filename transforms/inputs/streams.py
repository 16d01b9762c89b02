"""Opens the inputs of one task, as streams of plain bytes that tell damage from their end."""

import codecs
import contextlib
import functools
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, cast

from ..data.problems import Problem
from ..errors import Advice, DataError, changed_input
from ..storage import FileInfo, Span, has_versioned_downloads, traits, zips
from ..storage.read_ahead import ReadAhead, RemoteFile
from .compression import Compression, decompressing
from .work_units import FileRange

START_BYTES = 1 << 16
_STEP_BYTES = 1 << 16

# Undecodable input becomes half a surrogate pair, which is not UTF-8, and so spoils only its own record.
codecs.register_error("tokenbeam-spoil", lambda error: ("\udcff", error.end))


class Damaged(Exception):
    """The error for a file that cannot be read beyond this point."""

    def __init__(self, cause: str, advice: Advice | None = None) -> None:
        super().__init__(cause)
        self.problem = Problem("damaged file", f"the file is damaged or unreadable: {cause}", advice)


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def looks_like_utf16(start: bytes) -> bool:
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or (start[0:4:2] == b"\0\0") != (start[1:4:2] == b"\0\0")


def is_damage(error: Exception) -> bool:
    """Tells bad data, for which codecs raise OSError too, from a failing disk or network, which sets an errno."""
    return not isinstance(error, ConnectionError | MemoryError | DataError) and not getattr(error, "errno", None)


class InputStream:
    """A file's plain bytes. It hands out all that precedes any damage, and raises Damaged on the read after that."""

    def __init__(self, raw: BinaryIO, size: int, compression: Compression | None, encoding: str = "utf-8") -> None:
        self._raw, self._size = raw, size
        self._compression, self._decompressed = compression, 0
        self._stream = decompressing(raw, compression)
        self._damage = "the file is empty" if compression and not size else None
        self._decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)("tokenbeam-spoil")
        self._pending = b""
        self._reported = 0
        self._is_plain = not compression and not self._decoder

    def progress(self) -> int:
        """Gives the bytes of the stored file that were passed since the last call."""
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
        """Skips bytes, and tells whether there were that many."""
        if self._is_plain:
            target = self._raw.tell() + size
            self._raw.seek(min(target, self._size))
            return target <= self._size
        while size and (block := self.read(min(size, 1 << 20))):
            size -= len(block)
        return not size

    @contextlib.contextmanager
    def saved(self) -> Iterator[tuple[BinaryIO, int]]:
        """Copies the rest to a temporary file, and gives that with its size."""
        with tempfile.TemporaryFile() as copy:
            copy.writelines(iter(lambda: self.read(1 << 20), b""))
            yield copy, copy.tell()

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
        """Gives the next bytes, or None if the stream is damaged."""
        try:
            return self._stream.read1(size)
        except Exception as error:  # each codec has errors of its own
            if not is_damage(error):
                raise
            self._damage = f"it cannot be decompressed: {error}"
            return None

    def _salvage(self) -> bytes:
        """Starts again and creeps up to the damage, since ISA-L and zlib-ng drop what a failing call has decoded."""
        self._raw.seek(0)
        self._stream, left = decompressing(self._raw, self._compression), self._decompressed
        while left and (step := self._decompress(min(left, _STEP_BYTES))):
            left -= len(step)
        salvaged = bytearray()
        while not left and len(salvaged) < _STEP_BYTES and (step := self._decompress(1)):
            salvaged += step
        return bytes(salvaged)


class InputFiles(contextlib.AbstractContextManager["InputFiles"]):
    """The inputs of one task. In a bucket they share one plan of downloads, which starts as each one's `first_span`."""

    def __init__(self, parts: Sequence[FileRange], first_span: Callable[[FileRange], Span]) -> None:
        self._stat_zip = functools.cache(zips.stat_stored)
        remote = list(filter(self.is_downloaded, parts))
        self._read_ahead = ReadAhead(map(first_span, remote), {part.path: part.version for part in remote})
        self._ends = {part.path: part.end for part in parts}
        self._encodings: dict[str, bool] = {}
        self._latest_start = "", b""

    def __exit__(self, *_: object) -> None:
        self._read_ahead.close()

    def zip_of(self, part: FileRange) -> FileInfo | None:
        """Gives the zip that the file is a member of, if any. A member is best read from its start to its end."""
        return zips.holding(part.path, self._stat_zip)

    def is_downloaded(self, part: FileRange) -> bool:
        return not traits(part.path).has_cheap_reads and not self.zip_of(part)

    def open(self, part: FileRange) -> BinaryIO:
        if archive := self.zip_of(part):
            if archive.version != part.version:
                raise changed_input(archive.path)
            return zips.open_member(archive, part.path)
        if self.is_downloaded(part):
            return cast(BinaryIO, RemoteFile(part.path, part.size, self._read_ahead))
        return open(os.open(part.path, os.O_RDONLY), "rb")  # it has no name, which a decompressor would go by

    def require_unchanged(self, parts: Iterable[FileRange]) -> None:
        """Checks after reading that each file is still as it was listed, and so has not changed in between."""
        for part in parts:
            listed = self.zip_of(part) or FileInfo(part.path, part.size, part.version)
            if not has_versioned_downloads(part.path) and zips.stat_stored(listed.path) != listed:
                raise changed_input(listed.path)

    def start_of(self, part: FileRange) -> bytes:
        """Gives the first bytes of the file, which each of its ranges looks at."""
        if self._latest_start[0] != part.path:
            with self.open(part) as stream:
                self._latest_start = part.path, stream.read(START_BYTES)
        return self._latest_start[1]

    def is_gzip_encoded(self, part: FileRange, position: int = 0) -> bool:
        """Tells the content encoding. S3 says it only with a download, so name a position that will be read anyway."""
        if not part.size or not self.is_downloaded(part):
            return False
        if part.path not in self._encodings:
            _, download = self._read_ahead.download_at(Span(part.path, position, position + 1), part.size)
            self._encodings[part.path] = download.is_gzip_encoded
        return self._encodings[part.path]

    def take_extent(self, part: FileRange) -> range:
        """Gives the bytes from this range to the end of the task's last range of the file, and none the next time."""
        return range(part.start, self._ends.pop(part.path, 0))

    def expect_side_by_side(self, groups: Iterable[Sequence[Span]]) -> None:
        """Plans groups of spans. The spans of one group are read a little of each at a time."""
        self._read_ahead.expect_next(list(groups))
