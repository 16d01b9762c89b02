"""Reads messages as OpenAI, ShareGPT, Axolotl and LLaMA-Factory store them."""

import itertools
import re
from typing import Any

from ..errors import Advice, Option, did_you_mean, listed, quoted
from .fields import MEDIA, Fields, folded
from .messages import (
    ASSISTANT,
    REASONING_FIELDS,
    ROLES,
    TOOL,
    TOOL_ROLES,
    USER,
    BadChat,
    Message,
    Training,
    are_text_parts,
    ignoring,
    is_filled,
    malformed,
    parsed,
    string,
    text_of,
    with_one_reasoning,
    wrong_kind,
)
from .tool_calls import read_calling, read_calls, without_copied_calls
from .train_marks import DETAILS, TRAINING, take_mark, training_of

_CALLER = "function_call"
_ROLE_OF = {role: role for role in ROLES} | {
    "human": USER,
    "gpt": ASSISTANT,
    "model": ASSISTANT,
    _CALLER: ASSISTANT,
    "function": TOOL,
    "observation": TOOL,
}
_SPEAKERS = {speaker: role for speaker, role in _ROLE_OF.items() if speaker != _CALLER}
_TEXT, _REASONING, _CALL = "text", "reasoning", "tool_call"
_KIND_OF_PART = {
    **dict.fromkeys((_TEXT, "input_text", "output_text"), _TEXT),
    **dict.fromkeys((_REASONING, "thinking"), _REASONING),
    _CALL: _CALL,
}
#: Keys of a message that hold a part of it which no template reads.
_WITHOUT_PLACE = re.compile(
    "thoughts?|think|thinkingblocks|reasoning(content|details)|cot|analysis|toolcalls?|functioncall|toolplan|context"
    "|attachments"
)
_READ = {"role", "content", "tool_calls", "tool_call_id", "name", *REASONING_FIELDS}
_ABOUT_CALLS = ("tool_calls", _CALLER, "function_calls")
_NAME_THE_KEYS = Advice.of(
    "If its keys have other names, give them as in {} and {}",
    Option("fields", "role=NAME"),
    Option("fields", "content=NAME"),
)


def read_messages(field: str, items: list[Any], fields: Fields) -> list[Message]:
    if not items:
        raise malformed(f"{field} is empty")
    return [
        _plain(item) or _message(f"message {number} of {field}", item, fields) for number, item in enumerate(items, 1)
    ]


def _plain(item: Any) -> Message | None:
    """Reads the usual message, which has only a role and a text. Python compares our own strings faster than JSON's."""
    if type(item) is not dict or len(item) != 2:
        return None
    role, content = (item["from"], item.get("value")) if "from" in item else (item.get("role"), item.get("content"))
    if type(content) is str and type(role) is str and role in _SPEAKERS:
        return {"role": _SPEAKERS[role], "content": content}
    return None


def _message(what: str, item: Any, fields: Fields) -> Message:
    # `transformers` drops null keys too. Many templates would take an empty list for a call.
    message = {
        key: value
        for key, value in parsed(what, item, dict).items()
        if value is not None and (key not in _ABOUT_CALLS or is_filled(value)) and key not in fields.ignored
    }
    message = _with_role_and_content(what, message, fields)
    if len(message) == 2 and type(message.get("content")) is str:
        return message
    details, is_trained, parts = message.pop(DETAILS, None), take_mark(what, message), None
    if "tool_calls" in message:
        message["tool_calls"] = read_calls(what, message["tool_calls"])
    elif _CALLER in message:
        message["tool_calls"] = read_calls(what, message.pop(_CALLER), wraps=True)
    for key, value in message.items():
        if key not in _READ and is_filled(value):
            _require_no_part(what, key, value)
    if _are_parts(content := message.get("content"), message["role"]):
        message, parts = _with_parts(what, message, fields)
    elif content is not None and type(content) is not str and message["role"] not in TOOL_ROLES:
        raise wrong_kind(f"the content of {what}", content, "a string or a list of parts")
    if not details and not (parts and len(parts.switches) > 1):  # whose places are in the content as it is stored
        message = without_copied_calls(message)
    message = with_one_reasoning(what, message)
    if message.get("content") is None and not (message["role"] == ASSISTANT and _says_more(message)):
        raise malformed(f"{what} has no content. Its keys: {listed(message)}", _NAME_THE_KEYS)
    if message["role"] != ASSISTANT:
        if "tool_calls" in message:
            raise malformed(f"{what} has tool calls, and is the {message['role']}'s")
    elif training := training_of(what, message, is_trained, details, parts):
        message[TRAINING] = training
        if len(training.switches) > 1:  # whose places are in one string
            message["content"] = text_of(message)
    return message


