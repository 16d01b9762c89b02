"""The names by which a dataset's folder is known, to those who write one and to those who must not read one."""

import json
from typing import Any

from .. import storage
from ..errors import ConfigError

MANIFEST = "manifest.json"
STAGING = "_tokenbeam_staging"
#: Each file in it lists the names that a job is about to write.
PLANS = f"{STAGING}/plans"
#: It holds the folder's own path, so it is made from the manifest when needed, and is not listed there.
TRAINER_ARGUMENTS = "_index/megatron-arguments.json"
#: Trainers are told to keep their own indexes below it.
TRAINER_CACHE = ".trainer-cache"
#: It tells `datasets` which files are the data. Unlike a README.md, the name is not one that users want for themselves.
DATASET_CARD = ".huggingface.yaml"
WRITTEN_BY = "tokenbeam"


def read_json(path: str) -> Any:
    """Parses a file. Gives None if it is missing or is no JSON."""
    try:
        return json.loads(storage.read_bytes(path))
    except ConfigError:
        raise
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
