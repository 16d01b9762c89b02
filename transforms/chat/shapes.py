"""Renders chats of plain turns without Jinja, by putting their texts between fixed pieces.

A chat's shape is its roles, and the white space around each text. The pieces and the trained stretches of a shape are
learned once, by rendering it in the usual way with placeholders for the texts. They hold for every chat of that shape
whose texts meet the conditions that were collected on the way.
"""

import bisect
import datetime
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .conditions import PLACEHOLDER, PLACEHOLDER_LENGTH, Conditions, Unproved, placeholders, require
from .messages import END_THINK, THINK, TOOL_ROLES, BadChat, Chat
from .tracing import TracedTemplate

#: Learning a shape costs about as much as rendering five chats, so it waits until this many have had it.
LEARNED_AFTER = 4
_MAX_SHAPES, _MAX_MESSAGES, _MAX_SPACE, _MAX_FIXED_CHARACTERS = 512, 128, 8, 1 << 14

#: The prompt's length, and then for each message its role, or its role with the white space before and after its text.
_Key = tuple[Any, ...]
#: A chat's text, and the start and the end of each trained stretch.
Row = tuple[str, list[int]]


class _Shape(NamedTuple):
    #: The fixed pieces, with a free place for a text between each two.
    parts: list[str]
    #: For each edge of a trained stretch, how many texts and how many fixed characters are before it.
    edges: list[tuple[int, int]]
    conditions: Conditions
    #: Only a text that starts or ends with one of these can start or end as it may not.
    firsts: frozenset[str]
    lasts: frozenset[str]
    longest: int


class Shapes:
    """The shapes that one template has met, for one thread at a time."""

    def __init__(self, source: str, date: datetime.datetime, render: Callable[[Chat, TracedTemplate], Row]) -> None:
        """`render` makes a chat's only row in the usual way."""
        self._source, self._date, self._render = source, date, render
        #: None for a shape that could not be proved.
        self._learned: dict[_Key, _Shape | None] = {}
        self._sightings: dict[_Key, int] = {}

    def fill(self, chat: Chat, markers: re.Pattern[str] | None) -> Row | None:
        """Gives the chat's row, or None if it has to be rendered, as one with any of the `markers` in it has."""
        if chat.tools is not None or chat.variables or chat.marked or len(chat.messages) > _MAX_MESSAGES:
            return None
        key: list[Any] = [chat.prompt_length]
        contents, texts = [], []
        for message in chat.messages:
            if len(message) != 2 or type(content := message.get("content")) is not str or not (text := content.strip()):
                return None
            if len(text) == len(content):
                key.append(message["role"])
            elif len(content) - len(text) <= _MAX_SPACE:
                key.append((message["role"], *content.split(text)))
            else:
                return None
            contents.append(content)
            texts.append(text)
        if not (shape := self._learned.get(tuple(key)) or self._unknown(tuple(key))):
            return None
        parts, edges, conditions, firsts, lasts, longest = shape
        said = "\0".join(contents)
        if len(said) > longest or (markers and markers.search(said)):
            return None
        for word in conditions.words:
            if word[0] in said and word in said:
                return None
        before, length = [0], 0
        for text in texts:
            if (text[0] in firsts or text[-1] in lasts) and not conditions.allow_edges_of(text):
                return None
            before.append(length := length + len(text))
        parts = parts.copy()
        parts[1::2] = texts
        return "".join(parts), [before[count] + fixed for count, fixed in edges]

    def _unknown(self, key: _Key) -> _Shape | None:
        if key in self._learned:
            return None
        for remembered in (self._sightings, self._learned):
            if len(remembered) >= _MAX_SHAPES:
                remembered.clear()
        self._sightings[key] = self._sightings.get(key, 0) + 1
        if self._sightings[key] >= LEARNED_AFTER:
            try:
                self._learned[key] = self._learn(key)
            except (Unproved, BadChat, RecursionError):
                self._learned[key] = None
        return self._learned.get(key)

    @functools.cached_property
    def _template(self) -> TracedTemplate | None:
        try:
            return TracedTemplate(self._source, self._date)
        except (Unproved, RecursionError, SyntaxError):  # with its checks, it may be nested too deeply for Python
            return None

    def _learn(self, key: _Key) -> _Shape | None:
        if not (template := self._template):
            return None
        prompt_length, *turns = key
        texts, messages = placeholders(self._source, len(turns)), []
        for turn, text in zip(turns, texts, strict=True):
            role, before, after = (turn, "", "") if type(turn) is str else turn
            require(role not in TOOL_ROLES)  # forms.py looks into a result
            messages.append({"role": role, "content": before + text + after})
        conditions = template.start_tracing()
        conditions.words |= {THINK, END_THINK}  # at which an answer is cut before the template sees it
        rendered, edges = self._render(Chat(messages, None, {}, prompt_length, {}), template)
        require(PLACEHOLDER.findall(rendered) == texts and len(rendered) <= _MAX_FIXED_CHARACTERS)
        starts = [found.start() for found in PLACEHOLDER.finditer(rendered)]
        counts = [bisect.bisect_left(starts, edge) for edge in edges]
        return _Shape(
            re.split(f"({PLACEHOLDER.pattern})", rendered),
            [(count, edge - count * PLACEHOLDER_LENGTH) for count, edge in zip(counts, edges, strict=True)],
            conditions,
            frozenset(start[0] for start in conditions.starts),
            frozenset(end[-1] for end in conditions.ends),
            template.longest_text,
        )
