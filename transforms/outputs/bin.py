"""The ids alone."""

from collections.abc import Sequence

from .ids_format import IdsFormat
from .shard_format import TrainerArguments, TrainerPaths, WrittenShard


class Bin(IdsFormat):
    prefix = "tokens"
    extensions = (".bin",)
    trainer = "nanoGPT"

    def trainer_arguments(self, shards: Sequence[WrittenShard], paths: TrainerPaths) -> list[TrainerArguments]:
        """Tells nanoGPT how wide the ids are. The files do not say, and its loader takes them for 16 bits."""
        if (id_type := shards[0].info.id_type).itemsize == 2:
            return []
        code = [f"data = np.memmap(path, dtype=np.{id_type.name}, mode='r')"]
        return [TrainerArguments("nanoGPT, in get_batch", [], [], code=code)]


FORMAT = Bin()
