"""Reads a record as a chat: a list of messages, or a prompt with its completion, and the fields around them."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import Advice, Option, quoted
from .fields import REASONING, Fields, Layout, folded, layout_of, no_chat, preference
from .messages import (
    ASSISTANT,
    SYSTEM,
    SYSTEM_ROLES,
    USER,
    BadChat,
    Chat,
    Message,
    ignoring,
    leaves,
    malformed,
    parsed,
    string,
    text_of,
    wrong_kind,
)
from .stored_messages import read_messages, with_reasoning
from .tool_calls import read_tools, with_calls_from_tags, without_padding
from .train_marks import TRAINING

#: Without the fields that are null.
Record = Mapping[str, Any]

#: The variables that each rendering sets itself.
RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt")

_WORD = re.compile(r"\w+|\S")
_LONG = 8  # characters, from which a text is not inside a word by chance. Some scripts have no spaces
#: Some sets have a field that says only whether the chat has reasoning, or how much.
_REASONING_SWITCHES = ("on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high")
_VERDICTS = dict.fromkeys(("true", "1", "1.0", "desirable"), True) | dict.fromkeys(
    ("false", "0", "0.0", "undesirable"), False
)


def read_chat(record: Record, fields: Fields, existing: Callable[[], list[str]]) -> Chat | None:
    """None for a record that is marked as undesirable. `existing` gives the names of all its fields, for an error."""
    if not (layout := layout_of(tuple(record), fields)):
        raise no_chat(existing(), fields)
    if layout.labels and not all(_is_desirable(name, record[name], fields) for name in layout.labels):
        return None
    for name in filter(record.get, layout.media):
        raise BadChat("not text", f"it has {quoted(name)}, and only text can be tokenized", ignoring(name))
    if layout.completion:
        messages, prompt_length, unplaced = _with_completion(record, layout, fields)
    else:
        assert layout.messages
        messages, prompt_length = _stored(layout.messages, record[layout.messages], fields), 0
        unplaced = [*layout.inputs, *layout.history]
    tools, variables = None, {}
    if unplaced or layout.has_more:
        for name in layout.reasoning:
            messages[-1] = _with_reasoning(name, record[name], messages[-1])
        if system := _lacking_system_prompt(record, layout.system, messages):
            messages.insert(0, {"role": SYSTEM, "content": system})
            prompt_length += 1
        _require_nothing_left(record, layout, [*unplaced, *layout.others], messages, fields)
        tools, variables = _tools(record, layout), _variables(record, layout)
    if tools:
        messages = with_calls_from_tags(messages)
    marked = {}
    for place, message in enumerate(messages):
        if TRAINING in message:
            marked[place] = message.pop(TRAINING)
        if "tool_calls" in message:
            message["tool_calls"] = [without_padding(call, tools or ()) for call in message["tool_calls"]]
    return Chat(messages, tools, variables, prompt_length, marked)


def _is_desirable(name: str, value: Any, fields: Fields) -> bool:
    """A field that is known to hold a verdict must have one. Any other may hold something else."""
    spelled = str(value).strip().lower()
    verdict, is_known = _VERDICTS.get(spelled), name in fields.names or folded(name) in ("ktotag", "desirable")
    if is_known and verdict is None:
        raise malformed(f"{name} is {quoted(str(value))}, not true or false", ignoring(name))
    if not is_known and folded(name) == "label" and spelled.startswith("0") and verdict is False:
        advice = Advice.of(
            "To filter such chats, use {}, and to train them, {}",
            Option("fields", f"label={name}"),
            Option("fields", f"ignore={name}"),
        )
        raise BadChat("unclear label", f"{name} is 0, which may mark a bad answer or be the number of a class", advice)
    return verdict is not False


@contextlib.contextmanager
def _optional(name: str) -> Iterator[None]:
    """Adds to an error that the field can be ignored, since it may only have the name of a chat's field."""
    try:
        yield
    except BadChat as bad:
        raise BadChat(bad.problem.kind, bad.problem.reason, bad.problem.advice or ignoring(name)) from None


def _stored(name: str, value: Any, fields: Fields) -> list[Message]:
    return read_messages(name, parsed(name, value, list), fields)


def _as_messages(name: str, value: Any, role: str, fields: Fields) -> list[Message]:
    if type(value) is str:
        return [{"role": role, "content": value}]
    if type(value) is not list and type(value) is not dict:
        raise wrong_kind(name, value, "a string or a list of messages")
    return read_messages(name, value if type(value) is list else [value], fields)


def _decoded(value: Any, fields: Fields) -> Any:
    """Gives the messages, if it is the JSON text of one or more."""
    if type(value) is str and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            items = found if type(found := json.loads(value)) is list else [found]
            if items and all(type(item) is dict and item.keys() & {fields.role, "from"} for item in items):
                return items
    return value


