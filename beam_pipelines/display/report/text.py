"""Values as the page spells them. Whatever came from users' data stays text."""

import itertools

from markupsafe import Markup, escape

from transforms.errors import visible

_LONGEST_NAME = 400


def as_name(value: object) -> object:
    """On one line, with hidden characters spelled out. A long name keeps both ends, since paths differ at theirs."""
    if isinstance(value, Markup | int | float):
        return value
    text, kept = str(value), _LONGEST_NAME // 2
    return visible(text if len(text) <= _LONGEST_NAME else f"{text[:kept]} … {text[-kept:]}")


def as_lines(text: str) -> Markup:
    """With its lines and tabs. What is spelled out is set apart, or it would pass for a backslash in the text."""
    parts = []
    for is_plain, characters in itertools.groupby(text, lambda it: it.isprintable() or it in "\n\t"):
        run = "".join(characters)
        parts.append(escape(run) if is_plain else Markup('<span class="spelled">{}</span>').format(visible(run)))
    return Markup().join(parts)


def percent(share: float) -> str:
    """Rounding never turns a few into none, or most into all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
