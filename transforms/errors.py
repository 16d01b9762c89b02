"""The two kinds of mistake that are the user's to mend, and wording that their messages share."""

import difflib
import json
from collections.abc import Iterable


class ConfigError(ValueError):
    """The command, the config or an argument is wrong. Raised before any work starts."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        #: The argument at fault, if it is one argument.
        self.option = option


class DataError(ValueError):
    """The data, or the state of the output folder, stops the job."""


def quoted(text: str, limit: int = 200) -> str:
    """Quotes users' text on one line, with control characters made visible."""
    shown = visible(text[:limit])
    return f'"{shown}"' if len(text) <= limit else f'"{shown}..." ({len(text):,} characters)'


def visible(text: str, keep: str = "") -> str:
    """Spells out every character that a terminal would act on or hide, but for those in `keep`."""
    if not text.isprintable():
        for character in set(text).difference(keep):
            if not character.isprintable():
                text = text.replace(character, character.encode("unicode_escape").decode())
    return text


def listed(names: Iterable[str], limit: int = 30) -> str:
    every = [json.dumps(name, ensure_ascii=False) for name in names]
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more if every else "none"


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    by_folded = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
