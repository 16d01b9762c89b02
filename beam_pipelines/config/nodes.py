"""Checks a config's pipeline, makes those of its steps that are ours, and follows each reader's rows through it."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from transforms.errors import did_you_mean, listed
from transforms.steps import ColumnStep, Elements, ReadStep, Step, WriteDataset, options_schema, parameters, step_types

from .document import Config, Keys

FLATTEN = "Flatten"

GROUPS = ("chain", "composite")
_PLAIN_STEP_KEYS = ("type", "name", "config", "input")
_PLAIN_GROUP_KEYS = ("type", "name", "input", "source", "transforms", "sink")
_KEYS = {*_PLAIN_STEP_KEYS, *_PLAIN_GROUP_KEYS, "output", "windowing", "resource_hints", "extra_transforms"}
STEP_KEYS = sorted(_KEYS)
_STEP = {"$ref": "#/definitions/step"}


@dataclasses.dataclass(eq=False)
class Node:
    """A step or a group of steps."""

    keys: Keys
    type: str
    name: Any
    input: Any
    #: Whether it uses nothing that only Beam's launcher can carry out, its members aside.
    is_plain: bool
    step: Step | None = None  # None for a group, and for one of Beam's transforms
    members: list["Node"] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        yield self
        for member in self.members:
            yield from member.walk()


def make_step(name: str, arguments: dict[str, Any], overwrite: bool) -> Step:
    step_type = step_types()[name]
    if overwrite and issubclass(step_type, WriteDataset):
        arguments = arguments | {"overwrite": True}
    return step_type(**arguments)


class NodeReader:
    def __init__(self, config: Config, overwrite: bool) -> None:
        self._config, self._overwrite, self._ours = config, overwrite, step_types()

    def read_pipeline(self) -> Node:
        if "pipeline" not in self._config.document:
            raise self._config.error((), 'The config has no "pipeline".')
        return self._read_group(("pipeline",), self._config.document["pipeline"])

    def _read_group(self, keys: Keys, group: Any) -> Node:
        is_outermost = keys == ("pipeline",)
        group = self._config.mapping(keys, group, "pipeline" if is_outermost else "A group", STEP_KEYS)
        group_type = group.get("type", "composite")
        if group_type not in GROUPS:
            raise self._config.error((*keys, "type"), f"The type of a pipeline is one of {listed(GROUPS)}.")
        listed_members = self._listed(keys, group, "transforms")
        if "source" in group:
            listed_members.insert(0, ((*keys, "source"), group["source"]))
        if "sink" in group:
            listed_members.append(((*keys, "sink"), group["sink"]))
        if not listed_members:
            raise self._config.error(keys, 'The pipeline has no "transforms".')
        members = [self._read_step(*member) for member in listed_members]
        extra = [self._read_step(*member) for member in self._listed(keys, group, "extra_transforms")]
        if group_type == "chain":
            if members[0].step and members[0].name is None and isinstance(group.get("name"), str):
                members[0].step.label = group["name"]  # a reader's source is named after its step, or else its chain
            self._check_order(members, is_outermost)
        is_plain = group.keys() <= set(_PLAIN_GROUP_KEYS)
        return Node(keys, group_type, group.get("name"), group.get("input"), is_plain, members=members + extra)

    def _listed(self, keys: Keys, group: dict[str, Any], key: str) -> list[tuple[Keys, Any]]:
        if not isinstance(group.get(key, []), list):
            raise self._config.error((*keys, key), f'{key} must be a list: start each step with "- type:".')
        return [((*keys, key, index), step) for index, step in enumerate(group.get(key, []))]

    def _read_step(self, keys: Keys, entry: Any) -> Node:
        name = self._config.mapping(keys, entry, "A step").get("type")
        options = parameters(self._ours[name]) if isinstance(name, str) and name in self._ours else None
        for key in entry.keys() - _KEYS:
            if options and key in options:
                raise self._config.error((*keys, key), f'"{key}" belongs under "config".')
        self._config.mapping(keys, entry, "A step", STEP_KEYS)
        if not isinstance(name, str):
            raise self._config.error(keys, 'A step needs a "type".')
        if name in GROUPS:
            return self._read_group(keys, entry)
        node = Node(keys, name, entry.get("name"), entry.get("input"), entry.keys() <= set(_PLAIN_STEP_KEYS))
        if options is None:
            if name != FLATTEN:
                self._check_foreign(keys, name)
            node.is_plain &= name == FLATTEN and not entry.get("config")
            return node
        arguments = self._config.mapping((*keys, "config"), entry.get("config") or {}, name, options)
        for option, parameter in options.items():
            if parameter.default is inspect.Parameter.empty and option not in arguments:
                raise self._config.error(keys, f'{name} needs "{option}" in its config.')
        node.is_plain &= "error_handling" not in arguments
        with self._config.locating(keys):
            node.step = make_step(name, arguments, self._overwrite)
        if isinstance(node.name, str):
            node.step.label = node.name
        return node

    def _check_foreign(self, keys: Keys, name: str) -> None:
        try:
            from apache_beam.yaml.yaml_provider import standard_providers
        except ImportError:
            advice = did_you_mean(name, self._ours) or ' For Beam\'s own, pip install "apache-beam[yaml]".'
            raise self._config.error((*keys, "type"), f'tokenbeam has no transform "{name}".{advice}') from None
        if self._config.document.get("providers"):
            return

        # Filter is listed once for each language, as Filter-python and so on.
        known = {listed_as.partition("-")[0] for listed_as in standard_providers()}
        if name not in known:
            hint = did_you_mean(name, [*self._ours, *sorted(known)]) or f" Ours are {listed(self._ours)}."
            raise self._config.error((*keys, "type"), f'There is no transform "{name}".{hint}')

    def _check_order(self, chain: list[Node], is_outermost: bool) -> None:
        flowing = Elements.ROWS
        for number, node in enumerate(chain):
            is_reader = isinstance(node.step, ReadStep)
            lacks_a_reader = is_outermost and number == 0 and node.step is not None and not is_reader
            if lacks_a_reader or (is_reader and number > 0):
                message = f"A chain starts with its one reader, and here {node.type} is step {number + 1}."
                raise self._config.error(node.keys, message)
            if node.step:
                flowing = node.step.gives() or flowing
            elif node.type not in GROUPS and flowing is not Elements.ROWS:
                raise self._config.error(
                    node.keys,
                    f"{node.type} is one of Beam's transforms and needs Rows, but {flowing.value} reach it. Put a "
                    "ToRows with a schema before it, such as {type: ToRows, config: {schema: {text: string}}}.",
                )


def config_schema() -> dict[str, Any]:
    """In draft 7, which is what editors know best."""
    options = {name: options_schema(step_type) for name, step_type in step_types().items()}
    ours = [{"const": name, "description": schema["description"]} for name, schema in options.items()]
    any_other = {"type": "string", "description": "One of Beam's transforms."}
    steps = {"type": "array", "items": _STEP}
    keys = {key: {} for key in STEP_KEYS} | {"source": _STEP, "transforms": steps, "sink": _STEP}
    keys |= {"extra_transforms": steps, "name": {"type": "string"}}
    step = {
        "type": "object",
        "properties": keys | {"type": {"anyOf": [*ours, {"enum": [*GROUPS, FLATTEN]}, any_other]}},
        "required": ["type"],
        "additionalProperties": False,
        "allOf": [_config_of(name, bool(schema["required"])) for name, schema in options.items()],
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


#: A reader, and the steps that its rows pass.
Route = list[Node]


class _OtherShape(Exception):
    """The config is left to Beam's launcher, which also says what is wrong with it, if anything is."""


