"""A data set's card on the Hub: the front matter of its README.md, which names the files of each config and split."""

import bisect
import collections
import functools
import glob
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from .. import storage
from ..errors import ConfigError, listed, quoted
from ..storage import FileInfo
from .side_files import beside_a_card

NOT_IN_CONFIG = "not in the config"

_CARD, _ATTRIBUTES = "README.md", ".gitattributes"
_MAX_CARD_BYTES = 16 << 20
_SHOWN_CONFIGS = 30
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_ABOUT_CONFIGS = re.compile(r"^(configs|dataset_info) *:", re.MULTILINE)
_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^\]]+\])")
_AS_REGEX = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
#: The Hub's conversion to Parquet has no card, and a folder for each config.
_CONVERTED = re.compile(r"([^/]+)/[^/]+/\d{4}\.parquet")


class CardSplit(NamedTuple):
    name: str
    patterns: tuple[str, ...]  # of whole paths


class _Config(NamedTuple):
    name: str
    is_default: bool
    #: From the repository's top, by split. The key is None if the card names no split.
    patterns: Mapping[str | None, Sequence[str]]


def split_in_card(splits: Sequence[CardSplit], path: str) -> str | None:
    """Gives the split that a card puts an input file in, or None if no card does."""
    return next((name for name, patterns in splits if _compiled(patterns).fullmatch(path)), None)


def read_repositories(
    folder: str, below: Sequence[FileInfo], files: Sequence[FileInfo]
) -> tuple[dict[str, str], tuple[CardSplit, ...]]:
    """Reads the cards of the folder and of the clones in it. Gives why some `files` are no data, and the splits."""
    by_path = {file.path: file for file in below}
    clones = {path.removesuffix(f"/{_ATTRIBUTES}") for path in by_path if path.endswith(f"/{_ATTRIBUTES}")}
    in_order = sorted(files)
    reasons: dict[str, str] = {}
    splits: list[CardSplit] = []
    for root in sorted(clones | {folder}):
        own = in_order[bisect.bisect(in_order, (f"{root}/",)) : bisect.bisect(in_order, (f"{root}0",))]
        card = by_path.get(f"{root}/{_CARD}")
        front_matter = _front_matter(card) if card and own else None
        if card and (front_matter is not None or root in clones):
            reasons |= beside_a_card(root, own)
        names = [file.path[len(root) + 1 :] for file in own]
        if not (configs := _configs(root, front_matter or "") or _converted_configs(root, names)):
            continue
        config = _chosen(root, configs, names)
        wanted = _names_in(root, config, names)
        reasons |= {f"{root}/{name}": f"{NOT_IN_CONFIG} {quoted(config.name)}" for name in names if name not in wanted}
        splits += [
            CardSplit(split, tuple(f"{glob.escape(root)}/{pattern}" for pattern in patterns))
            for split, patterns in config.patterns.items()
            if split
        ]
    return reasons, tuple(splits)


def _front_matter(card: FileInfo) -> str | None:
    if not 0 < card.size <= _MAX_CARD_BYTES:
        return None
    found = _FRONT_MATTER.match(storage.read_bytes(card.path).decode("utf-8-sig", "replace"))
    return found[1] if found else None


def _configs(root: str, front_matter: str) -> list[_Config]:
    if not _ABOUT_CONFIGS.search(front_matter):
        return []
    try:
        card = yaml.load(front_matter, yaml.BaseLoader)  # all is text, even the config of Norwegian, "no"
        configs = [_config(entry) for entry in card.get("configs") or () if not isinstance(entry, str)]
        described = card.get("dataset_info")
        names = (
            [entry["config_name"] for entry in described] if isinstance(described, list) and len(described) > 1 else []
        )
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError, RecursionError, re.error):
        raise ConfigError(
            f"The configs in {root}/{_CARD} cannot be read, so they do not tell which files are the data. "
            "Name the files to read, with a glob."
        ) from None
    if names and not configs:
        raise ConfigError(
            f"{root} has the configs {listed(names)}, and its card does not say which files each has. "
            "Name the folder or the files of one."
        )
    return configs


