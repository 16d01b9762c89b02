"""The shards of llm.c and modded-nanogpt."""

import struct

from .ids_format import IdsFormat
from .shard_format import ShardInfo


class Llmc(IdsFormat):
    prefix = "llmc"
    extensions = (".bin",)
    trainer = "llm.c"
    header_bytes = 256 * 4
    max_bytes = 2**31  # its loader holds an offset in an int

    def header(self, shard: ShardInfo) -> bytes:
        magic, version = (20240520, 1) if shard.id_type.itemsize == 2 else (20240801, 7)
        return struct.pack("<3i", magic, version, shard.token_count).ljust(self.header_bytes, b"\0")

    def warnings(self, largest: ShardInfo) -> list[str]:
        too_wide = ["The C loader of llm.c and modded-nanogpt read only 16-bit ids, and these have 32 bits."]
        return (too_wide if largest.id_type.itemsize != 2 else []) + super().warnings(largest)


FORMAT = Llmc()
