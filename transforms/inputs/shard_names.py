"""Files that say in their names how many they are, as `train-00002-of-00004.parquet` does."""

import collections
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import ConfigError, listed
from .compression import without_compression

# The Hub once added a hash, which differs from shard to shard.
_NUMBERED = re.compile(r"(.*?)(?<!\d)(\d{1,9})([-_]of[-_])(\d{1,9})(?!\d)(-[0-9a-f]{16,})?(.*)", re.DOTALL)
_YEAR = re.compile(r"19\d\d|20[0-3]\d")


class _Series(NamedTuple):
    before: str  # with the folder
    after: str
    total: int


def _numbered(paths: Iterable[str]) -> dict[_Series, dict[int, list[str]]]:
    """Gives the paths of each series, by their number."""
    every: dict[_Series, dict[int, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    of_shards = set()
    for path in dict.fromkeys(paths):
        folder, slash, name = without_compression(path).rpartition("/")
        if "of" in name and (parts := _NUMBERED.fullmatch(name)) and int(parts[2]) <= int(parts[4]):
            series = _Series(folder + slash + parts[1], parts[6], int(parts[4]))
            every[series][int(parts[2])].append(path)
            if _is_shard_number(parts[2], parts[4]):
                of_shards.add(series)
    return {series: shards for series, shards in every.items() if series in of_shards}


def _is_shard_number(number: str, total: str) -> bool:
    """Accepts 00002-of-00004, 02-of-100 and 2-of-12, and not 10-of-2020. One such name shows a whole series."""
    is_padded_or_first = number.startswith("0") or number == "1"
    return len(number) == len(total) or len(total) <= 2 or (is_padded_or_first and not _YEAR.fullmatch(total))


def _renumbered(path: str, number: int) -> str:
    folder, slash, name = path.rpartition("/")
    parts = _NUMBERED.fullmatch(name)
    assert parts
    return f"{folder}{slash}{parts[1]}{number:0{len(parts[2])}}{parts[3]}{parts[4]}{'-*' if parts[5] else ''}{parts[6]}"


def partial_runs(paths: Iterable[str]) -> list[str]:
    """Gives a sentence for each series of shards of which the paths are only a part."""
    sentences = []
    for series, shards in sorted(_numbered(paths).items()):
        if len(shards) < series.total:
            first, last = shards[min(shards)][0], shards[max(shards)][0].rpartition("/")[2]
            which = f"are read, from {first} to {last}" if len(shards) > 1 else f"is read, {first}"
            sentences.append(f"Only {len(shards):,} of {series.total:,} shards {which}.")
    return sentences


def refuse_broken_series(found: Iterable[str], present: Iterable[str]) -> None:
    """Raises ConfigError if a shard between two found ones is not present, or if shards of two writes are found."""
    every = _numbered(found)
    has_gaps = any(max(shards) - min(shards) >= len(shards) for shards in every.values())
    existing = _numbered(present) if has_gaps else every
    examples: dict[tuple[str, str], str] = {}
    for series, shards in sorted(every.items()):
        lowest, highest = min(shards), max(shards)
        example = shards[lowest][0]
        earlier = examples.setdefault((series.before, series.after), example)
        twins = [earlier, example] if earlier != example else max(shards.values(), key=len)
        if len(twins) > 1:
            raise ConfigError(
                f"{twins[0]} and {twins[1]} seem to be shards of the same data, written twice. Remove the stale "
                "ones, or name the files to read."
            )
        there = existing.get(series, shards)
        numbers = sorted(number for number in there if lowest <= number <= highest)
        if gaps := [before + 1 for before, after in itertools.pairwise(numbers) if after > before + 1]:
            count = numbers[-1] - numbers[0] + 1 - len(numbers)
            missing = listed([_renumbered(example, gaps[0])]) + (f" and {count - 1:,} more" if count > 1 else "")
            raise ConfigError(
                f"Of {series.total:,} shards, some in the middle are missing: {missing}. Fetch what is missing. To "
                "read the others alone, name each, as a shell does with a glob that is not in quotes."
            )
