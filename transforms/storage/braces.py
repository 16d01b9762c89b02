"""Paths such as `shard-{000..127}.tar`, which stand for several names."""

import re
from collections.abc import Iterator

from braceexpand import braceexpand

from ..errors import ConfigError

MAX_NAMES = 5_000_000

_PART = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\}|[{,}]")
_MAX_DEPTH = 100
_MAX_DIGITS = 100


def _range_length(first: str, last: str, step: str | None) -> int:
    if max(len(first), len(last), len(step or "")) > _MAX_DIGITS:
        return MAX_NAMES + 1
    start, end = (ord(bound) if bound.isalpha() else int(bound) for bound in (first, last))
    return abs(end - start) // (int(step or 1) or 1) + 1


def refuse_too_many_names(path: str) -> None:
    """Counts the names without expanding them: `{a,b{1..3}}-{0..9}` has (1 + 3) x 10."""
    enclosing: list[tuple[int, int]] = []
    earlier_choices, this_choice = 0, 1
    for part in _PART.finditer(path):
        if part[1]:
            this_choice *= _range_length(*part.groups())
        elif part[0] == "{":
            enclosing.append((earlier_choices, this_choice))
            earlier_choices, this_choice = 0, 1
        elif part[0] == "," and enclosing:
            earlier_choices, this_choice = earlier_choices + this_choice, 1
        elif enclosing:
            group = earlier_choices + this_choice
            earlier_choices, this_choice = enclosing.pop()
            this_choice *= group
        if len(enclosing) > _MAX_DEPTH:
            raise ConfigError(f"The input {path:.200} has braces nested more than {_MAX_DEPTH} deep.", "path")
        if earlier_choices + this_choice > MAX_NAMES:
            raise ConfigError(f"The input {path:.1000} stands for more than {MAX_NAMES:,} names. Use a glob.", "path")


def expand_braces(path: str) -> Iterator[str]:
    refuse_too_many_names(path)
    try:
        return braceexpand(path, escape=False)
    except ValueError:
        raise ConfigError(f"The input {path} does not exist, and its braces do not pair up.") from None