class Routes(NamedTuple):
    #: Each after all that feed it, in the order of their inputs. The writer is last.
    steps: list[Node]
    #: In the order in which Beam's launcher applies their readers, so that both give the same dataset.
    by_reader: list[Route]


def routes_of(pipeline: Node) -> Routes | None:
    """None unless all rows go from our readers through column steps and Flatten to one WriteDataset."""
    readers: list[Node] = []
    try:
        if pipeline.input is not None:
            raise _OtherShape
        routes = _through(pipeline, [], readers)
    except _OtherShape:
        return None
    writer = routes[0][-1]
    for route in routes:
        if route[-1] is not writer or not all(isinstance(node.step, ColumnStep) for node in route[1:-1]):
            return None
    if not isinstance(writer.step, WriteDataset):
        return None
    # Of a step that several routes share, the last mention comes after all that feeds it.
    last_first = dict.fromkeys(node for route in reversed(routes) for node in reversed(route))
    return Routes(list(reversed(last_first)), sorted(routes, key=lambda route: readers.index(route[0])))


def _through(node: Node, incoming: list[Route], readers: list[Node]) -> list[Route]:
    """The routes that leave the node. Each reader that is met is added to `readers`."""
    if not node.is_plain:
        raise _OtherShape
    if node.type == "chain":
        for member in node.members:
            if member.input is not None:
                raise _OtherShape
            incoming = _through(member, incoming, readers)
        return incoming
    if node.type == "composite":
        if node.keys != ("pipeline",):
            raise _OtherShape
        return _through_composite(node, readers)
    if isinstance(node.step, ReadStep):
        if incoming:
            raise _OtherShape
        readers.append(node)
        return [[node]]
    if not incoming:
        raise _OtherShape
    return incoming if node.type == FLATTEN else [[*route, node] for route in incoming]


def _through_composite(composite: Node, readers: list[Node]) -> list[Route]:
    """Each member's output must be used exactly once, apart from that of the last."""
    started: set[Node] = set()
    unused: dict[Node, list[Route]] = {}

    def expand(member: Node) -> None:
        started.add(member)
        incoming = []
        for name in _input_names(member):
            earlier = _member_named(composite, name)
            if earlier not in started:
                expand(earlier)
            if earlier not in unused:  # it is used twice, or the members form a circle
                raise _OtherShape
            incoming += unused.pop(earlier)
        unused[member] = _through(member, incoming, readers)

    for member in composite.members:
        if member not in started:
            expand(member)
    if len(unused) != 1:
        raise _OtherShape
    return unused.popitem()[1]


def _input_names(node: Node) -> list[Any]:
    if node.input is None:
        return []
    groups = list(node.input.values()) if isinstance(node.input, dict) else [node.input]
    if len(groups) > 1 and node.type != FLATTEN:
        raise _OtherShape
    return [name for group in groups for name in (group if isinstance(group, list) else [group])]


def _member_named(composite: Node, name: Any) -> Node:
    """Beam also takes a type for a name, and reads what follows a dot as one of several outputs."""
    matches = [member for member in composite.members if name in (member.name, member.type)]
    if not isinstance(name, str) or "." in name or len(matches) != 1:
        raise _OtherShape
    return matches[0]
