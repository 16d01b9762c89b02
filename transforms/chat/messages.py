"""A chat as templates take it, whichever layout it came in."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..data.problems import Problem
from ..errors import Advice, Option, listed

Message = dict[str, Any]

ASSISTANT, USER, SYSTEM, TOOL = "assistant", "user", "system", "tool"
SYSTEM_ROLES, TOOL_ROLES = (SYSTEM, "developer"), (TOOL, "ipython")
ROLES = (*SYSTEM_ROLES, USER, ASSISTANT, *TOOL_ROLES)
#: In the order in which `transformers` looks for a message's reasoning.
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
THINK, END_THINK = "<think>", "</think>"

_KINDS = {str: "a string", int: "a number", float: "a number", bool: "a bool", list: "a list", dict: "an object"}


class Training(NamedTuple):
    """Which parts of one of the assistant's messages its author wants trained."""

    #: Places in the content, from 0 up, each with whether the text from there on is trained.
    switches: tuple[tuple[int, bool], ...] = ((0, True),)
    reasoning: bool = True
    calls: bool = True


NOT_TRAINED = Training(((0, False),), reasoning=False, calls=False)


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    variables: dict[str, Any]
    #: How many of the first messages are only the prompt.
    prompt_length: int
    #: By its place, each message that is marked as not to be trained, in whole or in part.
    marked: Mapping[int, Training]


class BadChat(Exception):
    def __init__(self, kind: str, reason: str | None = None, advice: Advice | None = None) -> None:
        self.problem = Problem(kind, reason or kind, advice)
        super().__init__(self.problem.reason)


def malformed(reason: str, advice: Advice | None = None) -> BadChat:
    return BadChat("malformed chat", reason, advice)


def wrong_kind(what: str, value: Any, expected: str, advice: Advice | None = None) -> BadChat:
    found = "null" if value is None else _KINDS.get(type(value), type(value).__name__)
    return malformed(f"{what} is {found}, not {expected}", advice)


def ignoring(name: str, condition: str = "If it is no part of the chat") -> Advice:
    return Advice.of(f"{condition}, use {{}}", Option("fields", f"ignore={name}"))


def parsed(what: str, value: Any, kind: type) -> Any:
    """Gives a value of that kind, which may be stored as JSON text."""
    if type(value) is str:
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise malformed(f"{what} is a string that is not JSON, not {_KINDS[kind]}") from None
    if type(value) is not kind:
        raise wrong_kind(what, value, _KINDS[kind])
    return value


def string(what: str, value: Any) -> str:
    if type(value) is not str:
        raise wrong_kind(what, value, "a string")
    return value


def is_filled(value: Any) -> bool:
    """Tells whether there is a value. A table may have JSON text such as "[]" where a record has none."""
    return bool(value) and value not in ("[]", "{}", "null")


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """Gives the part of a tool call, or of a tool, that has its name."""
    inner = call.get("function")
    return inner if isinstance(inner, dict) else call


def with_arguments(call: dict[str, Any], arguments: Any) -> dict[str, Any]:
    function = function_of(call) | {"arguments": arguments}
    return function if function_of(call) is call else call | {"function": function}


def are_text_parts(content: Any) -> bool:
    return type(content) is list and all(
        type(part) is dict and len(part) == 2 and part.get("type") == "text" and type(part.get("text")) is str
        for part in content
    )


def leaves(values: Iterable[Any], found: list[Any]) -> list[Any]:
    """Adds the strings and numbers inside the values to `found`."""
    for value in values:
        if type(value) is dict or type(value) is list:
            leaves(value.values() if type(value) is dict else value, found)
        elif type(value) in (str, int, float):
            found.append(value)
    return found


def text_of(message: Message) -> str:
    """Gives its content as one string."""
    content: Any = message.get("content")
    if type(content) is str:
        return content
    if message.get("role") == ASSISTANT and type(content) is list:  # whose reasoning may be a part
        content = [part for part in content if part["type"] == "text"]
    if are_text_parts(content):
        return "".join(part["text"] for part in content)
    return "\n".join(map(str, leaves([content], [])))


def all_text_of(chat: Chat) -> str:
    """Gives what its messages say, with their reasoning and the arguments of their calls."""
    texts = []
    for message in chat.messages:
        text = text_of(message)
        if message["role"] in TOOL_ROLES and "\\" in text:  # JSON text may spell its words with escapes
            with contextlib.suppress(ValueError):
                text = "\n".join(map(str, leaves([json.loads(text)], [])))
        texts += [message.get("reasoning_content", ""), text]
        for call in message.get("tool_calls", ()):
            texts += map(str, leaves([parsed("arguments", function_of(call)["arguments"], dict)], []))
    return "\n".join(filter(None, texts))


def question_of(chat: Chat) -> str:
    """Gives the first thing that the user says, or else the first message."""
    for message in chat.messages:
        if message["role"] == USER:
            return text_of(message).strip()
    return text_of(chat.messages[0]).strip()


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
    """Gives a message its reasoning once: under the keys that templates read, or between tags in its content.

    Raises BadChat if it has two that differ.
    """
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


def as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]
