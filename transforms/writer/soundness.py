"""Checks staged files against their checksums before a resume builds on them.

They are not synced, so a power cut can leave them short, or full of zeros. That cannot happen in a bucket, where they
are not read for this.
"""

from collections.abc import Iterable

from zlib_ng.zlib_ng import crc32

from .. import storage
from .frames import read_frames
from .receipts import Receipt
from .staged_files import StagedRows


def has_sound_frames(span: storage.Span) -> bool:
    if storage.is_url(span.path):
        return True
    try:
        read_frames(next(storage.read_spans([span])), span.size)
    except (FileNotFoundError, ValueError):
        return False
    return True


def _has_checksum(span: storage.Span, checksum: int) -> bool:
    if storage.is_url(span.path):
        return True
    try:
        content = next(storage.read_spans([span]))
    except FileNotFoundError:
        return False
    return (len(content), crc32(content)) == (span.size, checksum)


def are_sound(staging: str, tables: Iterable[StagedRows]) -> bool:
    """Whether the tables can be read, with any ids that were staged apart from them."""
    frames, ids = set(), []
    for rows in tables:
        offsets = rows.offsets()
        frames.add(storage.Span(f"{staging}/{rows.path}", offsets[0], offsets[-1]))
        ids += [rows.ids] if rows.ids and not rows.ids.is_in_input else []
    return all(map(has_sound_frames, frames)) and all(_has_checksum(span.place(staging), span.checksum) for span in ids)


def is_sound_batch(staging: str, receipt: Receipt) -> bool:
    lists = filter(None, [receipt.staged_rejects, receipt.staged_nulled, receipt.staged_contaminated])
    return are_sound(staging, filter(None, [*receipt.staged_rows, receipt.staged_hashes])) and all(
        _has_checksum(storage.Span(f"{staging}/{part.path}", part.start, part.start + part.bytes), part.checksum)
        for part in lists
    )
