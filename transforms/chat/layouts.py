"""Reads a record as a chat, and refuses it if one of its other fields has a part that the chat would lose."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import Advice, Option, quoted
from .fields import REASONING, Fields, Layout, folded, layout_of, no_chat, preference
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
    leaves,
    malformed,
    parsed,
    string,
    text_of,
    with_one_reasoning,
    wrong_kind,
)
from .stored_messages import read_messages
from .tool_calls import read_tools, with_calls_from_tags, without_padding
from .train_marks import TRAINING

#: Without the fields that are null.
Record = Mapping[str, Any]

#: The variables that each rendering sets itself.
RESERVED_VARIABLES = ("messages", "tools", "add_generation_prompt")

_PYTHON_S_SPELLING = re.compile(r"\s*\[\{'(role|content|from)': ")
#: A context of this many characters is not in its question by chance.
_LONG_CONTEXT = 40
_WORD = re.compile(r"\w+|\S")
_LONG = 8  # characters, from which a text is not inside a word by chance. Some scripts have no spaces
#: Some sets have a field that says only whether the chat has reasoning, or how much.
_REASONING_SWITCHES = ("on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high")
_VERDICTS = {
    **dict.fromkeys(("true", "1", "1.0", "desirable", "chosen", "good"), True),
    **dict.fromkeys(("false", "0", "0.0", "undesirable", "rejected", "bad"), False),
}


def read_chat(record: Record, fields: Fields, existing: Callable[[], list[str]]) -> Chat | None:
    """Gives a record's chat, unless it is marked as undesirable. `existing` names all its fields, for an error."""
    if not (layout := layout_of(tuple(record), fields)):
        raise no_chat(existing(), fields)
    if layout.labels and not all(_is_desirable(name, record[name], fields) for name in layout.labels):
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
        _require_nothing_left(record, layout, unplaced, messages, fields)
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
    prompt = _decoded(record[layout.prompt], fields) if layout.prompt else None
    if type(prompt) is str and _PYTHON_S_SPELLING.match(prompt):
        raise malformed(f"{layout.prompt} has messages as Python prints them, not as JSON")
    if fields.column or type(prompt) is not str:  # or else the answer to a question may be such JSON
        completion = _decoded(completion, fields)
    ending = _as_messages(layout.completion, completion, ASSISTANT, fields)
    earlier = _stored(layout.messages, record[layout.messages], fields) if layout.messages else []
    if earlier and earlier[-1]["role"] != ASSISTANT:
        prompt = None
    elif prompt is not None and type(prompt) is not str:
        earlier, prompt = _as_messages(layout.prompt or "", prompt, USER, fields), None
    else:
        earlier = []
    if fields.column and _is_whole(ending, [text_of(earlier[-1])] if earlier else [prompt] if prompt else []):
        if layout.prompt and type(record[layout.prompt]) is list:
            unplaced.append(layout.prompt)
        return ending, 0, unplaced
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
    """Tells whether a field has the whole chat, as `chosen` may, or only what follows the last question."""
    asked = [text_of(message) for message in ending if message["role"] == USER]
    opens_with_an_answer = ending[0]["role"] == ASSISTANT
    return bool(asked) and (not opens_with_an_answer or all(_is_among(question, asked) for question in questions))


def _question(prompt: str, record: Record, layout: Layout) -> str:
    """Adds the input and the context to the prompt, unless it has them already."""
    asked = [prompt]
    for name in filter(record.get, layout.inputs):
        if type(text := record[name]) is not str:
            raise wrong_kind(name, text, "a string", ignoring(name))
        is_alpaca = folded(name) == "input" and folded(layout.prompt or "") == "instruction"
        is_at_an_end = not is_alpaca and (prompt.rstrip().endswith(text.strip()) or prompt.startswith(text.strip()))
        if is_alpaca or not ((is_at_an_end or len(text) >= _LONG_CONTEXT) and _is_among(text, asked)):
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
            is_there = (has_one or folded(name) != SYSTEM) and _is_among(text, [own])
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


