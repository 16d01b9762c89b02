"""Text with its trained parts marked."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence

from transforms.errors import visible

_IN_COLOUR = "\x1b[4;32m", "\x1b[0m"  # underlined too, so that trained white space shows
_PLAIN = "[train]", "[/train]"
_POINTERS = ">>>", "<<<"


def print_masked(
    decode: Callable[[list[int]], str], ids: Sequence[int], mask: Sequence[int], pointed: int | None = None
) -> None:
    """To stdout, with the text as `print_text` has it. The token at the place `pointed` is set between arrows."""
    ids, (opening, closing) = list(ids), _IN_COLOUR if _has_colour() else _PLAIN
    text, marks = decode(ids), []
    for place, (before, now) in enumerate(itertools.pairwise([0, *mask, 0])):
        if pointed is not None and place == pointed + 1:
            marks.append((place, _POINTERS[1]))
        if before != now:
            marks.append((place, opening if now else closing))
        if place == pointed:
            marks.append((place, _POINTERS[0]))
    parts: list[str] = []
    shown = 0
    for place, mark in marks:
        # A run of ids may decode differently by itself: it can begin within a character, or lose a leading space.
        end = max(shown, agreement(decode(ids[:place]), text))
        parts += _as_shown(text[shown:end]), mark
        shown = end
    print("".join([*parts, _as_shown(text[shown:])]))


def agreement(start: str, text: str) -> int:
    """How many characters they begin with alike."""
    if text.startswith(start):
        return len(start)
    return next((n for n, (a, b) in enumerate(zip(start, text, strict=False)) if a != b), len(text))


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _as_shown(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return visible(text, keep="\n\t").encode(encoding, "backslashreplace").decode(encoding)
