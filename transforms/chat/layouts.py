"""Reads a record as a chat: a list of messages, or a prompt with its completion, and the fields around them."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import Advice, Option, quoted
from .fields import Fields, Layout, folded, layout_of, no_chat
from .messages import (
    ASSISTANT,
    REASONING_FIELDS,
    SYSTEM,
    SYSTEM_ROLES,
    USER,
    BadChat,
    Chat,
    Message,
    ignoring,
    is_filled,
    malformed,
    parsed,
    string,
    text_of,
    wrong_kind,
)
from .other_fields import Record, decoded, is_among, is_desirable, require_nothing_left
from .reasoning import with_one_reasoning
from .stored_messages import read_messages
from .tool_calls import read_tools, with_calls_from_tags, without_padding
from .train_marks import TRAINING

#: The variables that each rendering sets itself.
RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt")

_PYTHON_S_SPELLING = re.compile(r"\s*\[\{'(role|content|from)': ")
#: A context of this many characters is not in its question by chance.
_LONG_CONTEXT = 40


def read_chat(record: Record, fields: Fields, existing: Callable[[], list[str]]) -> Chat | None:
    """None for a record that is marked as undesirable. `existing` gives the names of all its fields, for an error."""
    if not (layout := layout_of(tuple(record), fields)):
        raise no_chat(existing(), fields)
    if layout.labels and not all(is_desirable(name, record[name], fields) for name in layout.labels):
        return None
    for name in layout.media:
        if is_filled(record[name]):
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
        require_nothing_left(record, layout, unplaced, messages, fields)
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


def _with_completion(record: Record, layout: Layout, fields: Fields) -> tuple[list[Message], int, list[str]]:
    """Gives the messages, how many of them are only the prompt, and the fields that have found no place."""
    assert layout.completion
    unplaced, completion = [*layout.inputs, *layout.history], record[layout.completion]
    prompt = decoded(record[layout.prompt], fields) if layout.prompt else None
    if type(prompt) is str and _PYTHON_S_SPELLING.match(prompt):
        raise malformed(f"{layout.prompt} has messages as Python prints them, not as JSON")
    if fields.column or type(prompt) is not str:  # or else the answer to a question may be such JSON
        completion = decoded(completion, fields)
    ending = _as_messages(layout.completion, completion, ASSISTANT, fields)
    earlier = _stored(layout.messages, record[layout.messages], fields) if layout.messages else []
    if earlier and earlier[-1]["role"] != ASSISTANT:
        prompt = None
    elif prompt is not None and type(prompt) is not str:
        earlier, prompt = _as_messages(layout.prompt or "", prompt, USER, fields), None
    else:
        earlier = []
    if fields.column and _is_whole(ending, [text_of(earlier[-1])] if earlier else [prompt] if prompt else []):
        return (
            ending,
            0,
            [*unplaced, layout.prompt] if layout.prompt and type(record[layout.prompt]) is list else unplaced,
        )
    if earlier:
        return earlier + ending, len(earlier), unplaced
    if prompt is None:
        advice = Advice.of("Name the field that has the question with {}", Option("fields", "prompt=NAME"))
        raise BadChat("no question", f"{layout.completion} holds an answer, and no other field its question", advice)
    earlier = [message for name in layout.history for message in _history(name, record[name], fields)]
    messages = [*earlier, {"role": USER, "content": _question(prompt, record, layout)}]
    trains_history = not fields.column and folded(layout.completion) != "completion"
    return messages + ending, 0 if trains_history else len(messages), []


def _is_whole(ending: list[Message], questions: list[str]) -> bool:
    """Preference data has the whole chat in `chosen`, or only what follows the last question."""
    asked = [text_of(message) for message in ending if message["role"] == USER]
    opens_with_an_answer = ending[0]["role"] == ASSISTANT
    return bool(asked) and (not opens_with_an_answer or all(is_among(question, asked) for question in questions))


def _question(prompt: str, record: Record, layout: Layout) -> str:
    """Adds the input and the context to the prompt, unless it has them already."""
    asked = [prompt]
    for name in filter(record.get, layout.inputs):
        if type(text := record[name]) is not str:
            raise wrong_kind(name, text, "a string", ignoring(name))
        is_alpaca = folded(name) == "input" and folded(layout.prompt or "") == "instruction"
        is_at_an_end = not is_alpaca and (prompt.rstrip().endswith(text.strip()) or prompt.startswith(text.strip()))
        if is_alpaca or not ((is_at_an_end or len(text) >= _LONG_CONTEXT) and is_among(text, asked)):
            asked.append(text)
    return "\n".join(filter(None, asked))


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
    if last["role"] != ASSISTANT:
        raise malformed(f"the last message is no answer, so {name} has no place")
    key = next((key for key in REASONING_FIELDS if key not in last), "reasoning")
    return with_one_reasoning("the last message", last | {key: string(name, reasoning)}) if reasoning != "" else last


def _lacking_system_prompt(record: Record, names: Sequence[str], messages: list[Message]) -> str | None:
    has_one, lacking = messages[0]["role"] in SYSTEM_ROLES, None
    for name in names:
        with _optional(name):
            text, own = string(name, record[name] or ""), text_of(messages[0])
            is_there = (has_one or folded(name) != SYSTEM) and is_among(text, [own])
            if not text or is_there or text == lacking:
                continue
            if lacking or messages[0]["role"] == SYSTEM:
                other = f"the field {names[0]}" if lacking else "the first message"
                raise BadChat("two system prompts", f"the field {name} and {other} give different system prompts")
            lacking = text
    return lacking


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
