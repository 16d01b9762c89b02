"""Judges the fields of a record that are not read into its chat: its verdict, and any that the chat would lose."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import Advice, Option, quoted
from .fields import REASONING, Fields, Layout, folded, preference
from .messages import ASSISTANT, BadChat, Message, ignoring, is_filled, leaves, malformed, text_of

#: Without the fields that are null.
Record = Mapping[str, Any]

_WORD = re.compile(r"\w+|\S")
_LONG = 8  # characters, from which a text is not inside a word by chance. Some scripts have no spaces
#: Some sets have a field that says only whether the chat has reasoning, or how much.
_REASONING_SWITCHES = ("on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high")
_GOOD, _BAD = (
    ("true", "1", "1.0", "desirable", "chosen", "good"),
    ("false", "0", "0.0", "undesirable", "rejected", "bad"),
)
_VERDICTS = dict.fromkeys(_GOOD, True) | dict.fromkeys(_BAD, False)


def is_desirable(name: str, value: Any, fields: Fields) -> bool:
    """A field that is known to hold a verdict must have one. Any other may hold something else."""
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


def decoded(value: Any, fields: Fields) -> Any:
    """Gives the messages, if it is the JSON text of one or more."""
    if type(value) is str and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            items = found if type(found := json.loads(value)) is list else [found]
            if items and all(type(item) is dict and item.keys() & {fields.role, "from"} for item in items):
                return items
    return value


def is_among(text: str, texts: Sequence[str]) -> bool:
    """Whether one of the texts has its words, however they are spaced."""
    if len(text := text.strip()) > _LONG and any(text in other for other in texts):
        return True
    words = f" {' '.join(_WORD.findall(text))} "
    return not text or any(words in f" {' '.join(_WORD.findall(other))} " for other in texts)


def _said_in(value: Any, fields: Fields) -> list[str]:
    """Gives the texts in a field's value, without the roles of any messages or the types of their parts."""
    value = decoded(value, fields)
    items = value if type(value) is list else [value]
    said = [item.get("content", item.get("value", item)) if type(item) is dict else item for item in items]
    return [leaf for leaf in map(str, leaves(said, [])) if leaf != "text"]


def require_nothing_left(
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
        return str(record[name]).lower() in _REASONING_SWITCHES or all(is_among(text, texts) for text in said)
    # Some sets also have the whole chat in their own frame.
    is_a_copy = folded(name) == "prompt" and all(is_among(text, said) for text in "\n".join(texts[-2:]).split("\n"))
    return is_a_copy or all(is_among(text, texts[:-1]) for text in said)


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
