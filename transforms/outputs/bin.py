"""The ids alone."""

from .ids_format import IdsFormat, cuts_its_own_rows
from .shard_format import ShardInfo, leaves_room


class Bin(IdsFormat):
    prefix = "tokens"
    extensions = (".bin",)

    def warnings(self, largest: ShardInfo) -> list[str]:
        found = []
        if largest.id_type.itemsize != 2:
            found.append(
                "nanoGPT reads 16-bit ids, and would misread these without an error. Give its loader np.uint32."
            )
        if leaves_room(largest.packing):
            found.append(cuts_its_own_rows("nanoGPT"))
        return found


FORMAT = Bin()
