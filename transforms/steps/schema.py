"""A transform's options as JSON Schema."""

import inspect
from typing import Any

from ..data.documents import Json
from .arguments import Keys, adapter_for, parameters
from .step import Step


def options_schema(step_type: type[Step]) -> Json:
    """What only Python can give, such as a function or an Arrow type, is left out."""
    options, keys = parameters(step_type), step_type.option_keys
    return {
        "description": " ".join((inspect.getdoc(step_type) or "").partition("\n\n")[0].split()),
        "type": "object",
        "properties": {name: _option(step_type, name, keys.get(name), it.default) for name, it in options.items()},
        "required": [name for name, it in options.items() if it.default is inspect.Parameter.empty],
        "additionalProperties": False,
    }


def _option(step_type: type, name: str, keys: Keys | None, default: Any) -> Json:
    schema = adapter_for(step_type, name).json_schema()
    if keys:
        mapping = next(it for it in schema["anyOf"] if it["type"] == "object")
        values = mapping["additionalProperties"]
        mapping["properties"] = dict.fromkeys([*keys.required, *keys.optional], values if values is not True else {})
        mapping |= {"required": list(keys.required), "additionalProperties": False}
    return schema if default is inspect.Parameter.empty else schema | {"default": default}
