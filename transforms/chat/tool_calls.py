"""Reads tool calls and the definitions of tools, however they are stored."""

import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from ..errors import listed
from .messages import (
    ASSISTANT,
    END_THINK,
    NOT_TRAINED,
    BadChat,
    Message,
    between_tags,
    function_of,
    malformed,
    parsed,
    string,
    text_of,
    with_arguments,
)
from .train_marks import TRAINING, take_mark

Call = dict[str, Any]

_OPENING = "<tool_call>"
_BEFORE_JSON, _AFTER_JSON = re.compile(rf"{_OPENING}\s*"), re.compile(r"\s*</tool_call>\s*")


def read_calls(what: str, given: Any, wraps: bool = False) -> list[Call]:
    """Reads one call or a list of them. With `wraps`, a bare function is put into a call as OpenAI has it."""
    is_one = type(given) is dict or (type(given) is str and given.lstrip().startswith("{"))
    calls = []
    for stored in [given] if is_one else parsed(f"tool_calls of {what}", given, list):
        call = dict(parsed(where := f"a tool call of {what}", stored, dict))
        if not take_mark(where, call):
            raise malformed(f"{where} is marked as not to be trained. Mark the whole message instead")
        if function_of(call) is not call:
            calls.append(call | {"function": _function(where, function_of(call))})
        else:
            calls.append({"type": "function", "function": _function(where, call)} if wraps else _function(where, call))
    return calls


def _function(what: str, stored: Call) -> Call:
    """Gives it arguments that are an object, or the JSON text of one."""
    if not string(f"the name of {what}", stored.get("name")):
        raise malformed(f"{what} has no name")
    function = {key: value for key, value in stored.items() if key != "parameters" or "arguments" in stored}
    arguments = stored.get("arguments", stored.get("parameters"))
    if arguments is None and any(value for key, value in stored.items() if key not in ("name", "id", "type")):
        raise malformed(f"{what} has no arguments. Its keys: {listed(stored)}")
    if type(arguments) is str and arguments.lstrip().startswith('"'):  # it was stored as text twice
        arguments = parsed(f"the arguments of {what}", arguments, str)
    if arguments is None or (type(arguments) is str and arguments.strip() in ("", "null")):
        arguments = {}
    parsed(f'"arguments" in {what}', arguments, dict)
    return function | {"arguments": arguments}


def read_calling(what: str, value: Any) -> Message:
    """Reads the value of ShareGPT's `function_call`: JSON or calls in tags, with any reasoning before them."""
    said: Message = {"content": None}
    if type(value) is str and (thought := between_tags(value)):
        said["reasoning_content"], value = thought
    if type(value) is str and not value.lstrip().startswith(("{", "[")):
        if not (found := _in_tags(value)):
            raise malformed(f"{what} is a string that is not JSON, nor JSON in {_OPENING} tags")
        said["content"], value = found[0].strip() or None, found[1]
    return said | {"tool_calls": read_calls(what, value, wraps=True)}


def _in_tags(text: str) -> tuple[str, list[Any]] | None:
    """Gives the text before some calls in tags, and the calls. None unless it ends with them."""
    at = start = text.find(_OPENING, text.find(END_THINK) + 1)
    calls = []
    while start >= 0 and (opening := _BEFORE_JSON.match(text, at)):
        try:
            found, at = json.JSONDecoder().raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            return None
        if not (closing := _AFTER_JSON.match(text, at)):
            return None
        calls += found if type(found) is list else [found]
        at = closing.end()
    return (text[:start], calls) if calls and at == len(text) else None


def without_copied_calls(message: Message) -> Message:
    """Takes calls in tags out of a message's content if it also has them as `tool_calls`, as some sets do."""
    if "tool_calls" in message and (found := _in_tags(text_of(message))):
        names = [function_of(call)["name"] for call in message["tool_calls"]]
        if names == [call.get("name") if type(call) is dict else None for call in found[1]]:
            return message | {"content": found[0].rstrip()}
    return message


def with_calls_from_tags(messages: list[Message]) -> list[Message]:
    """Makes calls of the tags that end an answer in a chat with tools, unless the chat asks for such tags."""
    texts = enumerate(map(text_of, messages))
    if not (tagged := [place for place, text in texts if "<" in text and _OPENING in text]):  # the first is quicker
        return messages
    if any(messages[place]["role"] != ASSISTANT for place in tagged):
        return messages
    messages = list(messages)
    for place in tagged:
        is_text = "tool_calls" not in (message := messages[place]) and message.get(TRAINING) in (None, NOT_TRAINED)
        if is_text and (found := _in_tags(text_of(message))):
            with contextlib.suppress(BadChat):  # then it is only text in such tags
                calls = read_calls("", found[1], wraps=True)
                messages[place] = message | {"content": found[0].rstrip(), "tool_calls": calls}
    return messages


def read_tools(name: str, given: Any, are_bare: bool) -> list[Any]:
    """Reads a field of tools. `are_bare` says that it lists the functions themselves, as ShareGPT does."""
    given = [] if given == "null" else given or []
    tools = [_without_nulls(parsed("a tool", tool, dict)) for tool in parsed(name, given, list)]
    return [{"type": "function", "function": tool} if are_bare and "function" not in tool else tool for tool in tools]


def _without_nulls(value: dict[str, Any]) -> dict[str, Any]:
    """Drops the nulls that an export from Arrow gives each object. Only a default can really be null."""
    return {
        key: _without_nulls(item) if type(item) is dict else item
        for key, item in value.items()
        if item is not None or key == "default"
    }


def schema_of(function: Call) -> dict[str, Any]:
    """Gives the schema of a tool's arguments, in which `properties` has each of them."""
    schema = function.get("parameters", function.get("input_schema"))
    if type(schema) is str:
        with contextlib.suppress(BadChat):
            schema = parsed("", schema, dict)
    if type(schema) is not dict:
        return {"properties": {}}
    if type(schema.get("properties")) is dict:
        return schema
    # Some sets list the arguments themselves.
    return {"properties": {} if type(schema.get("type")) is str else schema}


def without_padding(call: Call, tools: Sequence[Any]) -> Call:
    """Leaves out each argument that is null, unless the call's tool declares it."""
    function = function_of(call)
    own = next((tool for tool in map(function_of, tools) if tool.get("name") == function["name"]), None)
    if own is None and type(function["arguments"]) is str:  # nothing says that its nulls are padding
        return call
    arguments, schema = parsed("arguments", function["arguments"], dict), schema_of(own or {})
    declared = _declared(arguments, schema)
    return call if declared == arguments else with_arguments(call, declared)


def _declared(value: Any, schema: Any) -> Any:
    """Drops the null arguments that the schema does not list. An object without listed keys stays as it is."""
    if type(schema) is not dict:
        return value
    if type(value) is list:
        return [_declared(item, schema.get("items")) for item in value]
    if type(value) is not dict or type(known := schema.get("properties")) is not dict:
        return value
    return {key: _declared(item, known.get(key)) for key, item in value.items() if item is not None or key in known}
