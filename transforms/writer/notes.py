"""A note is a record in staging. It is not synced, so it has a checksum, and a damaged one counts as missing."""

import json
from typing import Any

from zlib_ng.zlib_ng import crc32

from .. import storage
from ..data.documents import to_document


def _with_checksum(text: bytes) -> bytes:
    return b'["%08x",%b]' % (crc32(text), text)


def encode_note(record: Any) -> bytes:
    return _with_checksum(json.dumps(record, default=to_document).encode())


def read_note(path: str) -> Any:
    """Gives the record as parsed JSON, or None."""
    try:
        stored = storage.read_bytes(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    text = stored.partition(b",")[2][:-1]
    return json.loads(text) if stored == _with_checksum(text) else None
