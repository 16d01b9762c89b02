"""Brings each message into the form that the template writes properly. Its text stays the same."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from .messages import (
    ASSISTANT,
    NOT_TRAINED,
    SYSTEM,
    TOOL,
    TOOL_ROLES,
    BadChat,
    Chat,
    Message,
    are_text_parts,
    as_parts,
    between_tags,
    function_of,
    text_of,
    with_arguments,
    with_reasoning,
    without_reasoning_keys,
)
from .probing import END_RESULT, RESULT, Habits
from .sandbox import Rendered, TemplateRefusal

_Call = dict[str, Any]
#: For the roles that only some templates know, the one that the others take instead.
_USUAL_ROLE = {"developer": SYSTEM, "ipython": TOOL}


def in_form_taken(chat: Chat, habits: Habits) -> Chat:
    """Converts a chat for the template, which may write a form that it does not know as Python does, or not at all."""
    messages, tools = list(chat.messages), chat.tools
    for place, message in enumerate(messages):
        if habits.needs_reasoning_apart and chat.marked.get(place, NOT_TRAINED) == NOT_TRAINED:
            messages[place] = message = _with_reasoning_apart(message)
        if len(message) == 2 and type(message.get("content")) is str and message["role"] in habits.plain_roles:
            continue
        messages[place] = _message(message, habits)
        if len(calls := message.get("tool_calls", ())) > 1 and not habits.writes_call_ids:
            results = slice(place + 1, place + 1 + len(calls))
            messages[results] = _in_order_of(calls, messages[results])
    if tools and any(function_of(tool) is tool for tool in tools) and not habits.writes_bare_tools:
        tools = [{"type": "function", "function": tool} if function_of(tool) is tool else tool for tool in tools]
    return Chat(messages, tools, *chat[2:])


def _with_reasoning_apart(message: Message) -> Message:
    """Moves reasoning out of its tags, which a template with another way to write it would put into the answer."""
    if message["role"] == ASSISTANT and (found := between_tags(text_of(message))):
        return with_reasoning(message | {"content": found[1]}, found[0])
    return message


def _in_order_of(calls: list[_Call], results: list[Message]) -> list[Message]:
    """Sorts results as their calls are, since without ids only their order tells which is which call's."""
    order, own = [str(call.get("id")) for call in calls], [str(result.get("tool_call_id")) for result in results]
    if sorted(order) != sorted(own) or any(result["role"] not in TOOL_ROLES for result in results):
        return results
    return [result for _, result in sorted(zip(own, results, strict=True), key=lambda pair: order.index(pair[0]))]


def _message(message: Message, habits: Habits) -> Message:
    role = message["role"]
    if role in _USUAL_ROLE and role not in habits.strings:
        message = message | {"role": (role := _USUAL_ROLE[role])}
    if role in TOOL_ROLES:
        message = message | {"content": _result(message["content"], habits)}
    elif "tool_calls" in message:
        message = _calling(message, habits)
    content, (takes_strings, takes_parts) = message.get("content"), habits.forms_for(role)
    if role == ASSISTANT and message.get("reasoning_content") and habits.needs_reasoning_as_part:
        parts = [{"type": "thinking", "thinking": message["reasoning_content"]}, *as_parts(text_of(message))]
        return without_reasoning_keys(message) | {"content": parts}
    if type(content) is str:
        return message if takes_strings or not takes_parts else message | {"content": as_parts(content)}
    if content and are_text_parts(content) and (not takes_parts or not habits.writes_every_part(role)):
        return message | {"content": as_parts(text_of(message)) if takes_parts else text_of(message)}
    return message


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _result(content: Any, habits: Habits) -> Any:
    if type(content) is not str and not (content and are_text_parts(content)):
        kind: type = type(content)
        return content if habits.writes_result(kind) else _as_json(content)
    text = text_of({"content": content}).strip()
    if text.startswith(RESULT) and text.endswith(END_RESULT) and habits.wraps_results:
        return text.removeprefix(RESULT).removesuffix(END_RESULT).strip("\n")
    return content


def _calling(message: Message, habits: Habits) -> Message:
    def in_form(call: _Call) -> _Call:
        if type(arguments := function_of(call)["arguments"]) is habits.arguments_type:
            return call
        return with_arguments(call, json.loads(arguments) if type(arguments) is str else _as_json(arguments))

    changed = message | {"tool_calls": list(map(in_form, message["tool_calls"]))}
    if not message.get("content") and ("content" in message or habits.content_beside_calls is None):
        changed["content"] = habits.content_beside_calls
    return changed


def in_other_form(
    messages: list[Message], habits: Habits, render: Callable[[list[Message]], Rendered], refusal: BadChat
) -> tuple[list[Message], Rendered]:
    """Renders a refused chat in another form. Some templates need a content in every message, or wrapped calls."""
    filled = [
        {"content": habits.content_beside_calls if "tool_calls" in message else ""} | message for message in messages
    ]
    forms = [messages, filled, _wrapping_calls(messages), _wrapping_calls(filled)]
    for place, changed in enumerate(forms):
        if place and changed not in forms[:place]:
            with contextlib.suppress(TemplateRefusal):
                return changed, render(changed)
    raise refusal


def _wrapping_calls(messages: list[Message]) -> list[Message]:
    return [
        message | {"tool_calls": list(map(_wrapped, message["tool_calls"]))} if "tool_calls" in message else message
        for message in messages
    ]


def _wrapped(call: _Call) -> _Call:
    if function_of(call) is not call:
        return call
    function = {key: call[key] for key in ("name", "arguments")}
    rest = {key: value for key, value in call.items() if key not in function}
    return {"type": "function", **rest, "function": function}
