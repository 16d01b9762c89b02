"""The file from which `datasets.load_dataset(folder)` learns which files are the data, and which split each is in."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

#: The formats that each of the library's loaders reads. One folder has one loader, so the first that applies is taken.
_FORMATS_BY_LOADER = (("parquet", "trl", "megatron_bridge"), ("jsonl",), ("webdataset",))
LOADABLE = [name for names in _FORMATS_BY_LOADER for name in names]


def offered(format_names: Iterable[str]) -> list[str]:
    """Chooses the formats that the card offers, each as a config of its name. The first is the default."""
    given = set(format_names)
    return next((found for names in _FORMATS_BY_LOADER if (found := [name for name in names if name in given])), [])


def by_their_names(patterns: Mapping[str, str]) -> dict[str, str]:
    """Renames the splits that `datasets` refuses: those that have a hyphen in their names, or are called `all`."""
    renamed = {}
    for split, pattern in patterns.items():
        name = re.sub(r"\W", "_", split)
        while name.lower() == "all" or name in renamed or (name != split and name in patterns):
            name += "_"
        renamed[name] = pattern
    return renamed


def digest_of(file_hashes: Iterable[str]) -> str:
    return hashlib.sha256("".join(file_hashes).encode()).hexdigest()


def card(patterns: Mapping[str, Mapping[str, str]], digest: str) -> bytes:
    """Gives the card for these patterns, which are by format and then by split.

    The library keys its cache by the card and by the folder's last name. So without a digest of the shards in the
    card, it would give the rows of an earlier dataset, or of another folder's.
    """
    lines = ["configs:"]
    for number, (name, by_split) in enumerate(patterns.items()):
        lines += [f"- config_name: {name}", f"  default: {json.dumps(number == 0)}"]
        lines += [f"  description: Written by tokenbeam, with the digest {digest}", "  data_files:"]
        for split, pattern in by_their_names(by_split).items():
            lines += [f"  - split: {json.dumps(split, ensure_ascii=False)}"]
            lines += [f"    path: {json.dumps(pattern, ensure_ascii=False)}"]
    return "".join(f"{line}\n" for line in lines).encode()
