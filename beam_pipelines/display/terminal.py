"""Printing. Whatever came from users' data stays text: no markup is read, and no escape sequence takes effect."""

import dataclasses
import json
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from transforms.errors import Place, visible


def print_result(line: str = "") -> None:
    """Prints to stdout. A line feed in a name is spelled out, so that no name can pass for a line of ours."""
    print(_as_stdout_has_it(visible(line)))


def print_json(value: Any, indent: int | None = 2) -> None:
    """Prints to stdout, in ASCII. A dataclass becomes an object."""
    print(json.dumps(value, indent=indent, default=dataclasses.asdict))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints an indented table, with names in the first column and figures in the others."""
    cells = [list(map(visible, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *figures in cells:
        print_result("  ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]))


def print_text(text: str) -> None:
    """Prints users' text to stdout, with its lines and tabs."""
    print(as_shown(text))


def print_side_by_side(texts: Mapping[str, str]) -> None:
    """Prints users' texts to stdout in columns of equal width, each under its heading."""
    from rich import box, console, table, text  # only now, since it takes a while to import

    columns = table.Table(*(table.Column(name, ratio=1, overflow="fold") for name in texts), box=box.ASCII, expand=True)
    columns.add_row(*(text.Text(as_shown(own)) for own in texts.values()))
    console.Console().print(columns)


def as_shown(text: str) -> str:
    return _as_stdout_has_it(visible(text, keep="\n\t"))


def print_status(line: str, details: Iterable[str] = ()) -> None:
    """Prints progress or a problem, to stderr. Each detail has a line of its own."""
    print("\n  ".join(map(visible, [line, *details])), file=sys.stderr, flush=True)


def _as_stdout_has_it(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def shell_words(words: Iterable[str]) -> str:
    """Quotes words so that they can be printed, and pasted into bash or zsh."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if word.isprintable() and _as_stdout_has_it(word) == word:
        return shlex.quote(word)
    spelled = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(spelled)}'"


def amount(value: float, unit: str = "") -> str:
    """Spells a value with three digits and an SI prefix."""
    for prefix in ("", "k", "M", "G", "T"):
        if value < 999.5:
            return f"{value:.3g} {prefix}{unit}".strip()
        value /= 1000
    return f"{value:,.1f} P{unit}"


def floored(fraction: float) -> str:
    """Spells a fraction with three decimals. Rounding down never turns "nearly all" into 1."""
    return f"{fraction:.12f}"[:-9]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def place_as_json(place: Place) -> dict[str, Any]:
    return {"file": place.path, "unit": place.unit, "position": place.position}
