"""Finds the assistant's turns in a rendered chat, and narrows them to the messages and the parts that are trained.

If the template has no `{% generation %}` tags, the turns are found like this:

    <|user|>Hi<|end|>\\n<|assistant|><think></think>Hello<|end|>\\n<|user|>Bye
            ^^                                    ^^^^^                   ^^^  the anchors, from marking.py
              [------- header ------][----------- turn -------]

A turn starts where the text stops agreeing with the generation prompt, and ends with the first stop marker after its
own last anchor. Whatever does not fit this picture makes the chat a bad record.

Only `startswith` may look from outside an anchor into it. That is the one question for which tracing.py adds a
condition, when the text has placeholders.
"""

import bisect
import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from .marking import Anchor, Located, uncertain
from .messages import ASSISTANT, USER, BadChat, Message, Training, function_of, text_of
from .probing import Habits, Opening, agreed_length

#: For the message of a span that tags gave.
UNKNOWN = -1


class Span(NamedTuple):
    start: int
    end: int
    message: int


class Turns:
    def __init__(self, text: str, located: Located, habits: Habits, prompt: Callable[[list[Message]], str]) -> None:
        """Finds the turns, as `spans`. `prompt` renders some messages with the generation prompt."""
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
        """Adds what the assistant says with a call, which Gemma 4 writes only after the tool's result."""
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
        lacks_only_prefill = any(other.prefill.endswith(opening[agreed:]) for other in self._habits.openings.values())
        return before.mark + agreed if lacks_only_prefill else None

    def _past_prefill(self, opening: Opening, at: int) -> int:
        return at + agreed_length(opening.prefill, self._text, at) if opening.prefill else at

    def _start_by_header(self, place: int, earliest: int) -> int:
        """Finds the start of a turn that follows no located message: a chat's first, or one after another answer."""
        own, header = self._anchors.get(place), self._habits.header
        later = (anchor.start for anchor in self._located.anchors[self._passed :] if anchor.start >= earliest)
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
        return any(
            anchor.message != place and start <= anchor.start < end for anchor in self._located.anchors[self._passed :]
        )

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
        """Gives the end of a turn whose reasoning, calls and answer the template may write as separate messages."""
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
        """Checks that each of the assistant's anchors lies in its own turn, and nobody else's in any."""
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
    """Counts how many of the names, from the first on, stand in that order between the two places."""
    for count, name in enumerate(names):
        if not (found := _as_a_word(name).search(text, start, end)):
            return count
        start = found.end()
    return len(names)


def spans_of(wanted: Set[int], messages: list[Message], spans: list[Span], anchors: list[Anchor]) -> list[Span]:
    answers = [place for place, message in enumerate(messages) if message["role"] == ASSISTANT]
    if len(wanted) == len(answers):
        return spans
    return [span for span in spans if _is_wanted(span, wanted, answers, anchors)]


def _overlap(anchor: Anchor, span: Span) -> bool:
    return anchor.start < span.end and anchor.end > span.start


def _is_wanted(span: Span, wanted: Set[int], answers: list[int], anchors: list[Anchor]) -> bool:
    """Tells whether a span is a wanted message's. A tag does not say whose it is, but the anchors near it do."""
    if span.message != UNKNOWN:
        return span.message in wanted
    owners = {anchor.message for anchor in anchors if _overlap(anchor, span)} & set(answers)
    if not owners:
        earliest = max((anchor.message for anchor in anchors if anchor.end <= span.start), default=0)
        latest = min((anchor.message for anchor in anchors if anchor.start >= span.end), default=answers[-1])
        owners = {place for place in answers if earliest <= place <= latest}
    if not owners or (owners & wanted and owners - wanted):
        raise uncertain("it is not clear which message a generation tag belongs to")
    return bool(owners & wanted)


def in_part(
    place: int, message: Message, training: Training, text: str, spans: list[Span], anchors: list[Anchor]
) -> list[Span]:
    """Cuts the parts of one message that are not trained out of the spans.

    What the template writes before the first part goes with that part, and anything else with the part before it.
    """
    own = [anchor for anchor in anchors if anchor.message == place]
    turn = [span for span in spans if span.message == place or any(_overlap(anchor, span) for anchor in own)]
    others = (anchor for anchor in anchors if anchor.message != place)
    if not own or not turn or any(_overlap(anchor, span) for anchor in others for span in turn):
        raise uncertain(f"the parts of message {place + 1} are not in a turn of their own")
    switches = list(_switches(message, training, text, own))
    if "tool_calls" in message:
        name = function_of(message["tool_calls"][0])["name"]
        if calls_in([name], text, turn[0].start, own[0].start):
            switches.insert(0, (0, training.calls))
        else:
            switches.append((own[-1].end, training.calls))
    cut = [span for span in spans if span not in turn]
    runs = [next(run) for _, run in itertools.groupby(switches, lambda switch: switch[1])]
    starts = [0, *(start for start, _ in runs[1:]), len(text)]
    for (start, end), (_, is_trained) in zip(itertools.pairwise(starts), runs, strict=True):
        # A token that has only its white space in a trained part belongs to the part beside it.
        piece = text[start:end]
        start += len(piece) - len(piece.lstrip()) if start else 0
        end -= len(piece) - len(piece.rstrip()) if end < len(text) else 0
        cut += [Span(max(start, span.start), min(end, span.end), place) for span in turn if is_trained]
    return sorted(span for span in cut if span.start < span.end)


def _switches(message: Message, training: Training, text: str, own: Sequence[Anchor]) -> Iterator[tuple[int, bool]]:
    """Gives places in the rendered text, each with whether it is trained from there on."""
    content, offsets, passed = text_of(message), [offset for offset, _ in training.switches], 0
    for anchor in own:
        if anchor.is_reasoning and (message.get("reasoning_content") or type(message.get("content")) is list):
            yield anchor.start, training.reasoning
            continue
        if (start := content.find(text[anchor.start : anchor.end], passed)) < 0:
            raise uncertain(f"the template changes the text of message {anchor.message + 1}")
        passed = start + anchor.end - anchor.start
        first, last = bisect.bisect_right(offsets, start) - 1, bisect.bisect_left(offsets, passed)
        for offset, is_trained in training.switches[first:last]:
            yield anchor.start + max(offset - start, 0), is_trained