def _require_no_part(what: str, key: str, value: Any) -> None:
    """Refuses another key of a message if it holds some of that message."""
    if MEDIA.fullmatch(folded(key)):
        raise BadChat("not text", f"{what} has {quoted(key)}, and only text can be tokenized", ignoring(key))
    has_calls_inside = type(value) is dict and any(value.get(inner) for inner in _ABOUT_CALLS)
    if _WITHOUT_PLACE.fullmatch(folded(key)) or has_calls_inside or (key, value) == ("channel", "analysis"):
        raise malformed(f"{what} has {quoted(key)}, which templates do not read", ignoring(key))


def _says_more(message: Message) -> bool:
    return bool(message.get("reasoning_content") or "tool_calls" in message or "function_calls" in message)


def _with_role_and_content(what: str, message: Message, fields: Fields) -> Message:
    is_sharegpt = fields.role not in message and "from" in message
    given = message.pop("from" if is_sharegpt else fields.role, None)
    if given is None:
        raise malformed(f"{what} has no role. Its keys: {listed(message)}", _NAME_THE_KEYS)
    speaker = given.strip().lower() if type(given) is str else ""
    if speaker not in _ROLE_OF:
        hint = did_you_mean(str(given), _ROLE_OF).removesuffix(".") or f" Expected {listed(_ROLE_OF)}"
        raise BadChat("unknown role", f"{what} has the role {quoted(str(given))}.{hint}")
    key = fields.content if fields.content in message else "value" if "value" in message or is_sharegpt else None
    if key and key not in message and not message.keys() & {"tool_calls", _CALLER}:
        raise malformed(f"{what} has no {key}. Its keys: {listed(message)}", _NAME_THE_KEYS)
    said = {"content": message.pop(key)} if key in message else {}
    if speaker == _CALLER and said:
        said = read_calling(f"the call in {what}", said["content"])
    return {"role": _ROLE_OF[speaker]} | said | {name: value for name, value in message.items() if name not in said}


def _are_parts(content: Any, role: str) -> bool:
    """Tells a list of parts from a tool's result, which may be a list of objects with a type of their own."""
    if type(content) is not list or not all(type(part) is dict and "type" in part for part in content):
        return False
    return role not in TOOL_ROLES or (bool(content) and all(map(_is_part_of_a_result, content)))


def _is_part_of_a_result(part: dict[str, Any]) -> bool:
    kind, keys = str(part["type"]), {key for key, value in part.items() if value is not None} - {"type"}
    if MEDIA.fullmatch(folded(kind)):
        return not keys or bool(keys & {kind, "value", "source", "data"})
    return kind in _KIND_OF_PART and keys <= {"text", "value", "content", "cache_control", "annotations"}


def _with_parts(what: str, message: Message, fields: Fields) -> tuple[Message, Training]:
    """Moves reasoning and calls out of the content. Also gives what the parts say about training."""
    found: dict[str, list[tuple[Any, bool]]] = {_TEXT: [], _REASONING: [], _CALL: []}
    for stored in message["content"]:
        part = {key: value for key, value in stored.items() if value is not None and key not in fields.ignored}
        name, where = str(stored["type"]), f"a part of {what}"
        kind = _KIND_OF_PART.get(name)
        if not kind or (kind != _TEXT and message["role"] != ASSISTANT):
            is_media = MEDIA.search(folded(name))
            why = "and only text can be tokenized" if is_media else f"which is none of {listed(_KIND_OF_PART)}"
            why = "which only the assistant's may have" if kind else why
            raise BadChat("not text", f"{what} has a part of the type {quoted(name)}, {why}")
        if kind == _REASONING and (found[_TEXT] or found[_CALL]):
            raise malformed(f"{what} has reasoning after its answer, and templates write it before")
        value = next((part[key] for key in (name, "text", "value", "content") if key in part), None)
        if kind == _REASONING and are_text_parts(value):
            value = text_of({"content": value})
        value = read_calls(what, value, wraps=True) if kind == _CALL else string(f"the text of {where}", value)
        found[kind].append((value, take_mark(where, part)))
    texts = [text for text, _ in found[_TEXT]]
    has_usual_parts = all(part["type"] == _TEXT and part.get("text") is not None for part in message["content"])
    content = [{"type": _TEXT, "text": text} for text in texts] if has_usual_parts and texts else "".join(texts)
    message = message | {"content": content}
    if found[_REASONING]:
        message[_REASONING if "reasoning_content" in message else "reasoning_content"] = "".join(
            text for text, _ in found[_REASONING]
        )
    if calls := [call for some, _ in found[_CALL] for call in some]:
        message["tool_calls"] = message.get("tool_calls", []) + calls
    marks = {kind: {is_trained for _, is_trained in found[kind]} for kind in (_REASONING, _CALL)}
    if any(len(different) > 1 for different in marks.values()):
        raise malformed(f"{what} marks only some of its reasoning, or of its calls, to be trained")
    starts = itertools.accumulate(map(len, texts), initial=0)
    switches = tuple(zip(starts, (is_trained for _, is_trained in found[_TEXT]), strict=False))
    return message, Training(switches or ((0, True),), False not in marks[_REASONING], False not in marks[_CALL])
