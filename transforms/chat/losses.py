"""Counts what a template leaves out of a chat, or garbles, without a word."""

from collections.abc import Iterator
from typing import Any

from .marking import Located
from .messages import ASSISTANT, REASONING_FIELDS, SYSTEM_ROLES, TOOL_ROLES, BadChat, Message, function_of
from .probing import Habits
from .turns import UNKNOWN, Span, calls_in

#: OLMo's messages have calls and tools as plain text.
_IN_OLMO = {"function_calls": "dropped_tool_calls", "functions": "dropped_tool_definitions"}


def is_plainly_whole(messages: list[Message], text: str) -> bool:
    """Whether each message has only content, and these stand in the text in their order. Then nothing is lost."""
    end = 0
    for message in messages:
        if len(message) != 2 or type(message.get("content")) is not str:
            return False
        content = message["content"].strip()
        if (start := text.find(content, end)) < 0:
            return False
        end = start + len(content)
    return True


def count_losses(messages: list[Message], text: str, located: Located, spans: list[Span]) -> dict[str, int]:
    """Raises BadChat if a question or an answer is lost, since the rest then makes no sense."""
    notes = [_note_for(messages[place], place, is_reasoning) for place, is_reasoning in sorted(located.dropped)]
    for place, message in enumerate(messages):
        if "tool_calls" in message:
            names = [function_of(call)["name"] for call in message["tool_calls"]]
            written = _written_for(place, text, located, spans)
            notes += ["dropped_tool_calls"] * (len(names) - calls_in(names, written, 0, len(written)))
    return {note: notes.count(note) for note in dict.fromkeys(notes)}


def _note_for(message: Message, place: int, is_reasoning: bool) -> str:
    if is_reasoning:
        return "dropped_reasoning"
    if message["role"] in SYSTEM_ROLES:
        return "dropped_system_prompts"
    if message["role"] in TOOL_ROLES:
        return "dropped_tool_results"
    if "tool_calls" in message:
        return "dropped_text_beside_tool_calls"
    reason = f"the template leaves out all or part of message {place + 1}, which is the {message['role']}'s"
    raise BadChat("the template drops content", reason)


def _written_for(place: int, text: str, located: Located, spans: list[Span]) -> str:
    """The message's turn, without the content and the reasoning, which may mention a tool too."""
    end = min((it.start for it in located.anchors if it.message > place), default=len(text))
    start = max((it.end for it in located.anchors if it.message < place and it.end <= end), default=0)
    own = [span for span in spans if span.message in (place, UNKNOWN)]
    written = "".join(text[max(span.start, start) : min(span.end, end)] for span in own)
    for anchor in located.anchors:
        if anchor.message == place:
            written = written.replace(text[anchor.start : anchor.end], "", 1)
    return written


def oddities(messages: list[Message], text: str, habits: Habits) -> Iterator[str]:
    """A note for each thing that the template wrote as `transformers` would, and hardly as its author meant."""
    for message in messages:
        content = message.get("content")
        if len(message) == 2 and content and type(content) is str:
            continue
        calls = message.get("tool_calls", ())
        thoughts = {it.strip() for key in REASONING_FIELDS if type(it := message.get(key)) is str} - {""}
        if message["role"] == ASSISTANT and not (content or calls or thoughts or "function_calls" in message):
            yield "empty_answers"
        if message["role"] in TOOL_ROLES and type(content) is dict and "'" in repr(content) and repr(content) in text:
            yield "tool_results_in_python_spelling"
        for call in calls:
            if type(function_of(call).get("arguments")) is str and habits.garbles_arguments_as_text:
                yield "tool_arguments_taken_for_a_string"
        # Only `reasoning_content` is marked.
        if any(it not in text for it in thoughts - {message.get("reasoning_content", "").strip()}):
            yield "dropped_reasoning"
        for key, note in _IN_OLMO.items():
            if type(message.get(key)) is str and message[key].strip() not in text:
                yield note


def mentions_any(tools: list[Any], text: str) -> bool:
    return any(str(function_of(tool).get("name", "")) in text for tool in tools)
