"""Checks a transform's arguments against its annotations, and describes them for the manifest."""

import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pydantic

from ..data.type_names import type_name
from ..errors import ConfigError, did_you_mean, listed
from ..storage.credentials import refuse_password, without_credentials

OnError = typing.Literal["fail", "reject"]
Path = str | os.PathLike[str]

_MOST_DISPLAYED = 500
_STRICT = pydantic.ConfigDict(strict=True, arbitrary_types_allowed=True)


class Keys(typing.NamedTuple):
    """The keys of an option that is a mapping."""

    required: Sequence[str]
    optional: Sequence[str] = ()


def parameters(transform: type) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(transform).parameters


@functools.cache
def adapter_for(transform: type, name: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(parameters(transform)[name].annotation, config=_STRICT)


def _choices(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return list(dict.fromkeys(choice for part in typing.get_args(annotation) for choice in _choices(part)))


def _expected(annotation: Any) -> str:
    if choices := _choices(annotation):
        return f"one of {listed(choices)}"
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = typing.get_args(annotation) if is_union else [annotation]
    spelled = " | ".join(kind.__name__ if isinstance(kind, type) else str(kind) for kind in kinds)
    without_modules = re.sub(r"\b(\w+\.)+", "", spelled)
    return without_modules.replace("NoneType", "None")


def _hint(value: Any, choices: list[str]) -> str:
    if isinstance(value, dict):
        has_a_cut_type = any(isinstance(text, str) and text.count("<") > text.count(">") for text in value.values())
        return " In YAML a comma ends a type early, so quote it." if has_a_cut_type else ""
    items = value if isinstance(value, list) else [value]
    if isinstance(value, list) and any(isinstance(item, bool) for item in items):
        return " In YAML, a word such as no or on needs quotes."
    unknown = [item for item in items if isinstance(item, str) and item not in choices]
    return did_you_mean(unknown[0], choices) if unknown else ""


def check_arguments(transform: type, arguments: Mapping[str, Any]) -> None:
    for name, parameter in parameters(transform).items():
        value = arguments[name]
        if value is parameter.default:
            continue
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, str):
                refuse_password(item, name)
        try:
            adapter_for(transform, name).validate_python(value)
        except pydantic.ValidationError:
            hint = _hint(value, _choices(parameter.annotation))
            found = repr(value) if len(repr(value)) < 100 else f"this {type(value).__name__}"
            message = f"{transform.__name__}: {name} must be {_expected(parameter.annotation)}, not {found}.{hint}"
            raise ConfigError(message, name) from None


def check_keys(option: str, given: Mapping[str, Any], required: Sequence[str], optional: Sequence[str] = ()) -> None:
    valid = [*optional, *required]
    for key in given:
        if key not in valid:
            hint = did_you_mean(key, valid)
            raise ConfigError(f'{option} has no key "{key}".{hint} Its keys: {listed(valid)}.', option)
    for key in required:
        if key not in given:
            raise ConfigError(f'{option} needs the key "{key}".', option)


def as_recorded(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return without_credentials(os.fspath(value))
    if isinstance(value, Mapping):
        return {str(key): as_recorded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_recorded(item) for item in value]
    if isinstance(value, pa.DataType):
        return type_name(value)
    if callable(value):
        return f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', type(value).__qualname__)}"
    return value


def as_displayed(options: Mapping[str, Any]) -> dict[str, Any]:
    """Gives options as a runner's page can show them: as numbers, or as short text without credentials."""
    recorded = as_recorded(options)
    return {
        name: value if isinstance(value, int | float) and abs(value) < 2**53 else str(value)[:_MOST_DISPLAYED]
        for name, value in recorded.items()
    }


def comma_separated(given: str | Sequence[str]) -> list[str]:
    """Gives the names in a list, or with commas between them, in lower case."""
    parts = [given] if isinstance(given, str) else given
    return [name.strip().lower() for part in parts for name in part.split(",") if name.strip()]
