"""Spells the options that advice names as the user of a command would type them."""

import difflib
import json
import shlex
from collections.abc import Collection

from transforms.errors import Option


def in_yaml(option: Option) -> str:
    option = option.outside_flags
    if option.value is None:
        return f"the option {option.name}"
    if isinstance(option.setting, dict | list):
        return f"{option.name}: {json.dumps(option.setting, ensure_ascii=False)}"
    return f"{option.name}: {str(option.value).lower() if isinstance(option.value, bool) else option.value}"


def as_flag(option: Option, flags: Collection[str]) -> str | None:
    """Spells an option as a flag. Gives None if the command has no flag for it."""
    flag = f"--{option.name.replace('_', '-')}"
    if flag == "--columns" and isinstance(option.value, str):  # a reader's option, with the one column of a job
        flag = "--column"
    if flag == "--fields" and isinstance(option.setting, dict):
        flag = "--field"
    if option.value is False and (opposites := {f"--un{flag[2:]}", f"--no{flag[1:]}"}.intersection(flags)):
        return min(opposites)
    if isinstance(option.value, str) and f"{flag}-token" in flags:
        return f"{flag}-token {shlex.quote(option.value)}"
    if flag not in flags:
        return None
    return flag if option.value in (None, True) else f"{flag} {shlex.quote(str(option.value))}"


def nearest_flags(mistyped: str, ours: Collection[str], of_beam: Collection[str] = ()) -> str:
    """Suggests the nearest of our flags, and then one of Beam's if that is nearer. Gives "" if none is near."""

    def nearest(flags: Collection[str]) -> str | None:
        by_name = {flag.lstrip("-").replace("_", "-"): flag for flag in flags}
        found = difflib.get_close_matches(mistyped.lstrip("-").replace("_", "-").lower(), by_name, n=1)
        return by_name[found[0]] if found else None

    own, of_all = nearest(ours), nearest([*of_beam, *ours])
    if own and of_all != own:
        return f' Did you mean "{own}", or Beam\'s "{of_all}"?'
    return f' Did you mean "{of_all}"?' if of_all else ""
