"""Finds the assistant's turns in the text of a template that has no `{% generation %}` tags.

    <|user|>Hi<|end|>\\n<|assistant|><think></think>Hello<|end|>\\n<|user|>Bye
            ^^                                    ^^^^^                   ^^^  the anchors, from marking.py
              [------- header ------][----------- turn -------]

A turn starts where the text stops agreeing with the generation prompt, and ends with the first stop marker after its
own last anchor. Whatever does not fit this picture makes the chat a bad record.
"""

import collections
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from .marking import Anchor, Located, uncertain
from .messages import ASSISTANT, USER, BadChat, Message, function_of
from .probing import Habits, Opening, agreed_length

#: For the message of a span that tags gave.
UNKNOWN = -1


class Span(NamedTuple):
    start: int
    end: int
    message: int


class Turns:
    def __init__(self, text: str, located: Located, habits: Habits, prompt: Callable[[list[Message]], str]) -> None:
        """`prompt` renders some messages with the generation prompt."""
        self._text, self._located, self._habits, self._prompt = text, located, habits, prompt
        self._messages = located.marked
        self._anchors: dict[int, list[Anchor]] = collections.defaultdict(list)
        for anchor in located.anchors:
            self._anchors[anchor.message].append(anchor)
        self._passed = 0  # how many anchors lie before the turn that is being looked for
        self.spans: list[Span] = []
        for place, message in enumerate(self._messages):
            if message["role"] == ASSISTANT:
                self._add_turn(place)
        self._check()

    def _add_turn(self, place: int) -> None:
        own, before = self._anchors.get(place, []), self._anchors.get(place - 1)
        earliest, start = self.spans[-1].end if self.spans else 0, None
        if before and self._messages[place - 1]["role"] != ASSISTANT and before[-1].end >= earliest:
            earliest, start = before[-1].end, self._start_after(place, before[-1])
        if start is None:
            start = self._start_by_header(place, earliest)
        elif self._habits.header and self._text.startswith(self._habits.header, start):
            start += len(self._habits.header)  # which the generation prompt forgot
        if own and earliest <= own[0].start < start:
            start = own[0].start
        limit, own_end, late = self._next_foreign(place, start), start, []
        for anchor in own:
            if anchor.start < limit:
                own_end = max(own_end, anchor.end)
            else:
                late.append(anchor)
        self.spans.append(Span(start, self._end_of(place, start, own_end, limit), place))
        if late and "tool_calls" in self._messages[place]:
            self._add_text_after_results(place, late)

    def _add_text_after_results(self, place: int, late: list[Anchor]) -> None:
        """Gemma 4 writes what the assistant says with a call only after the tool's result."""
        stop = self._habits.stop.match(self._text, late[-1].end)
        self.spans.append(Span(late[0].start, stop.end() if stop else late[-1].end, place))

    def _next_foreign(self, place: int, start: int) -> int:
        anchors = self._located.anchors
        while self._passed < len(anchors):
            anchor = anchors[self._passed]
            if anchor.message != place and anchor.start >= start and (anchor.end > start or anchor.message > place):
                return anchor.start
            self._passed += 1
        return len(self._text)

    def _skip_space(self, at: int) -> int:
        while self._text[at : at + 1].isspace():
            at += 1
        return at

    def _start_after(self, place: int, before: Anchor) -> int | None:
        usual = self._habits.openings.get(self._messages[place - 1]["role"])
        if usual and (header := usual.header.lstrip()):
            at = self._skip_space(before.end)
            if self._text.startswith(header, at):
                return self._past_prefill(usual, at + len(header))
        try:
            prompted = self._prompt(self._messages[:place])
        except BadChat:
            return None
        marks = list(self._located.marks.finditer(prompted))
        if not marks or int(marks[-1][1]) != before.pair:
            return None
        opening = prompted[marks[-1].end() :]
        agreed = agreed_length(opening, self._text, before.mark)
        lacks_only_prefill = any(it.prefill.endswith(opening[agreed:]) for it in self._habits.openings.values())
        return before.mark + agreed if lacks_only_prefill else None

    def _past_prefill(self, opening: Opening, at: int) -> int:
        return at + agreed_length(opening.prefill, self._text, at) if opening.prefill else at

    def _start_by_header(self, place: int, earliest: int) -> int:
        """For a turn that follows no located message: the first of a chat, or one after another of the assistant's."""
        own, header = self._anchors.get(place), self._habits.header
        later = (it.start for it in self._located.anchors[self._passed :] if it.start >= earliest)
        latest = next(later, len(self._text))
        found = self._text.find(header, earliest, latest) if header else -1
        if found >= 0:
            return self._past_prefill(self._habits.openings[USER], found + len(header))
        # Some templates join it to the turn before.
        if own and not self._text[earliest:latest].strip():
            return earliest
        if "tool_calls" in self._messages[place] and self.spans and self.spans[-1].end == earliest:
            name = function_of(self._messages[place]["tool_calls"][0])["name"]
            stop = self._habits.stop.search(self._text, earliest)
            if (
                stop
                and name in self._text[earliest : stop.start()]
                and not self._has_others_text(place, earliest, stop.end())
            ):
                return earliest
        raise uncertain(f"message {place + 1} does not start as the generation prompt does")

    def _has_others_text(self, place: int, start: int, end: int) -> bool:
        return any(it.message != place and start <= it.start < end for it in self._located.anchors[self._passed :])

    def _end_of(self, place: int, start: int, own_end: int, limit: int) -> int:
        message = self._messages[place]
        stop = self._habits.stop.search(self._text, own_end, limit)
        if stop is None:
            if limit == len(self._text) and place == len(self._messages) - 1:
                return max(len(self._text.rstrip()), own_end)
            if "tool_calls" in message or own_end == start:
                raise uncertain(f"no marker ends message {place + 1}")
            return own_end
        if "tool_calls" in message or "reasoning_content" in message:
            return self._past_further_parts(place, start, own_end, stop.end(), limit)
        return stop.end()

    def _past_further_parts(self, place: int, start: int, own_end: int, end: int, limit: int) -> int:
        """Some templates write reasoning, each call and the answer as messages of their own."""
        text, header = self._text, self._habits.header
        names = [function_of(call)["name"] for call in self._messages[place].get("tool_calls", ())]
        is_alone = place + 1 == len(self._messages) or (
            self._messages[place + 1]["role"] != ASSISTANT and place + 1 in self._anchors
        )
        while header and text.startswith(header, self._skip_space(end)):
            stop = self._habits.stop.search(text, end, limit)
            waiting = names[calls_in(names, text, own_end, end) :]
            if stop is None or not (is_alone or calls_in(waiting, text, end, stop.end())):
                break
            end = stop.end()
        # DeepSeek R1 ends each call with a marker, and goes on without a header.
        if len(names) > 1 and is_alone and (waiting := names[calls_in(names, text, start, end) :]):
            last = max((stop.end() for stop in self._habits.stop.finditer(text, end, limit)), default=end)
            return last if calls_in(waiting, text, end, last) == len(waiting) else end
        return end

    def _check(self) -> None:
        """Each of the assistant's anchors lies in its own turn, and nobody else's in any."""
        spans, current = self.spans, 0
        for start, end, message, *_ in self._located.anchors:
            while current < len(spans) and spans[current].end <= start:
                current += 1
            span = spans[current] if current < len(spans) else None
            if self._messages[message]["role"] == ASSISTANT:
                is_right = span is not None and span.message == message and span.start <= start and end <= span.end
            else:
                is_right = span is None or end <= span.start
            if not is_right:
                raise uncertain(f"message {message + 1} is not where its role belongs")


@functools.lru_cache(maxsize=4096)
def _as_a_word(name: str) -> re.Pattern[str]:
    return re.compile(f"{re.escape(name)}(?<![A-Za-z0-9].{{{len(name)}}})(?![A-Za-z0-9])", re.DOTALL)


def calls_in(names: list[str], text: str, start: int, end: int) -> int:
    """How many of the names, from the first on, stand in that order between the two places."""
    for count, name in enumerate(names):
        if not (found := _as_a_word(name).search(text, start, end)):
            return count
        start = found.end()
    return len(names)
