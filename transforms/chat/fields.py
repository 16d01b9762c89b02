"""Tells from their names what each of a record's fields is to its chat."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..errors import Advice, ConfigError, Option, did_you_mean, listed, quoted
from .messages import BadChat

#: The usual names of the field for each purpose, as `folded` gives them.
_USUAL = {
    "messages": ("messages", "conversations", "conversation"),
    "prompt": ("instruction", "prompt", "question", "query", "problem"),
    "completion": ("output", "completion", "response", "answer", "solution"),
    "input": ("input",),
    "context": ("context",),
    "history": ("history",),
    "system": ("system", "systemprompt", "systemmessage", "systeminstruction"),
    "tools": ("tools", "functions", "availabletools"),
    "reasoning": (),
    "label": (
        *("label", "ktotag", "desirable", "chosen", "rejected", "masked"),
        *("weight", "sampleweight", "lossweight", "lossscale", "loss", "train", "training"),
    ),
}
#: A record with one of these is read so, whatever else it has.
_MAIN_LAYOUTS = (("messages",), ("conversations",), ("instruction", "output"), ("prompt", "completion"))
_MAIN_PURPOSES = ("messages", "prompt", "completion")
_OF_A_MESSAGE = ("role", "content")
_VARIABLES = "chattemplatekwargs"
_CHOSEN = re.compile("chosen(messages|conversations?|response|answer)?")
REASONING = re.compile("reasoning(content)?|thinking|thought|(complex)?cot|chainofthought")
#: These belong to a chat, but their names do not say where.
_WITHOUT_PLACE = re.compile(f"(choice|option)[sa-e1-5]|contexts|passages?|documents?|article|{REASONING.pattern}")
MEDIA = re.compile("(image|img|video|audio)s?(url|path|file|name|bytes|base64)?s?[0-9]*|jpe?g|png|webp|mp[34]|wav|flac")

_NAME_THE_COLUMN = Advice.of("Name the field that holds the chat with {}", Option("column"))
_NAME_THE_FIELDS = Advice.of(
    "Name its fields, as in {} and {}, or one that holds the whole chat with {}",
    Option("fields", "prompt=NAME"),
    Option("fields", "completion=NAME"),
    Option("column"),
)


@functools.lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """Gives the end of a field's path, without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.rpartition("/")[2].lower())


@dataclasses.dataclass(frozen=True)
class Fields:
    """The fields that the user has named."""

    named: tuple[tuple[str, str], ...] = ()  # each purpose with its field
    #: Holds a whole chat, or else the end of one.
    column: str | None = None
    ignored: frozenset[str] = frozenset()
    role: str = "role"
    content: str = "content"

    @classmethod
    def of(cls, column: str | None, fields: Mapping[str, str | Sequence[str]]) -> Self:
        named: dict[str, Any] = dict(fields)
        ignored, purposes = named.pop("ignore", ()), [*_USUAL, *_OF_A_MESSAGE, "ignore"]
        for purpose, name in named.items():
            if purpose not in purposes:
                hint = did_you_mean(purpose, purposes)
                raise ConfigError(
                    f"A chat has no part {quoted(purpose)}.{hint} Its parts: {listed(purposes)}.", "fields"
                )
            if type(name) is not str or not name or list(named.values()).count(name) > 1:
                raise ConfigError(f"The {purpose} needs one field of its own, not {name!r}.", "fields")
        keys = {purpose: named.pop(purpose) for purpose in _OF_A_MESSAGE if purpose in named}
        for purpose in _MAIN_PURPOSES:
            if column and folded(column) in _USUAL[purpose][:2] and purpose not in named:
                named[purpose], column = column, None
        if (column and "completion" in named) or ("messages" in named and named.keys() & {"prompt", "completion"}):
            raise ConfigError("Name the field of the messages, or those of the prompt and its completion.", "fields")
        return cls(tuple(named.items()), column, frozenset([ignored] if type(ignored) is str else ignored), **keys)

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.column]), *(name for _, name in self.named)]

    @property
    def main_names(self) -> list[str]:
        """The names of those that hold the chat itself."""
        named = (name for purpose, name in self.named if purpose in _MAIN_PURPOSES)
        return [*filter(None, [self.column]), *named]

    def looks_at(self, name: str) -> bool:
        """Tells whether a field that the user has not named can matter to a chat."""
        short = folded(name)
        is_known = short == _VARIABLES or any(short in usual for usual in _USUAL.values())
        has_known_kind = any(kind.fullmatch(short) for kind in (_CHOSEN, _WITHOUT_PLACE, MEDIA))
        holds_a_named_one = any(own.startswith(f"{name}/") for own in self.names)
        return (
            (is_known or has_known_kind)
            and not holds_a_named_one
            and self.ignored.isdisjoint([name, name.rpartition("/")[2]])
        )


