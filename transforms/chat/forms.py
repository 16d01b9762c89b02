"""Changes the form of a message, and never its text, where the template cannot render the form that it came in."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from .messages import BadChat, Message, function_of
from .probing import Habits, as_parts
from .sandbox import Rendered, TemplateRefusal


def in_form_taken(message: Message, place: int, habits: Habits) -> Message:
    """Given content in a form that it does not know, a template may write nothing, or Python's spelling of a list."""
    content = message.get("content")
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
    messages: list[Message], render: Callable[[list[Message]], Rendered], refusal: BadChat
) -> tuple[list[Message], Rendered]:
    """Some templates need a call's arguments as an object and some as JSON text, and some need an empty content."""
    filled = [{**it, "content": it.get("content", "")} for it in messages]
    for changed in (filled, _swapping_arguments(messages), _swapping_arguments(filled)):
        if changed != messages:
            with contextlib.suppress(TemplateRefusal):
                return changed, render(changed)
    raise refusal


def _swapping_arguments(messages: list[Message]) -> list[Message]:
    def swapped(call: dict[str, Any]) -> dict[str, Any]:
        function, arguments = function_of(call), function_of(call).get("arguments")
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            other = json.loads(arguments) if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)
            function = function | {"arguments": other} if arguments is not None else function
        return call | {"function": function} if function_of(call) is not call else function

    return [it | {"tool_calls": list(map(swapped, it["tool_calls"]))} if "tool_calls" in it else it for it in messages]
