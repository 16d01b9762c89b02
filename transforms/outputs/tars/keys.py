"""The keys of one shard's samples, none of them twice."""

import itertools
import re
import sqlite3

#: What is added to a repeated key, and a key that we make, are no longer than these.
SUFFIX_BYTES, MADE_KEY_BYTES = 12, 24

_MAX_KEY_CHARACTERS = 1000
# Readers cut a base name at its first dot and skip __such__ folders. Unpacking must stay inside the current folder.
_USABLE = re.compile(r"(?!__[^/]*__/)((?!\.\.?/)[^/\x00-\x1f]+/)*[^./\x00-\x1f]+")


def is_usable(key: str) -> bool:
    return len(key) <= _MAX_KEY_CHARACTERS and bool(_USABLE.fullmatch(key))


class ShardKeys:
    def __init__(self, shard: int) -> None:
        self._shard, self._rows, self._repeats = shard, itertools.count(), itertools.count(1)
        # A database without a name lies in memory as far as 16 MB, and past that in a temporary file.
        self._taken = sqlite3.connect("").cursor()
        self._taken.execute("PRAGMA cache_size = -16000")
        self._taken.execute("CREATE TABLE taken (key BLOB PRIMARY KEY) WITHOUT ROWID")

    def next_key(self, own: bytes | None) -> bytes:
        row = next(self._rows)
        key = wanted = own or b"%05d-%09d" % (self._shard, row)
        while not self._taken.execute("INSERT OR IGNORE INTO taken VALUES (?)", (key,)).rowcount:
            key = b"%b~%d" % (wanted, next(self._repeats))
        return key

    def close(self) -> None:
        self._taken.connection.close()
