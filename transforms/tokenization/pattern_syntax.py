"""Parses the part of regex syntax that an automaton can run, and whose meaning to the reference is certain."""

import functools
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from ..errors import quoted
from .unicode_tables import CODE_POINTS, Reference, members
from .vocabulary import NotCompiled

#: A set of characters has a bit for each code point. One more stands for the end of the text.
EVERY_CHARACTER, END = (1 << CODE_POINTS) - 1, 1 << CODE_POINTS

SHORTHANDS = {"s": "space", "d": "Nd", "w": "word"}

_MAX_PATTERN = 2000
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}
_QUANTIFIERS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_OTHER_FOLDS = {"s": "ſ", "k": "\u212a"}
# To Oniguruma these are word characters, but not between brackets.
_WORDS_OUTSIDE_SETS = sum(1 << ord(character) for character in "²³¹¼½¾")
# Without regard to case, these also match one character: ß, or a ligature.
_FOLDS_TO_ONE = re.compile("ss|st|ff|fi|fl|[sf][*+{]")


class OneOf(NamedTuple):
    characters: int


class InTurn(NamedTuple):
    parts: Sequence["Expression"]


class Choice(NamedTuple):
    options: Sequence["Expression"]  # the first that leads to a match wins


class Repeat(NamedTuple):
    body: "Expression"
    least: int
    most: int | None
    lazy: bool = False


class LookAhead(NamedTuple):
    body: "Expression"
    negated: bool = False


Expression = OneOf | InTurn | Choice | Repeat | LookAhead


@functools.cache
def named_set(name: str, reference: Reference = "tokenizers") -> int:
    """Gives the set of a category or a script, which is empty if the name is not known."""
    return int.from_bytes(np.packbits(members(name, reference), bitorder="little").tobytes(), "little")


def literal(text: str) -> Expression:
    _require_short(text)
    return InTurn([OneOf(1 << ord(character)) for character in text])


def parse(pattern: str, reference: Reference) -> Expression:
    _require_short(pattern)
    parser = _Parser(pattern, reference)
    expression = parser.choice()
    return parser.refuse() if parser.rest else expression


def _require_short(pattern: str) -> None:
    if len(pattern) > _MAX_PATTERN:
        raise NotCompiled(f"a pattern of over {_MAX_PATTERN:,} characters")


