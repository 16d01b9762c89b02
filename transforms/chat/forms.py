"""Changes the form of a message, and never its text, where the template cannot render the form that it came in."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from ..errors import listed
from .messages import BadChat, Message, function_of
from .probing import Habits, as_parts
from .sandbox import Rendered, TemplateRefusal

_Call = dict[str, Any]


def in_form_taken(message: Message, place: int, habits: Habits) -> Message:
    """Given content in a form that it does not know, a template may write nothing, or Python's spelling of a list."""
    content = message.get("content")
    if content is None and "content" in message:  # a call in ShareGPT, which has no content of its own
        message = message | {"content": (content := habits.content_beside_calls)}
    takes_strings, takes_parts = habits.forms_for(message["role"])
    if type(content) is str:
        return message if takes_strings or not takes_parts else message | {"content": as_parts(content)}
    is_parts = type(content) is list and all(type(part) is dict and "type" in part for part in content)
    if not is_parts or takes_parts or not takes_strings:
        return message
    assert type(content) is list
    if len(content) > 1 or any(part["type"] != "text" for part in content):
        reason = f"message {place + 1} has its content in parts, and the template takes only a string. Join them"
        raise BadChat("content in parts", reason)
    return message | {"content": content[0]["text"] if content else ""}


def in_other_form(
    messages: list[Message], habits: Habits, render: Callable[[list[Message]], Rendered], refusal: BadChat
) -> tuple[list[Message], Rendered]:
    """Templates differ in what they need of a call: a content beside it, a wrapper, an object or JSON text."""
    filled = [
        {**it, "content": it.get("content", habits.content_beside_calls if "tool_calls" in it else "")}
        for it in messages
    ]
    forms = [messages, filled, _changing_calls(messages, _wrapped), _changing_calls(filled, _wrapped)]
    forms += [_changing_calls(it, _with_other_arguments) for it in forms]
    for place, changed in enumerate(forms):
        if place and changed not in forms[:place]:
            with contextlib.suppress(TemplateRefusal):
                return changed, render(changed)
    raise _call_without_arguments(messages) or refusal


def _call_without_arguments(messages: list[Message]) -> BadChat | None:
    """A template's own error would not name this cause."""
    for place, message in enumerate(messages):
        for function in map(function_of, message.get("tool_calls", ())):
            if "arguments" not in function:
                reason = f"a tool call of message {place + 1} has no arguments. Its keys: {listed(function)}"
                return BadChat("malformed chat", reason)
    return None


def _changing_calls(messages: list[Message], change: Callable[[_Call], _Call]) -> list[Message]:
    return [it | {"tool_calls": list(map(change, it["tool_calls"]))} if "tool_calls" in it else it for it in messages]


def _wrapped(call: _Call) -> _Call:
    if function_of(call) is not call:
        return call
    function = {key: call[key] for key in ("name", "arguments") if key in call}
    return {"type": "function", **{key: it for key, it in call.items() if key not in function}, "function": function}


def _with_other_arguments(call: _Call) -> _Call:
    function, arguments = function_of(call), function_of(call).get("arguments")
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        other = json.loads(arguments) if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)
        function = function | {"arguments": other} if arguments is not None else function
    return call | {"function": function} if function_of(call) is not call else function