class Layout(NamedTuple):
    """The names of a record's fields, by what they hold."""

    messages: str | None
    prompt: str | None
    #: Holds the answer to the messages or the prompt. If the user named it as the column, it may hold a whole chat.
    completion: str | None
    inputs: list[str]
    history: list[str]
    reasoning: list[str]
    system: list[str]
    tools: list[str]
    variables: list[str]
    labels: list[str]
    media: list[str]
    chosen: list[str]
    #: Beside messages, these may hold the last answer.
    answers: list[str]
    #: What these say must be in the chat already.
    others: list[str]
    #: Those for which it has a field.
    purposes: frozenset[str]

    @property
    def has_more(self) -> bool:
        """Whether there are fields to look at once the messages are known."""
        return bool(
            self.reasoning or self.system or self.tools or self.variables or self.chosen or self.answers or self.others
        )


@functools.lru_cache(maxsize=256)
def layout_of(names: tuple[str, ...], fields: Fields) -> Layout | None:
    """Gives the layout of a record whose fields that are not null have these names, or None if it holds no chat."""
    free = [name for name in names if name not in fields.names and fields.looks_at(name)]
    found = {
        purpose: [name for short in usual for name in free if folded(name) == short]
        for purpose, usual in _USUAL.items()
    }
    others = [name for name in free if _WITHOUT_PLACE.fullmatch(folded(name))]
    for purpose, name in fields.named:
        own = [name] if name in names else []
        others += found[purpose] if purpose in ("input", "context", "history") else []
        found[purpose] = own + found[purpose] if purpose in ("system", "tools", "label") else own
    messages, prompt, completion = _main_fields(found, names, fields)
    chosen = [name for name in free if _CHOSEN.fullmatch(folded(name))]
    if not (messages or completion):
        if chosen and not fields.column:
            raise preference(chosen[0])
        return None
    # Beside messages, a field with the name of a prompt is as a rule their first question in some form.
    prompts = [name for name in found["prompt"] if name != prompt and (prompt or folded(name) == "instruction")]
    is_picked = bool(fields.main_names)
    return Layout(
        messages,
        prompt,
        completion,
        [name for name in (*found["input"], *found["context"]) if name != prompt],
        found["history"],
        found["reasoning"],
        found["system"],
        found["tools"],
        [name for name in free if folded(name) == _VARIABLES],
        found["label"],
        [name for name in free if MEDIA.fullmatch(folded(name))],
        [] if is_picked else chosen,
        [] if is_picked or completion else found["completion"],
        others + ([] if is_picked and messages else prompts),
        frozenset(purpose for purpose in found if found[purpose]),
    )


def _main_fields(found: Mapping[str, list[str]], names: Sequence[str], fields: Fields) -> list[str | None]:
    """Gives the fields of the messages, the prompt and the completion."""
    named, prompts = dict(fields.named), found["prompt"] or found["input"][:1]
    lists = [] if named.keys() & {"prompt", "completion"} else found["messages"]
    if fields.column:
        before = [next(iter(lists), None), next(iter(prompts), None)]
        return [*before, fields.column] if fields.column in names else [None, None, None]
    pairs = [] if "messages" in named else [(prompt, answer) for prompt in prompts for answer in found["completion"]]
    fitting = [(name,) for name in lists] + pairs
    main = [layout for layout in fitting if tuple(map(folded, layout)) in _MAIN_LAYOUTS]
    fitting = main or fitting[: len(lists)] or [pair for pair in pairs if pair[0] == prompts[0]]
    if len(fitting) > 1:
        both = " and also ".join(" with ".join(layout) for layout in fitting)
        raise BadChat("fits two layouts", f"it has {both}, so it is not clear which is the chat", _NAME_THE_COLUMN)
    if not fitting:
        return [None, None, None]
    return [fitting[0][0], None, None] if len(fitting[0]) == 1 else [None, *fitting[0]]


def preference(chosen: str) -> BadChat:
    advice = Advice.of("To train on that answer, use {}", Option("column", chosen))
    return BadChat("preference data", f"it is preference data, with the better answer in {quoted(chosen)}", advice)


def no_chat(existing: Sequence[str], fields: Fields) -> BadChat:
    expected = (
        " with ".join(fields.main_names)
        or "messages, conversations, or a prompt, question or instruction with its answer"
    )
    return BadChat(
        "no chat", f"it holds no chat. Expected {expected}. Its fields: {listed(existing)}", _NAME_THE_FIELDS
    )
