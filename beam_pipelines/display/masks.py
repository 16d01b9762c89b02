"""Text with its trained parts marked."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence

from .terminal import as_shown

_IN_COLOUR = "\x1b[4;32m", "\x1b[0m"  # underlined too, so that trained white space shows
_PLAIN = "[train]", "[/train]"
_POINTERS = ">>>", "<<<"


def print_masked(
    decode: Callable[[list[int]], str], ids: Sequence[int], mask: Sequence[int], pointed: int | None = None
) -> None:
    """Prints ids as `print_text` would their text. The token at the place `pointed` is set between arrows."""
    ids, (opening, closing) = list(ids), _IN_COLOUR if _has_colour() else _PLAIN
    marks = []
    for place, (before, now) in enumerate(itertools.pairwise([0, *mask, 0])):
        if pointed is not None and place == pointed + 1:
            marks.append((place, _POINTERS[1]))
        if before != now:
            marks.append((place, opening if now else closing))
        if place == pointed:
            marks.append((place, _POINTERS[0]))
    texts = text_between(decode, ids, [place for place, _ in marks])
    print("".join(as_shown(text) + mark for text, (_, mark) in zip(texts, [*marks, (0, "")], strict=True)))


def text_between(decode: Callable[[list[int]], str], ids: list[int], places: Sequence[int]) -> list[str]:
    """Decodes ids, and cuts the text at these places among them. A character that is cut goes to the later part.

    A run of ids may decode differently by itself: it can begin within a character, or lose a leading space.
    """
    text = decode(ids)
    cuts = (_agreement(decode(ids[:place]), text) for place in places)
    return [text[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(cuts, max), len(text)])]


def _agreement(start: str, text: str) -> int:
    """Counts the characters that both begin with."""
    return len(start) if text.startswith(start) else len(os.path.commonprefix([start, text]))  # noqa: RUF071


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
