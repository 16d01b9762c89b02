"""The flags of `tokenbeam tokenize` that go with `--chat`."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from transforms.errors import ConfigError

from .inputs import named_value

_PYTHON_WORDS = {"True": True, "False": False, "None": None}


@dataclasses.dataclass
class ChatFlags:
    """Each has the name of its option of ChatEncode."""

    template: str | None
    fields: Sequence[str]
    allow_dropped: Sequence[str]
    train_on: str | None
    max_length: int | None
    too_long: str | None
    date: str | None
    variables: Sequence[str]
    special_tokens: str | None

    def options(self) -> dict[str, Any]:
        """Those that were given."""
        pairs = (
            named_value("--variables", pair, "name=value, such as enable_thinking=false") for pair in self.variables
        )
        given = vars(self) | {"variables": {name: _typed(value) for name, value in pairs}}
        fields = [named_value("--field", pair, "part=name, such as prompt=q") for pair in self.fields]
        ignored = [name for part, name in fields if part == "ignore"]
        given["fields"] = dict(fields) | ({"ignore": ignored} if ignored else {})
        given["allow_dropped"] = [kind.replace("-", "_") for kinds in self.allow_dropped for kind in kinds.split(",")]
        return {name: value for name, value in given.items() if value}


def flag_of(option: str) -> str:
    return "--field" if option == "fields" else f"--{option.replace('_', '-')}"


def _typed(value: str) -> Any:
    """The text "false" would count as true in a template."""
    try:
        return _PYTHON_WORDS[value] if value in _PYTHON_WORDS else json.loads(value)
    except ValueError:
        return value


def take_chat_flags(flags: dict[str, Any]) -> ChatFlags | None:
    """Removes them from `flags`. None without `--chat`."""
    shared = {name: flags[name] for name in ("special_tokens", "too_long")}
    own = [field.name for field in dataclasses.fields(ChatFlags) if field.name not in shared]
    chat = ChatFlags(**{name: flags.pop(name) for name in own}, special_tokens=None, too_long=None)
    if flags.pop("chat"):
        return dataclasses.replace(chat, **shared)
    for name in chat.options():
        hint = " To filter long documents, use --max-tokens." if name == "max_length" else ""
        raise ConfigError(f"{flag_of(name)} needs --chat.{hint}")
    return None
