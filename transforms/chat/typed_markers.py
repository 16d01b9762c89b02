"""Keeps a marker that someone typed apart from the template's own.

A stand-in takes its place while the template runs. Afterwards the marker is put back, and its place is remembered.
"""

import bisect
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..tokenization.vocabulary import AddedToken
from .marking import absent_word
from .messages import ASSISTANT, END_THINK, THINK, Chat, Message, Training, text_of
from .probing import MARKER

#: These are the assistant's to type: templates look for them in its content.
REASONING_TAGS = (THINK, END_THINK)


def any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest. Shared beginnings are tried once, since some tokenizers have thousands of markers."""

    def branches(endings: list[str]) -> str:
        groups = itertools.groupby(filter(None, endings), lambda ending: ending[0])
        ways = [re.escape(first) + branches([ending[1:] for ending in group]) for first, group in groups]
        if "" in endings:
            return f"(?:{'|'.join(ways)})?" if ways else ""
        return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"

    ordered = sorted(set(filter(None, words)))
    return re.compile(branches(ordered) if ordered else "(?!)")


def odd_markers(added: Mapping[str, AddedToken]) -> list[str]:
    """Gives the special tokens that their looks do not give away."""
    return [name for name, token in added.items() if token.special and not re.fullmatch(MARKER, name) and name.strip()]


def markers_to_keep_as_text(added: Mapping[str, AddedToken], sample: str) -> re.Pattern[str]:
    """Matches the special tokens, and other added ones that structure a simple chat, as DeepSeek's role markers do."""
    structuring = (name for name in re.findall(MARKER, sample) if name in added and "think" not in name.lower())
    return any_of([*(content for content, token in added.items() if token.special), *structuring])


def has_typed(chat: Chat, markers: re.Pattern[str]) -> bool:
    found = _strings([chat.tools, chat.variables], [])
    for message in chat.messages:
        if len(message) == 2 and type(content := message.get("content")) is str:
            found.append(content)
        else:
            _strings([message], found)
    return markers.search("\0".join(found)) is not None


def _strings(values: Iterable[Any], found: list[str]) -> list[str]:
    for value in values:
        if type(value) is str:
            found.append(value)
        elif type(value) is dict:
            found += value
            _strings(value.values(), found)
        elif type(value) is list:
            _strings(value, found)
    return found


class StandIns:
    def __init__(self, chat: Chat, markers: re.Pattern[str]) -> None:
        self._markers, self._word = markers, absent_word(json.dumps(chat[:3], default=str), "Kv4Yp")
        self._typed: list[str] = []
        messages = [self._in_message(message) for message in chat.messages]
        tools, variables = self._replaced(chat.tools), self._replaced(chat.variables)
        marked = {place: self._moved(training, chat.messages[place]) for place, training in chat.marked.items()}
        self.chat = chat._replace(messages=messages, tools=tools, variables=variables, marked=marked)

    def _moved(self, training: Training, message: Message) -> Training:
        """Gives the switches as places in the content with its stand-ins. One inside a marker moves to its end."""
        typed = [found for found in self._markers.finditer(text_of(message)) if found[0] not in REASONING_TAGS]
        starts, ends = [found.start() for found in typed], [0, *(found.end() for found in typed)]
        shifts = [0, *itertools.accumulate(len(self._stand_in(found[0])) - len(found[0]) for found in typed)]
        switches = []
        for offset, is_trained in training.switches:
            before = bisect.bisect_left(starts, offset)
            switches.append((max(offset, ends[before]) + shifts[before], is_trained))
        return training._replace(switches=tuple(switches))

    def _in_message(self, message: Message) -> Message:
        spared = REASONING_TAGS if message["role"] == ASSISTANT else ()
        return {key: self._replaced(value, spared if key == "content" else ()) for key, value in message.items()}

    def _replaced(self, value: Any, spared: tuple[str, ...] = ()) -> Any:
        if type(value) is str:
            return self._markers.sub(lambda found: found[0] if found[0] in spared else self._stand_in(found[0]), value)
        if type(value) is dict:
            return {self._replaced(key): self._replaced(item, spared) for key, item in value.items()}
        return [self._replaced(item, spared) for item in value] if type(value) is list else value

    def _stand_in(self, marker: str) -> str:
        if marker not in self._typed:
            self._typed.append(marker)
        return f"{self._word}{self._typed.index(marker)}n"

    def restore(self, text: str, edges: list[int]) -> tuple[str, list[int], list[tuple[int, int]]]:
        """Gives the text with its markers, the edges as places in that, and the start and end of each typed marker."""
        ends: list[int] = []
        pieces, typed, shifts = [], [], [0]
        for found in re.finditer(f"{self._word}([0-9]+)n", text):
            marker = self._typed[int(found[1])]
            pieces += [text[ends[-1] if ends else 0 : found.start()], marker]
            typed.append((found.start() + shifts[-1], found.start() + shifts[-1] + len(marker)))
            ends.append(found.end())
            shifts.append(shifts[-1] + len(marker) - len(found[0]))
        moved = [edge + shifts[bisect.bisect_right(ends, edge)] for edge in edges]
        return "".join([*pieces, text[ends[-1] if ends else 0 :]]), moved, typed
