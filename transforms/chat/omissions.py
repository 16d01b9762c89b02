"""Finds what a template has left out of a chat, and refuses the chat unless the user allows that."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..errors import Advice, Option, quoted
from .marking import Anchor, Located
from .messages import SYSTEM_ROLES, TOOL_ROLES, BadChat, Chat, Message, function_of, is_filled, leaves, text_of
from .sandbox import OTHER_TEMPLATE
from .tool_calls import schema_of
from .turns import UNKNOWN, Span, calls_in

Droppable = Literal[
    "reasoning",
    "system_prompts",
    "tool_calls",
    "tool_results",
    "tool_definitions",
    "text_beside_tool_calls",
    "variables",
]

#: The messages of OLMo and Phi have calls and tools as plain text.
_OWN_KEYS: dict[str, Droppable] = {
    "function_calls": "tool_calls",
    "functions": "tool_definitions",
    "tools": "tool_definitions",
}
_SOUGHT = 5  # characters: Python prepares longer for a longer search than it then searches
#: No template escapes these characters.
_PLAIN_WORD = re.compile("[A-Za-z0-9]+")


class Loss(NamedTuple):
    kind: Droppable
    what: str
    message: int = -1


def is_plainly_whole(messages: list[Message], text: str) -> bool:
    """Tells whether each message has only content, and these stand in the text in order. Then nothing is lost."""
    end = 0
    for message in messages:
        if len(message) != 2 or type(message.get("content")) is not str:
            return False
        content = message["content"].strip()
        start = text.find(content[:_SOUGHT], end)
        if start < 0 or (not text.startswith(content, start) and (start := text.find(content, start)) < 0):
            return False
        end = start + len(content)
    return True


def lost_texts(messages: list[Message], text: str, located: Located) -> list[Loss]:
    """Gives the texts that are lost. Raises BadChat for a question or an answer, since the rest then makes no sense."""
    losses = [_loss_of(messages[place], place, is_reasoning) for place, is_reasoning in sorted(located.dropped)]
    for place, message in enumerate(messages):
        for key, kind in _OWN_KEYS.items() if len(message) > 2 or "content" not in message else ():
            value = message.get(key)
            if is_filled(value) and not (type(value) is str and value.strip() in text):
                losses.append(Loss(kind, f"the {key} of message {place + 1}", place))
    return losses


def _loss_of(message: Message, place: int, is_reasoning: bool) -> Loss:
    where = f"message {place + 1}"
    if is_reasoning:
        return Loss("reasoning", f"the reasoning of {where}", place)
    if message["role"] in SYSTEM_ROLES:
        return Loss("system_prompts", f"the system prompt in {where}", place)
    if message["role"] in TOOL_ROLES:
        return Loss("tool_results", f"the tool's result in {where}", place)
    if "tool_calls" in message:
        return Loss("text_beside_tool_calls", f"the text beside the tool call of {where}", place)
    reason = f"the template leaves out all or part of {where}, which is the {message['role']}'s"
    raise BadChat("the template drops content", reason, OTHER_TEMPLATE)


def lost_settings(chat: Chat, frame: str, names: Collection[str]) -> Iterator[Loss]:
    """Gives the tools and the variables that are lost.

    `frame` is the rendered text without the turns, and `names` are those that the template reads.
    """
    if chat.tools:
        if "tools" not in names:  # a system prompt may list them itself
            frame = text_of(chat.messages[0]) if chat.messages[0]["role"] in SYSTEM_ROLES else ""
        if not _has_words_of(list(map(_described, chat.tools)), frame):
            yield Loss("tool_definitions", "all or part of the tools' definitions")
    for name, value in chat.variables.items():
        if name not in names and value and type(value) in (str, list, dict):
            yield Loss("variables", f"the variable {quoted(name)}")


def _described(tool: dict[str, Any]) -> list[Any]:
    """Gives what a model must know of a tool."""
    function = function_of(tool)
    return [function.get("name"), function.get("description"), *schema_of(function)["properties"]]


def frame_of(text: str, messages: list[Message], located: Located | None, spans: list[Span]) -> str:
    """Gives the text without the spans, and without what anyone but the system says."""
    anchors = located.anchors if located else []
    said = [anchor for anchor in anchors if messages[anchor.message]["role"] not in SYSTEM_ROLES]
    return _text_between(text, 0, len(text), [*said, *spans])


def _text_between(text: str, start: int, end: int, holes: Iterable[Anchor | Span]) -> str:
    """Gives a stretch of the text, with a space in place of each hole."""
    pieces = []
    for first, last in sorted(hole[:2] for hole in holes):
        pieces.append(text[start : min(first, end)])
        start = max(start, last)
    return " ".join([*pieces, text[start:end]])


def _has_words_of(value: Any, text: str) -> bool:
    """Tells whether the text has the first word of each string and integer in the value."""
    texts = [str(leaf) for leaf in leaves([value], []) if type(leaf) is not float]  # which has several spellings
    return all(word[0] in text for word in map(_PLAIN_WORD.search, texts) if word)


def lost_calls(messages: list[Message], text: str, located: Located, spans: list[Span]) -> Iterator[Loss]:
    """Gives the calls that are lost. Without `spans`, one may stand anywhere between the messages around it."""
    for place, message in enumerate(messages):
        if "tool_calls" in message:
            functions = list(map(function_of, message["tool_calls"]))
            written = _written_for(place, text, located, spans or [Span(0, len(text), UNKNOWN)])
            named = calls_in([function["name"] for function in functions], written, 0, len(written))
            for number, function in enumerate(functions):
                if number >= named or not _has_words_of(function["arguments"], written):
                    yield Loss("tool_calls", f"the call of {quoted(function['name'])} in message {place + 1}", place)


def _written_for(place: int, text: str, located: Located, spans: list[Span]) -> str:
    """Gives the message's turn, without the content and the reasoning, which may mention a tool too."""
    end = min((anchor.start for anchor in located.anchors if anchor.message > place), default=len(text))
    start = max((anchor.end for anchor in located.anchors if anchor.message < place and anchor.end <= end), default=0)
    own = [anchor for anchor in located.anchors if anchor.message == place]
    turn = (span for span in spans if span.message in (place, UNKNOWN) and span.start < end and span.end > start)
    return " ".join(_text_between(text, max(span.start, start), min(span.end, end), own) for span in turn)


def refuse_unless_allowed(losses: Sequence[Loss], allowed: Collection[str]) -> None:
    firsts: dict[str, str] = {}
    for loss in losses:
        if loss.kind not in allowed:
            firsts.setdefault(loss.kind, loss.what)
    if firsts:
        *earlier, last = firsts.values()
        advice = Advice.of(
            "Give one that writes all of it with {}, or train on the rest with {}",
            Option("template"),
            Option("allow_dropped", ",".join(firsts)),
        )
        reason = f"the template leaves out {', '.join(earlier)}{' and ' if earlier else ''}{last}"
        raise BadChat(f"the template drops {next(iter(firsts)).replace('_', ' ')}", reason, advice)