def _config(entry: Mapping[str, Any]) -> _Config:
    name, given = entry["config_name"], entry.get("data_files") or "**"
    patterns = collections.defaultdict(list)
    for item in given if isinstance(given, list) else [given]:
        split, paths = (None, item) if isinstance(item, str) else (str(item["split"]), item["path"])
        for path in [paths] if isinstance(paths, str) else paths:
            pattern = posixpath.normpath(f"./{entry.get('data_dir', '')}/{path}")
            patterns[split].append(re.sub(r"\*\*(?=[^/])", "**/*", pattern))
            _compiled((patterns[split][-1],))
    return _Config(str(name), name == "default" or entry.get("default", "").lower() in ("true", "yes"), patterns)


def _converted_configs(root: str, names: Sequence[str]) -> list[_Config]:
    if not storage.is_on_hub(root) or root.count("/") > 4 or not all(map(_CONVERTED.fullmatch, names)):
        return []
    folders = dict.fromkeys(name.partition("/")[0] for name in names)
    return [_Config(folder, folder == "default", {None: [f"{glob.escape(folder)}/**"]}) for folder in folders]


def _chosen(root: str, configs: Sequence[_Config], names: Sequence[str]) -> _Config:
    defaults = [config for config in configs if config.is_default or len(configs) == 1]
    if len(defaults) == 1 and _found_patterns(defaults[0].patterns, names):
        return defaults[0]
    if len(defaults) == 1:
        cause = f"{root} has none of the files that its card gives to the config {quoted(defaults[0].name)}"
    else:
        cause = f"{root} has {len(configs):,} configs, which may overlap, and its card names no one default"
    found = {config.name: patterns for config in configs if (patterns := _found_patterns(config.patterns, names))}
    raise ConfigError(f"{cause}. {_choices(root, found) if found else 'Name the files to read, with a glob.'}")


def _names_in(root: str, config: _Config, names: Sequence[str]) -> Mapping[str, str | None]:
    """Gives the names of the config's files, each with its split."""
    split_of: dict[str, str | None] = {}
    faults = []
    for split, patterns in config.patterns.items():
        if not (own := [name for pattern in patterns for name in _matching(pattern, names)]):
            faults.append(f"has the split {quoted(str(split))}, whose files are missing")
        if shared := next((name for name in own if name in split_of), None):
            faults.append(f"puts {shared} in both {quoted(str(split_of[shared]))} and {quoted(str(split))}")
        split_of |= dict.fromkeys(own, split)
    if faults:
        found = {str(split): _found_patterns({split: own}, names) for split, own in config.patterns.items()}
        choices = _choices(root, {split: patterns for split, patterns in found.items() if patterns})
        raise ConfigError(f"The card of {root} {faults[0]}. {choices}")
    return split_of


def _found_patterns(by_split: Mapping[str | None, Sequence[str]], names: Sequence[str]) -> list[str]:
    every = dict.fromkeys(pattern for patterns in by_split.values() for pattern in patterns)
    return [pattern for pattern in every if any(_matching(pattern, names))]


def _choices(root: str, patterns_by_name: Mapping[str, Sequence[str]]) -> str:
    choices = []
    for name, patterns in list(patterns_by_name.items())[:_SHOWN_CONFIGS]:
        path = f"{root}/{patterns[0]}" if len(patterns) == 1 else f"{root}/{{{','.join(patterns)}}}"
        choices.append(f"{shlex.quote(path)} for {name}")
    more = f"; and {len(patterns_by_name) - len(choices):,} more in {_CARD}" * (len(patterns_by_name) > len(choices))
    return f"Give the path of one as the input: {'; '.join(choices)}{more}."


def _matching(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """Finds the pattern's matches among names that are in order."""
    prefix, compiled = _WILDCARD.split(pattern)[0], _compiled((pattern,))
    for number in range(bisect.bisect_left(names, prefix), len(names)):
        if not names[number].startswith(prefix):
            return
        if compiled.fullmatch(names[number]):
            yield names[number]


@functools.lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    def as_regex(place: int, part: str) -> str:
        if not place % 2:
            return re.escape(part)
        return _AS_REGEX.get(part) or re.sub(r"^\[!", "[^", "[" + re.sub(r"([\[\\^])", r"\\\1", part[1:]))

    each = ("".join(as_regex(*part) for part in enumerate(_WILDCARD.split(pattern))) for pattern in patterns)
    return re.compile(rf"(?:{'|'.join(each)})(?:(?<=(?i:\.zip))/.*)?", re.DOTALL)  # a zip stands for its members
