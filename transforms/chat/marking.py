"""Finds where a template put each message, by rendering the chat again with marks around the contents.

`Hi` becomes `{0<}Hi{0>}`, with a word that the chat lacks in place of the braces. The marks count only if taking them
out gives the real text, so a template that treats marked content otherwise cannot mislead.
"""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .messages import ASSISTANT, END_THINK, REASONING_FIELDS, SYSTEM_ROLES, THINK, BadChat, Message

MARK_WORD = "Zq7Xj"
_LAST_SPACE = re.compile(r".*\S\s+(?=\S)", re.DOTALL)


class Anchor(NamedTuple):
    """Where some of a message's text stands in the rendered chat."""

    start: int
    end: int
    message: int
    is_reasoning: bool
    pair: int  # the number of its marks
    mark: int  # where the second of them stood


class Located(NamedTuple):
    anchors: list[Anchor]  # in the order of the text
    #: What the template left out: the place of the message, and whether it was the reasoning.
    dropped: set[tuple[int, bool]]
    #: The messages that were rendered, and what finds their marks.
    marked: list[Message]
    marks: re.Pattern[str]


def absent_word(text: str, word: str = MARK_WORD) -> str:
    while word in text:
        word += "w" * len(word)
    return word


@functools.lru_cache(maxsize=16)
def _marks_of(word: str) -> re.Pattern[str]:
    return re.compile(f"{word}([0-9]+)([ab])")


class _Marker:
    """A marker that puts marks inside each text's outer white space, which many templates trim."""

    def __init__(self, word: str) -> None:
        self._word = word
        #: For each pair of marks: the message, whether it is reasoning, and the text before and after the pair.
        self.pairs: list[tuple[int, bool, str, str]] = []
        self.blank: set[int] = set()

    def _pair(self, text: str, owner: int, is_reasoning: bool, before: str = "", after: str = "") -> str:
        mark = f"{self._word}{len(self.pairs)}"
        self.pairs.append((owner, is_reasoning, before, after))
        return f"{before}{mark}a{text}{mark}b{after}"

    def _text(self, text: str, owner: int, is_reasoning: bool) -> str:
        core = text.strip()
        if not core:
            return text
        start = len(text) - len(text.lstrip())
        return text[:start] + self._within(core, owner, is_reasoning) + text[start + len(core) :]

    def _within(self, core: str, owner: int, is_reasoning: bool) -> str:
        return self._pair(core, owner, is_reasoning)

    def _blank(self, text: str, owner: int) -> str:
        self.blank.add(len(self.pairs))
        return text + self._pair("", owner, False)

    def _value(self, value: Any, owner: int, is_reasoning: bool = False) -> Any:
        if type(value) is str:
            return self._text(value, owner, is_reasoning)
        if type(value) is list:
            return [self._value(item, owner, is_reasoning) for item in value]
        if type(value) is not dict:
            return value
        is_reasoning = is_reasoning or value.get("type") == "thinking"
        return {key: item if key == "type" else self._value(item, owner, is_reasoning) for key, item in value.items()}

    def _answer(self, text: str, owner: int) -> str:
        """Marks each part of an answer by itself, since templates cut it at its reasoning's tags."""
        before, closing, answer = text.rpartition(END_THINK)
        if not closing:
            return self._text(text, owner, False)
        reasoning, closing_again, between = before.partition(END_THINK)
        preamble, opening, reasoning = reasoning.rpartition(THINK)
        parts = [self._text(preamble, owner, True), opening, self._text(reasoning, owner, True), closing_again]
        return "".join([*parts, self._text(between, owner, False), closing, self._text(answer, owner, False)])

    def message(self, message: Message, place: int) -> Message:
        marked, content, role = dict(message), message.get("content"), message["role"]
        if type(content) is not str:
            if content is not None:
                marked["content"] = self._value(content, place)
        elif role == ASSISTANT:
            marked["content"] = self._answer(content, place)
        elif (not content or content.isspace()) and role not in SYSTEM_ROLES:
            marked["content"] = self._blank(content, place)
        else:
            marked["content"] = self._text(content, place, False)
        if "reasoning_content" in message:
            reasoning = self._text(message["reasoning_content"], place, True)
            marked |= {key: reasoning for key in REASONING_FIELDS if message.get(key) == message["reasoning_content"]}
        return marked


class _InnerMarker(_Marker):
    """A marker of each text's middle, for a template that looks at how a text starts or ends, or if it is empty."""

    def _within(self, core: str, owner: int, is_reasoning: bool) -> str:
        middle = (len(core) + 1) // 2
        if word := _LAST_SPACE.match(core, 0, middle + 1):
            middle = word.end()
        return self._pair("", owner, is_reasoning, core[:middle], core[middle:])

    def _blank(self, text: str, owner: int) -> str:
        return text


def locate(messages: list[Message], text: str, render: Callable[[list[Message]], str]) -> Located | None:
    """Finds each message in the text. Gives None if no marks leave the text as it is."""
    word = absent_word(text)
    for marker in (_Marker(word), _InnerMarker(word)):
        marked = [marker.message(message, place) for place, message in enumerate(messages)]
        try:
            pieces = _marks_of(word).split(render(marked))
        except BadChat:
            continue
        if "".join(pieces[::3]) == text and (found := _anchors(marker, pieces, text)) is not None:
            anchors, seen = found
            unseen = set(range(len(marker.pairs))) - seen - marker.blank if len(seen) < len(marker.pairs) else ()
            return Located(anchors, {marker.pairs[pair][:2] for pair in unseen}, marked, _marks_of(word))
    return None


def _anchors(marker: _Marker, pieces: list[str], text: str) -> tuple[list[Anchor], set[int]] | None:
    """Gives the anchors and the pairs that were seen, or None unless the marks come in their pairs."""
    numbers = pieces[1::6]
    if numbers != pieces[4::6] or "b" in pieces[2::6] or "a" in pieces[5::6]:
        return None
    anchors, end, pairs = [], 0, list(map(int, numbers))
    for outside, pair, inside in zip(pieces[::6], pairs, pieces[3::6], strict=False):
        start = end + len(outside)
        end = start + len(inside)
        owner, is_reasoning, before, after = marker.pairs[pair]
        earlier = agreement(before[::-1], text[max(start - len(before), 0) : start][::-1]) if before else 0
        later = agreement(after, text[end : end + len(after)]) if after else 0
        anchors.append(Anchor(start - earlier, end + later, owner, is_reasoning, pair, end))
    return anchors, set(pairs)


def agreement(first: str, second: str) -> int:
    return len(first) if second.startswith(first) else len(os.path.commonprefix([first, second]))  # noqa: RUF071


def uncertain(why: str) -> BadChat:
    return BadChat("uncertain turns", f"the assistant's turns cannot be found for certain: {why}")
