"""Sizes as people write them."""

import re
from fractions import Fraction

from ..errors import ConfigError, quoted

_SIZE = re.compile(r"(\d+(?:\.\d+)?(?:e\d{1,2})?)\s*([kmgt]i?)?(b?)")


def parse_size(size: int | float | str, option: str, counts_tokens: bool = False) -> int:
    """Parses a number, or text such as "100M", "1GB" or "512MiB". In a count of tokens, B is a billion."""
    match = _SIZE.fullmatch(re.sub(r"_|,(?=\d{3}\b)", "", str(size).strip().lower()).replace("e+", "e"))
    if match:
        number, prefix, unit = match.groups()
        prefix = prefix or ("g" if unit and counts_tokens else "")
        factor = (1024 if prefix.endswith("i") else 1000) ** (" kmgt".index(prefix[:1]) if prefix else 0)
        if 1 <= (parsed := int(Fraction(number) * factor)) < 2**62:
            return parsed
    raise ConfigError(
        f'{option}: {quoted(str(size))} is not a size. Write a positive number, or "100M" or "1GB".', option
    )
