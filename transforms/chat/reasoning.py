"""Gives a message its reasoning once: under the keys that templates read, or between tags in its content."""

from ..errors import listed
from .messages import END_THINK, REASONING_FIELDS, THINK, Message, ignoring, malformed, string, text_of


def between_tags(text: str) -> tuple[str, str] | None:
    """Gives the reasoning that the text starts with, and the rest."""
    if not (text := text.lstrip()).startswith(THINK):
        return None
    reasoning, end, rest = text.removeprefix(THINK).partition(END_THINK)
    return (reasoning.strip(), rest.lstrip()) if end else None


def with_reasoning(message: Message, reasoning: str) -> Message:
    return message | dict.fromkeys(message.keys() & REASONING_FIELDS | {"thinking", "reasoning_content"}, reasoning)


def without_reasoning_keys(message: Message) -> Message:
    return {key: value for key, value in message.items() if key not in REASONING_FIELDS}


def with_one_reasoning(what: str, message: Message) -> Message:
    """Raises BadChat if the message has two that differ."""
    if message.keys().isdisjoint(REASONING_FIELDS):
        return message
    keys = [key for key in REASONING_FIELDS if key in message]
    given = [_without_tags(string(f"the reasoning of {what}", message[key])) for key in keys]
    inline = between_tags(text_of(message))
    if len({text.strip() for text in (*given, *(inline or ())[:1])} - {""}) > 1:
        filled = [key for key in keys if message[key]]
        reason = f"{what} has different reasoning in {listed([*filled, *(['content'] if inline else [])])}"
        raise malformed(reason, ignoring(filled[-1]))
    reasoning = next(filter(str.strip, given), given[0])
    if (inline and (inline[0] or not reasoning.strip())) or (END_THINK in text_of(message) and not reasoning.strip()):
        return without_reasoning_keys(message)
    return with_reasoning(message | {"content": inline[1]} if inline else message, reasoning)


def _without_tags(reasoning: str) -> str:
    found = between_tags(reasoning)
    return found[0] if found and not found[1] else reasoning