class _Parser:
    def __init__(self, pattern: str, reference: Reference) -> None:
        self.rest, self._reference = pattern, reference
        self._ignores_case = False

    def refuse(self, what: str | None = None) -> NoReturn:
        raise NotCompiled(f"a pattern with {quoted(what or self.rest[:4] or 'no end')}")

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := re.match(pattern, self.rest, re.DOTALL):
            self.rest = self.rest[match.end() :]
        return match

    def choice(self) -> Expression:
        options = [self._in_turn()]
        while self._take(r"\|"):
            options.append(self._in_turn())
        return options[0] if len(options) == 1 else Choice(options)

    def _in_turn(self) -> Expression:
        parts = []
        while self.rest and self.rest[0] not in "|)":
            parts.append(self._repeated(self._atom()))
        return parts[0] if len(parts) == 1 else InTurn(parts)

    def _repeated(self, body: Expression) -> Expression:
        if not (match := self._take(r"(?:([?*+])|\{([0-9]{1,4})(,([0-9]{1,4})?)?\})([?+]?)")):
            return body
        sign, low, comma, high, manner = match.groups()
        least, most = _QUANTIFIERS[sign] if sign else (int(low), int(high) if high else None if comma else int(low))
        # To Oniguruma, which `tokenizers` uses, X{2}? and X{1,3}+ are repeats of a repeat.
        is_disputed = not sign and self._reference == "tokenizers" and (manner == "+" or (manner and not comma))
        if is_disputed or (most is not None and most < least) or (manner == "+" and not isinstance(body, OneOf)):
            self.refuse(match[0])
        if manner != "+":
            return Repeat(body, least, most, manner == "?")
        # A possessive repeat stops only at its limit, or where nothing more can be taken.
        if most is None:
            return InTurn([Repeat(body, least, None), LookAhead(body, negated=True)])
        short = [InTurn([Repeat(body, least, most - 1), LookAhead(body, negated=True)])] if most > least else []
        return Choice([Repeat(body, most, most), *short])

    def _atom(self) -> Expression:
        if opening := self._take(r"\((\?(:|i:|=|!)|(?!\?))"):
            return self._group(opening[2])
        if self._take(r"\\z"):
            return LookAhead(OneOf(END))
        if self._take(r"\$"):
            return LookAhead(OneOf(END | (1 << ord("\n") if self._reference == "tokenizers" else 0)))
        if self._take(r"\."):
            return OneOf(EVERY_CHARACTER ^ 1 << ord("\n"))
        if self.rest[0] in "(^*+?{":
            self.refuse()
        before = self.rest
        characters = self._set() or 1 << self._character()
        if not self._ignores_case:
            return OneOf(characters)
        if characters >> 128 or before.startswith("[^") or "&&" in before[: len(before) - len(self.rest)]:
            self.refuse("(?i:")
        letters = {chr(code).lower() for code in range(128) if characters >> code & 1}
        others = "".join(letter + letter.upper() + _OTHER_FOLDS.get(letter, "") for letter in letters)
        return OneOf(functools.reduce(operator.or_, (1 << ord(letter) for letter in others)))

    def _group(self, kind: str | None) -> Expression:
        before, ignored_case = self.rest, self._ignores_case
        self._ignores_case |= kind == "i:"
        body = self.choice()
        self._ignores_case = ignored_case
        if kind == "i:":
            source = before[: len(before) - len(self.rest)].lower()
            if re.search(r"\\[xu]", source) or _FOLDS_TO_ONE.search(re.sub(r"[()\[\]?:]", "", source)):
                self.refuse("(?i:")
        if not self._take(r"\)"):
            self.refuse()
        return LookAhead(body, kind == "!") if kind in ("=", "!") else body

    def _set(self, in_brackets: bool = False) -> int:
        """Takes a set of characters, or gives 0 if what follows is a single character."""
        if match := self._take(r"\\([pP])\{(\^?)([A-Z]\w*)\}|\\([sdwSDW])"):
            letter = match[1] or match[4]
            found = named_set(match[3] or SHORTHANDS[letter.lower()], self._reference) or self.refuse(match[0])
            if in_brackets and letter in "wW" and self._reference == "tokenizers":
                found &= ~_WORDS_OUTSIDE_SETS
            return EVERY_CHARACTER ^ found if letter.isupper() != bool(match[2]) else found
        if not (opening := self._take(r"\[(?!:)(\^?)")):
            return 0
        found = self._union()
        while self._take("&&"):
            found &= self._union()
        if not self._take(r"\]"):
            self.refuse()
        return (EVERY_CHARACTER ^ found if opening[1] else found) or self.refuse("an empty set")

    def _union(self) -> int:
        found = 0
        while self.rest and not self.rest.startswith(("]", "&&")):
            if re.match(r"\[:|--|~~|.--" + (r"|-[^]]" if found else ""), self.rest):
                self.refuse()
            if inner := self._set(in_brackets=True):
                found |= inner
                continue
            first = self._character()
            last = self._character() if self._take(r"-(?![]\[&])") else first
            found |= (2 << last) - (1 << first) if first <= last else self.refuse("a reversed range")
        return found or self.refuse()

    def _character(self) -> int:
        if match := self._take(r"(?i)(?-i:\\x)(?:\{([0-9a-f]{1,6})\}|([0-7][0-9a-f]))|(?-i:\\u)([0-9a-f]{4})"):
            code = int(match[1] or match[2] or match[3], 16)
            return code if code < CODE_POINTS else self.refuse(match[0])
        if match := self._take(r"\\([nrtfv])"):
            return ord(_CONTROLS[match[1]])
        match = self._take(r"\\([ -/:;=?@\[-`{-~])|([^\\\[])") or self.refuse(self.rest[:2])
        return ord(match[1] or match[2])
