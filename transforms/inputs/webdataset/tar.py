"""A strict walk over a tar stream. An archive either ends with its end marker or is reported as damaged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...errors import Advice, Option
from ..streams import Damaged, InputStream
from ._tar import scan_tar

BLOCK = 512
FILE, HARD_LINK, SYMBOLIC_LINK, SPARSE = "0", "1", "2", "S"
#: Folders, devices, pipes, volume labels and global headers.
WITHOUT_CONTENT = frozenset("3456DVg")

# TarStatus of tar_header.h.
_MEMBER, _NEEDS_MORE, _ZERO_BLOCK = range(3)
_FAULTS = {3: "fails its checksum", 4: "has a field that cannot be read", 5: "claims more than 1 MB of metadata"}
_CHUNK_BYTES, _CHUNK_AFTER_SKIP = 1 << 20, 1 << 13
_END_MARKER = 2 * BLOCK
# Writers fill records of 20 blocks, or add nothing. Other sizes are chosen by hand, and between two archives they
# could not be told from a lost page.
_RECORD = 20 * BLOCK
_USUAL_RECORDS = (BLOCK, _RECORD)
_ALL_RECORDS = tuple(blocks * BLOCK for blocks in (10, 20, 126, *(2**n for n in range(12))))
# tar -A copies the second archive with its padding, and then ends the whole again.
_ZEROS_AFTER_APPENDING = 2 * (_END_MARKER + _RECORD)


class Member(NamedTuple):
    name: bytes
    type: str
    link: bytes
    start: int  # of its data, in the chunk that holds its header
    size: int


class TarWalker:
    def __init__(self, stream: InputStream, require_end_marker: bool = True, may_be_joined: bool = False) -> None:
        self._stream, self._require_end_marker, self._may_be_joined = stream, require_end_marker, may_be_joined
        self._chunk = b""
        self._chunk_offset = 0
        self._read_past_chunk = 0
        self.joins = 0

    def members(self) -> Iterator[tuple[bytes, str, bytes, int, int] | None]:
        """Gives each member in the layout of `Member`, and None after each archive: several may have been joined."""
        at = archive_start = zeros = 0
        while True:
            members, status, after, fault_at = scan_tar(self._chunk, at)
            if zeros and (members or status in _FAULTS):
                self._check_zeros(archive_start, self._chunk_offset + at, zeros, _USUAL_RECORDS)
                if members and not self._may_be_joined:
                    raise Damaged(
                        f"at offset {self._chunk_offset + at - zeros} it has zeros between two members, as a lost page "
                        "leaves them",
                        Advice.of("If archives were joined there, use {}", Option("joined_archives", True)),
                    )
                archive_start, zeros = self._chunk_offset + at, 0
                yield None
                self.joins += bool(members)
            at = after
            yield from members
            if status == _ZERO_BLOCK:
                at, zeros = at + BLOCK, zeros + BLOCK
                if zeros > max(_ALL_RECORDS) + _END_MARKER:  # what may be gigabytes of zeros need not be read
                    self._check_zeros(archive_start, self._chunk_offset + at, zeros, _ALL_RECORDS)
            elif status in _FAULTS:
                raise self._bad_header(self._chunk_offset + at + fault_at, _FAULTS[status])
            elif not self._next_chunk(at):
                self._check_end(zeros)
                # Splicing leaves any padding up to the usual. But zeros that passed for a join must be borne out.
                is_appended = zeros < _ZEROS_AFTER_APPENDING and (self._chunk_offset - archive_start) % _RECORD == 0
                if zeros >= _END_MARKER + (BLOCK if archive_start else _RECORD) and not is_appended:
                    self._check_zeros(archive_start, self._chunk_offset, zeros, _ALL_RECORDS)
                yield None
                return
            else:
                at = 0

    def _check_zeros(self, archive_start: int, end: int, zeros: int, record_sizes: Sequence[int]) -> None:
        """Refuses zeros that no writer leaves. One ends an archive with two zero blocks, and fills the last record.

        With records of 10,240 bytes, members that end at 9,728 are followed by zeros up to 20,480. Zeros that end
        anywhere else stand where members were.
        """
        padding, archive_bytes = zeros - _END_MARKER, end - archive_start
        if not any(0 <= padding < size and archive_bytes % size == 0 for size in record_sizes):
            raise Damaged(
                f"from offset {end - zeros} it has been overwritten with zeros, or was never filled in",
                Advice("If it was downloaded, download it again. If it is whole, pack it anew with plain tar"),
            )

    def content(self, start: int, size: int) -> bytes:
        """Reads the data of the member that was given last. What is not asked for is skipped, unread where possible."""
        data = self._chunk[start : start + size]
        if len(data) < size:
            self._read_past_chunk = size - len(data)
            data += self._stream.read(size - len(data))
            if len(data) < size:
                raise self._cut_in_member()
        return data

    def _next_chunk(self, at: int) -> bool:
        beyond = max(at - len(self._chunk), 0)
        if not self._stream.skip(beyond - self._read_past_chunk):
            raise self._cut_in_member()
        more = self._stream.read(_CHUNK_AFTER_SKIP if beyond > 1 << 16 else _CHUNK_BYTES)
        self._chunk, self._chunk_offset, self._read_past_chunk = self._chunk[at:] + more, self._chunk_offset + at, 0
        return bool(more)

    def _cut_in_member(self) -> Damaged:
        return Damaged(f"it is cut inside a member, after offset {self._chunk_offset}")

    def _bad_header(self, offset: int, fault: str) -> Damaged:
        if offset:
            return Damaged(f"the header at offset {offset} {fault}")
        return Damaged(f"the header at offset 0 {fault}. It may be no tar archive: it starts with {self._chunk[:16]!r}")

    def _check_end(self, zeros: int) -> None:
        if not self._chunk_offset:
            raise self._bad_header(0, "is incomplete") if self._chunk else Damaged("the file is empty")
        if self._chunk.strip(b"\0"):
            raise Damaged(f"it is cut inside the header at offset {self._chunk_offset}")
        if not zeros and self._require_end_marker:
            raise Damaged(
                f"it stops at offset {self._chunk_offset} without an end marker",
                Advice.of("If it was written that way, use {}", Option("require_end_marker", False)),
            )
