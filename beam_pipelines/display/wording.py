"""Advice names options. They are spelled here as the user of a command would type them."""

import shlex
from collections.abc import Collection

from transforms.errors import Option


def in_yaml(option: Option) -> str:
    if option.value is None:
        return f"the option {option.name}"
    return f"{option.name}: {str(option.value).lower() if isinstance(option.value, bool) else option.value}"


def as_flag(option: Option, flags: Collection[str]) -> str | None:
    """None if the command has no flag for it."""
    flag = f"--{option.name.replace('_', '-')}"
    if option.value is False and (opposite := f"--un{flag[2:]}") in flags:
        return opposite
    if isinstance(option.value, str) and f"{flag}-token" in flags:
        return f"{flag}-token {shlex.quote(option.value)}"
    if flag not in flags:
        return None
    return flag if option.value in (None, True) else f"{flag} {option.value}"