def _with_completion(record: Record, layout: Layout, fields: Fields) -> tuple[list[Message], int, list[str]]:
    """Gives the messages, how many of them are only the prompt, and the fields that have found no place."""
    assert layout.completion
    first, unplaced = layout.messages or layout.prompt, [*layout.inputs, *layout.history]
    stored = record[first] if first else None, record[layout.completion]
    prompt = _decoded(stored[0], fields)
    completion = _decoded(stored[1], fields) if fields.column or type(prompt) is not str else stored[1]
    # JSON text in only one of them may be a question about such JSON, or the answer to one.
    if not fields.column and (type(prompt) is str or type(completion) is str):
        prompt, completion = stored
    if first is None:
        return _stored(layout.completion, completion, fields), 0, unplaced
    ending = _as_messages(layout.completion, completion, ASSISTANT, fields)
    # Preference data has the whole chat in `chosen`, or only what follows the prompt.
    if fields.column and any(message["role"] == USER for message in ending[: 1 + (ending[0]["role"] in SYSTEM_ROLES)]):
        is_longer = layout.prompt and type(prompt) is list
        return ending, 0, [*unplaced, first] if is_longer else unplaced
    if layout.messages or type(prompt) is not str:
        messages = _stored(first, prompt, fields) if layout.messages else _as_messages(first, prompt, USER, fields)
        return messages + ending, len(messages), unplaced
    earlier = [message for name in layout.history for message in _history(name, record[name], fields)]
    asked = [prompt]
    for name in filter(record.get, layout.inputs):
        if type(record[name]) is not str:
            raise wrong_kind(name, record[name], "a string", ignoring(name))
        if (folded(first), folded(name)) == ("instruction", "input") or not _is_among(record[name], asked):
            asked.append(record[name])
    messages = [*earlier, {"role": USER, "content": "\n".join(filter(None, asked))}]
    trains_history = not fields.column and folded(layout.completion) != "completion"
    return messages + ending, 0 if trains_history else len(messages), []


def _history(name: str, value: Any, fields: Fields) -> list[Message]:
    """Reads earlier messages, or pairs of a question and its answer."""
    with _optional(name):
        items, messages = parsed(name, value or [], list), []
        if items and type(items[0]) is dict:
            return read_messages(name, items, fields)
        for number, pair in enumerate(items, 1):
            what = f"item {number} of {name}"
            if type(pair) is not list or len(pair) != 2:
                raise wrong_kind(what, pair, "a pair of a question and its answer")
            messages += [{"role": USER, "content": string(what, pair[0])}]
            messages += [{"role": ASSISTANT, "content": string(what, pair[1])}]
        return messages


def _with_reasoning(name: str, reasoning: Any, last: Message) -> Message:
    if last["role"] != ASSISTANT or last.get("reasoning_content", reasoning) != reasoning:
        raise malformed(f"the last message is no answer that lacks its reasoning, so {name} has no place")
    return with_reasoning(last, string(name, reasoning)) if reasoning != "" else last


def _is_among(text: str, texts: Sequence[str]) -> bool:
    """Whether one of the texts has its words, however they are spaced."""
    if len(text := text.strip()) > _LONG and any(text in other for other in texts):
        return True
    words = f" {' '.join(_WORD.findall(text))} "
    return not text or any(words in f" {' '.join(_WORD.findall(other))} " for other in texts)


def _lacking_system_prompt(record: Record, names: Sequence[str], messages: list[Message]) -> str | None:
    has_one, lacking = messages[0]["role"] in SYSTEM_ROLES, None
    for name in names:
        with _optional(name):
            text, own = string(name, record[name] or ""), text_of(messages[0])
            is_there = (has_one or folded(name) != SYSTEM) and _is_among(text, [own])
            if not text or is_there or text == lacking:
                continue
            if lacking or messages[0]["role"] == SYSTEM:
                other = f"the field {names[0]}" if lacking else "the first message"
                raise BadChat("two system prompts", f"the field {name} and {other} give different system prompts")
            lacking = text
    return lacking


def _said_in(value: Any, fields: Fields) -> list[str]:
    """Gives the texts in a field's value, without the roles of any messages or the types of their parts."""
    value = _decoded(value, fields)
    items = value if type(value) is list else [value]
    said = [item.get("content", item.get("value", item)) if type(item) is dict else item for item in items]
    return [leaf for leaf in map(str, leaves(said, [])) if leaf not in ("text", "[]")]


def _require_nothing_left(
    record: Record, layout: Layout, names: Sequence[str], messages: list[Message], fields: Fields
) -> None:
    """Refuses a record if one of the fields has text that is not in the messages."""
    for name in filter(record.get, layout.chosen):
        if "".join(_said_in(record[name], fields)[-1:]).strip() != text_of(messages[-1]).strip():
            raise preference(name)
    for name in filter(record.get, names):
        said, is_reasoning = _said_in(record[name], fields), bool(REASONING.fullmatch(folded(name)))
        if is_reasoning and str(record[name]).lower() in _REASONING_SWITCHES:
            continue
        texts = list(map(text_of, messages if is_reasoning else messages[:-1]))
        texts += [message.get("reasoning_content", "") for message in messages if is_reasoning]
        # A second prompt is often the first with a frame around it.
        asked = record.get(layout.prompt or "") if folded(name) == "prompt" else None
        if all(_is_among(text, texts) for text in said) or (asked and type(asked) is str and _is_among(asked, said)):
            continue
        advice = Advice.of(
            "Say what it is, as in {}, or leave it out with {}",
            Option("fields", f"{'reasoning' if is_reasoning else 'context'}={name}"),
            Option("fields", f"ignore={name}"),
        )
        has_place = type(record[name]) is str and (is_reasoning or type(record.get(layout.prompt or "")) is str)
        reason = f"the field {quoted(name)} seems to belong to the chat, and has no place in it"
        raise BadChat("a field without a place", reason, advice if has_place else ignoring(name))


def _tools(record: Record, layout: Layout) -> list[Any] | None:
    found = None
    for name in layout.tools:
        with _optional(name):
            are_bare = folded(name) == "functions" or folded(layout.messages or "") == "conversations"
            tools = read_tools(name, record[name], are_bare)
            if found and tools and found != tools:
                raise malformed(f"{layout.tools[0]} and {name} give different tools")
            found = found or tools or None
    return found


def _variables(record: Record, layout: Layout) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name in layout.variables:
        variables |= parsed(name, record[name] or {}, dict)
        for reserved in variables.keys() & RESERVED_VARIABLES:
            raise malformed(f"{name} cannot set {reserved}")
    return variables
