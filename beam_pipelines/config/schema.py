"""A JSON Schema of configs. The options of each transform follow from its signature."""

from typing import Any

from transforms.steps import options_schema, step_types

from .nodes import FLATTEN, GROUPS, STEP_KEYS

_STEP = {"$ref": "#/definitions/step"}


def config_schema() -> dict[str, Any]:
    """In draft 7, which is what editors know best."""
    options = {name: options_schema(step_type) for name, step_type in step_types().items()}
    ours = [{"const": name, "description": it["description"]} for name, it in options.items()]
    any_other = {"type": "string", "description": "One of Beam's transforms."}
    steps = {"type": "array", "items": _STEP}
    keys = {key: {} for key in STEP_KEYS} | {"source": _STEP, "transforms": steps, "sink": _STEP}
    keys |= {"extra_transforms": steps, "name": {"type": "string"}}
    step = {
        "type": "object",
        "properties": keys | {"type": {"anyOf": [*ours, {"enum": [*GROUPS, FLATTEN]}, any_other]}},
        "required": ["type"],
        "additionalProperties": False,
        "allOf": [_config_of(name, bool(it["required"])) for name, it in options.items()],
    }
    pipeline = {"type": "object", "properties": keys | {"type": {"enum": list(GROUPS)}}, "additionalProperties": False}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A tokenbeam config",
        "type": "object",
        "properties": {
            "pipeline": pipeline,
            "options": {"type": ["object", "null"], "description": "Beam's pipeline options, such as runner."},
            "providers": {"type": "array", "description": "Further transforms, as in Beam YAML."},
        },
        "required": ["pipeline"],
        "additionalProperties": False,
        "definitions": {"step": step, **options},
    }


def _config_of(name: str, is_needed: bool) -> dict[str, Any]:
    config = {"$ref": f"#/definitions/{name}"}
    then: dict[str, Any] = {"properties": {"config": config if is_needed else {"anyOf": [config, {"type": "null"}]}}}
    is_this_step = {"properties": {"type": {"const": name}}, "required": ["type"]}
    return {"if": is_this_step, "then": then | {"required": ["config"]} if is_needed else then}
