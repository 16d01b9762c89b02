"""The shards of llm.c and modded-nanogpt."""

import struct

from .ids_format import IdsFormat, cuts_its_own_rows
from .shard_format import ShardInfo, leaves_room

_LARGEST_SEEKABLE_BYTES = 2**31  # its loader holds an offset in an int


class Llmc(IdsFormat):
    prefix = "llmc"
    extensions = (".bin",)
    header_bytes = 256 * 4
    max_tokens = 2**31 - 1

    def header(self, shard: ShardInfo) -> bytes:
        magic, version = (20240520, 1) if shard.id_type.itemsize == 2 else (20240801, 7)
        return struct.pack("<3i", magic, version, shard.token_count).ljust(self.header_bytes, b"\0")

    def warnings(self, largest: ShardInfo) -> list[str]:
        found = []
        if largest.id_type.itemsize != 2:
            found.append("The C loader of llm.c and modded-nanogpt read only 16-bit ids, and these have 32 bits.")
        if self.file_bytes(largest) > _LARGEST_SEEKABLE_BYTES:
            most = (_LARGEST_SEEKABLE_BYTES - self.header_bytes) // largest.id_type.itemsize
            found.append(f"llm.c cannot read a shard of more than {most:,} tokens. Use a smaller shard_tokens.")
        if leaves_room(largest.packing):
            found.append(cuts_its_own_rows("llm.c"))
        return found


FORMAT = Llmc()
