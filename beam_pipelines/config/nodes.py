"""Checks a config's pipeline, and makes those of its steps that are ours."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

from transforms.errors import did_you_mean, listed
from transforms.steps import Elements, ReadStep, Step, WriteDataset, parameters, step_types

from .document import Config, Keys

FLATTEN = "Flatten"

GROUPS = ("chain", "composite")
_PLAIN_STEP_KEYS = ("type", "name", "config", "input")
_PLAIN_GROUP_KEYS = ("type", "name", "input", "source", "transforms", "sink")
_KEYS = {*_PLAIN_STEP_KEYS, *_PLAIN_GROUP_KEYS, "output", "windowing", "resource_hints", "extra_transforms"}
STEP_KEYS = sorted(_KEYS)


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
