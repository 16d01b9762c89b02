"""Placeholders for the texts of a chat, and the conditions on which real texts would be treated as they were.

A placeholder stands for a message's text without its outer white space. So all that is known of that text is that it is
not empty, and neither starts nor ends with white space. To answer any other question about a string with placeholders,
the texts that would give another answer are ruled out.
"""

import dataclasses
import hashlib
import itertools
import re
import types
from typing import Any

import jinja2

#: A placeholder is this many halves of surrogate pairs, which are no characters. No question may have one.
PLACEHOLDER_LENGTH = 8
PLACEHOLDER = re.compile(f"[\ud800-\udbff][\udc00-\udfff]{{{PLACEHOLDER_LENGTH - 1}}}")
_HALF = re.compile("[\ud800-\udfff]")
_SCALARS = (int, float, bool, types.NoneType, range, jinja2.Undefined)


class Unproved(BaseException):
    """The result may depend on the texts in a way that no condition covers. Jinja would swallow an Exception."""


def require(is_proved: object) -> None:
    if not is_proved:
        raise Unproved


def placeholders(source: str, count: int) -> list[str]:
    """Makes up to 1,024. They come from a hash of the template's source, so that it cannot spell one itself."""
    digest = hashlib.sha256(source.encode(errors="surrogatepass")).digest()
    word = "".join(chr(0xDC00 + byte) for byte in digest[: PLACEHOLDER_LENGTH - 1])
    return [chr(0xD800 + number) + word for number in range(count)]


def is_fixed(value: Any) -> bool:
    """Tells whether it is plain data without a placeholder. An object of any other type might hide one."""
    kind = type(value)
    if kind is str:
        return value.isascii() or not _HALF.search(value)
    if kind is list or kind is tuple or kind is dict:
        return all(map(is_fixed, value.items() if kind is dict else value))
    return kind in _SCALARS


def is_open(value: Any) -> bool:
    """Tells whether it is a string with a placeholder."""
    return type(value) is str and not is_fixed(value)


@dataclasses.dataclass
class Conditions:
    """What each text of a chat must be like. Each method makes one question's answer the same as for placeholders."""

    #: What no text may contain, start with and end with.
    words: set[str] = dataclasses.field(default_factory=set)
    starts: set[str] = dataclasses.field(default_factory=set)
    ends: set[str] = dataclasses.field(default_factory=set)

    def allow_edges_of(self, text: str) -> bool:
        """Tells whether it starts and ends as it may. A short text could be completed by what stands beside it."""
        has_start = any(text.startswith(start) or start.startswith(text) for start in self.starts)
        return not has_start and not any(text.endswith(end) or end.endswith(text) for end in self.ends)

    def search(self, text: str, word: Any) -> None:
        """Rules out that the word stands anywhere in the string but wholly between its placeholders."""
        require(type(word) is str and word and is_fixed(word))
        self.words.add(word)
        pieces = PLACEHOLDER.split(text)
        for number, (before, after) in enumerate(itertools.pairwise(pieces), 2):
            for cut in range(1, len(word)):
                head, tail = word[:cut], word[cut:]
                if before.endswith(head):
                    self.starts.add(tail)
                if after.startswith(tail) or (number < len(pieces) and tail.startswith(after)):
                    self.ends.add(head)

    def start(self, text: str, word: Any) -> None:
        """Rules out that a text helps the string to start with the word."""
        require(type(word) is str and is_fixed(word))
        first, *others = PLACEHOLDER.split(text, 1)
        if others and word.startswith(first) and word != first:
            self.starts.add(word.removeprefix(first))

    def end(self, text: str, word: Any) -> None:
        """Rules out that a text helps the string to end with the word."""
        require(type(word) is str and is_fixed(word))
        *others, last = PLACEHOLDER.split(text)
        if others and word.endswith(last) and word != last:
            self.ends.add(word.removesuffix(last))

    def strip(self, characters: Any = None) -> None:
        """Rules out that stripping takes anything from a text."""
        require(characters is None or (type(characters) is str and is_fixed(characters)))
        self.starts.update(characters or "")
        self.ends.update(characters or "")

    def equal(self, first: Any, second: Any) -> None:
        """Rules out that the two values are equal for some texts and not for others."""
        if first is second or (is_fixed(first) and is_fixed(second)):
            return
        if is_fixed(first):
            first, second = second, first
        require(is_fixed(second) and type(first) in (str, list, dict))
        if type(first) is type(second) is str:
            self.start(first, second)
        else:
            require(type(first) is not type(second) or not second)

    def within(self, part: Any, whole: Any) -> None:
        """Rules out that `part in whole` holds for some texts and not for others."""
        if is_open(whole):
            self.search(whole, part)
        elif type(whole) is list or type(whole) is tuple:
            for item in whole:
                self.equal(item, part)
        else:
            require(is_fixed(part) and is_fixed(list(whole) if type(whole) is dict else whole))