def _is_desirable(name: str, value: Any, fields: Fields) -> bool:
    """Reads a field's verdict. One that is known to hold a verdict must have one; others may hold anything."""
    if folded(name) in ("chosen", "rejected", "masked") and name not in fields.names:
        # As a rule these hold an answer. Only a bool is a verdict.
        return value is not False if folded(name) == "chosen" else value is not True
    spelled = str(value).strip().lower()
    verdict, is_known = _VERDICTS.get(spelled), name in fields.names or folded(name) in ("ktotag", "desirable")
    if is_known and verdict is None:
        raise malformed(f"{name} is {quoted(str(value))}, not true or false", ignoring(name))
    if not is_known and folded(name) == "label" and spelled in ("0", "0.0", "bad"):
        advice = Advice.of(
            "To filter such chats, use {}, and to train them, {}",
            Option("fields", f"label={name}"),
            Option("fields", f"ignore={name}"),
        )
        raise BadChat("unclear label", f"{name} is {spelled}, which may mark a bad answer or name a class", advice)
    return verdict is not False


def _decoded(value: Any, fields: Fields) -> Any:
    """Gives the messages, if it is the JSON text of one or more."""
    if type(value) is str and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            items = found if type(found := json.loads(value)) is list else [found]
            if items and all(type(item) is dict and item.keys() & {fields.role, "from"} for item in items):
                return items
    return value


def _is_among(text: str, texts: Sequence[str]) -> bool:
    """Tells whether one of the texts has its words, however they are spaced."""
    if len(text := text.strip()) > _LONG and any(text in other for other in texts):
        return True
    words = f" {' '.join(_WORD.findall(text))} "
    return not text or any(words in f" {' '.join(_WORD.findall(other))} " for other in texts)


def _said_in(value: Any, fields: Fields) -> list[str]:
    """Gives the texts in a field's value, without the roles of any messages or the types of their parts."""
    value = _decoded(value, fields)
    items = value if type(value) is list else [value]
    said = [item.get("content", item.get("value", item)) if type(item) is dict else item for item in items]
    return [leaf for leaf in map(str, leaves(said, [])) if leaf != "text"]


def _require_nothing_left(
    record: Record, layout: Layout, unplaced: Sequence[str], messages: list[Message], fields: Fields
) -> None:
    """Refuses a record if one of its other fields has text that belongs in the messages, and is not there."""
    last = text_of(messages[-1]).strip()
    for name in layout.chosen:
        if (said := _said_in(record[name], fields)) and said[-1].strip() not in ("", last):
            raise preference(name)
    for name in layout.answers if messages[-1]["role"] != ASSISTANT else ():
        if is_filled(record[name]):
            advice = Advice.of("To train on it, use {}", Option("column", name))
            raise BadChat("an answer apart", f"its messages end without an answer, and it has {quoted(name)}", advice)
    for name in (*unplaced, *layout.others):
        if is_filled(record[name]) and not _is_in_chat(name, record, messages, fields):
            reason = f"the field {quoted(name)} seems to belong to the chat, and has no place in it"
            raise BadChat("a field without a place", reason, _placing(name, record, layout))


def _is_in_chat(name: str, record: Record, messages: list[Message], fields: Fields) -> bool:
    said, texts = _said_in(record[name], fields), list(map(text_of, messages))
    if REASONING.fullmatch(folded(name)):
        texts += [message.get("reasoning_content", "") for message in messages]
        return str(record[name]).lower() in _REASONING_SWITCHES or all(_is_among(text, texts) for text in said)
    # Some sets also have the whole chat in their own frame.
    is_a_copy = folded(name) == "prompt" and all(_is_among(text, said) for text in "\n".join(texts[-2:]).split("\n"))
    return is_a_copy or all(_is_among(text, texts[:-1]) for text in said)


def _placing(name: str, record: Record, layout: Layout) -> Advice:
    free = [purpose for purpose in ("context", "input") if purpose not in layout.purposes]
    if REASONING.fullmatch(folded(name)):
        free = ["reasoning"]
    elif layout.messages or type(record.get(layout.prompt or "")) is not str:
        free = []
    if not free or type(record[name]) is not str:
        return ignoring(name)
    return Advice.of(
        "Say what it is, as in {}, or leave it out with {}",
        Option("fields", f"{free[0]}={name}"),
        Option("fields", f"ignore={name}"),
    )
