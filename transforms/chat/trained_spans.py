"""Narrows the assistant's turns in a rendered chat to the messages, and the parts of them, that are trained."""

import bisect
import itertools
from collections.abc import Iterator, Sequence, Set

from .marking import Anchor, uncertain
from .messages import ASSISTANT, Message, Training, function_of, text_of
from .turns import UNKNOWN, Span, calls_in


def spans_of(wanted: Set[int], messages: list[Message], spans: list[Span], anchors: list[Anchor]) -> list[Span]:
    answers = [place for place, message in enumerate(messages) if message["role"] == ASSISTANT]
    if len(wanted) == len(answers):
        return spans
    return [span for span in spans if _is_wanted(span, wanted, answers, anchors)]


def _overlap(anchor: Anchor, span: Span) -> bool:
    return anchor.start < span.end and anchor.end > span.start


def _is_wanted(span: Span, wanted: Set[int], answers: list[int], anchors: list[Anchor]) -> bool:
    """A tag does not say whose it is, but the anchors in and around it do."""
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
