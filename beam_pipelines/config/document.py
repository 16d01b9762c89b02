"""Reads a config file, with the line of everything in it, and writes one that reads back as it was."""

import contextlib
import dataclasses
import datetime
import importlib
import io
import json
import math
import os
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import yaml

from transforms import storage
from transforms.errors import ConfigError, Place, did_you_mean, listed

#: Keys and list places, from the top of the document.
Keys = tuple[str | int, ...]

_MAX_BYTES = 4 << 20
_MAX_NODES = 200_000
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z_/][\w./@-]*|\d+[A-Z][A-Za-z]*", re.ASCII)
_OPENS_JINJA = re.compile(r"\{(?=[{%#])")


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 does, and leaves dates as the text that they are in a path."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError, AttributeError):  # PyYAML trusts a tag such as !!int
            problem = f"this value is no {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


@dataclasses.dataclass
class Config:
    document: dict[str, Any]
    path: str = ""
    text: str = ""  # with its variables filled in
    lines: dict[Keys, int] = dataclasses.field(default_factory=dict)

    @property
    def options(self) -> dict[str, Any]:
        return self.document.get("options") or {}

    def place_of(self, keys: Keys) -> Place | None:
        """Gives the line of the keys, if the config is a file."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return Place(self.path, "line", self.lines.get(keys, 1)) if self.path else None

    def error(self, keys: Keys, message: str) -> ConfigError:
        return ConfigError(message, place=self.place_of(keys))

    @contextlib.contextmanager
    def locating(self, step: Keys) -> Iterator[None]:
        """Gives an error of the library the line of the step, or of the option at fault."""
        try:
            yield
        except ConfigError as error:
            place = self.place_of((*step, "config", error.option) if error.option else step)
            reason = f"{error.place}: {error.reason}" if error.place else error.reason
            raise ConfigError(reason, place=place, advice=error.advice) from error

    def mapping(self, keys: Keys, value: Any, what: str, valid: Collection[str] | None = None) -> dict[str, Any]:
        """Checks that a value is a mapping, and that it has only valid keys."""
        if not isinstance(value, dict):
            raise self.error(keys, f"{what} must be a mapping of names to values, not {value!r:.60}.")
        for key in value:
            if not isinstance(key, str) or (valid is not None and key not in valid):
                hint = did_you_mean(str(key), valid or ()) or f" Valid keys: {listed(valid or ())}."
                raise self.error((*keys, key), f'{what} has no key "{key}".{hint}')
        return value


def read_config(path: str, variables: Sequence[str] = ()) -> Config:
    file = storage.stat(storage.absolute(path))
    if file is None:
        raise ConfigError(f"The config {path} does not exist, or is not a file.")
    if file.size > _MAX_BYTES:
        raise ConfigError(f"The config {path} has {file.size:,} bytes, and a config may have {_MAX_BYTES:,}.")
    try:
        template = storage.read_bytes(file.path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConfigError(f"The config {path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
    config = Config({}, path, _render(template, path, variables))
    if found := re.search(r"^\s*(- +)?(\w+:)?[ ]*\u00a0", config.text, re.MULTILINE):
        line = config.text.count("\n", 0, found.end()) + 1
        raise ConfigError("this is a no-break space, and YAML needs an ordinary one.", place=Place(path, "line", line))
    try:
        if root := yaml.compose(config.text, _Loader):
            _index_lines(root, (), config)
        document = yaml.load(config.text, _Loader)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, (error.context, error.problem)))
        is_at_a_tab = config.text.startswith("\t", error.problem_mark.index)
        advice = " YAML is indented with spaces, never tabs." if is_at_a_tab else ""
        place = Place(path, "line", error.problem_mark.line + 1)
        raise ConfigError(f"this is not valid YAML: {problem}.{advice}", place=place) from None
    except ConfigError:
        raise
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None
    return config_of(document, config)


def config_of(document: Any, source: Config | None = None) -> Config:
    """Checks a config's top level. `source` is the file that it was parsed from, if it was."""
    config = source or Config({})
    config.document = config.mapping((), document, "The config", ("pipeline", "options", "providers"))
    config.mapping(("options",), config.options, "options")
    return config


def _render(template: str, path: str, variables: Sequence[str]) -> str:
    for variable in variables:
        if "=" not in variable:
            raise ConfigError(f"--var takes name=value, not {variable}.")
    values = dict(variable.split("=", 1) for variable in variables)
    if not values and not re.search(r"\{[{%#]", template):
        return template
    import jinja2
    import jinja2.meta

    loader = jinja2.FileSystemLoader([os.path.dirname(path), "."])
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, loader=loader)
    environment.policies.update({"json.dumps_function": as_json, "json.dumps_kwargs": {}})
    try:
        tree = environment.parse(template)
        used = jinja2.meta.find_undeclared_variables(tree)
        includes_others = bool(list(jinja2.meta.find_referenced_templates(tree)))  # which may use any variable
        if not includes_others and (unused := sorted(values.keys() - used)):
            name = unused[0]
            raise ConfigError(
                f'{path} has no variable "{name}".{did_you_mean(name, used)} Its variables: {listed(sorted(used))}.'
            )
        return _joined(environment.from_string(template).generate(datetime=datetime, **values), path)
    except ConfigError:
        raise
    except RecursionError:
        raise ConfigError(f"{path} includes itself, or has a macro that calls itself without end.") from None
    except Exception as error:  # a template is a program, and can raise anything
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"]
        line = getattr(error, "lineno", None) or (frames[-1].lineno if frames else 1)
        advice = " Give it with --var name=value." if isinstance(error, jinja2.UndefinedError) else ""
        raise ConfigError(f"{error}.{advice}", place=Place(path, "line", line)) from None


def _joined(parts: Iterable[str], path: str) -> str:
    text = io.StringIO()
    for part in parts:
        if text.tell() + text.write(part) > _MAX_BYTES:
            raise ConfigError(f"With its variables filled in, {path} has more than {_MAX_BYTES:,} characters.")
    return text.getvalue()


def _index_lines(node: yaml.Node, keys: Keys, config: Config) -> None:
    config.lines.setdefault(keys, node.start_mark.line + 1)
    if len(config.lines) > _MAX_NODES:
        raise ConfigError(f"{config.path} has more than {_MAX_NODES:,} values, counting what its aliases repeat.")
    if isinstance(node, yaml.ScalarNode) and "path" in keys[-2:]:
        with config.locating(keys):
            storage.refuse_too_many_names(node.value)  # without waiting for Beam
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _index_lines(item, (*keys, index), config)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(
                    "a key must be a plain name.", place=Place(config.path, "line", key.start_mark.line + 1)
                )
            below = (*keys, key.value)
            repeated, config.lines[below] = below in config.lines, key.start_mark.line + 1
            if repeated:
                raise config.error(below, f'"{key.value}" is given twice.')
            _index_lines(value, below, config)


def make_importable(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)


@contextlib.contextmanager
def forgetting_imports() -> Iterator[None]:
    """Forgets the modules that a config's folders gave, since the next config may have others of the same names."""
    path, known = list(sys.path), set(sys.modules)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        folders = {os.getcwd(), *sys.path[len(path) :]}
        for name in set(sys.modules) - known:
            file, package = getattr(sys.modules[name], "__file__", None) or "", name.partition(".")[0]
            is_beside = any(file.startswith(os.path.join(folder, package)) for folder in folders)
            if is_beside and file.endswith(".py") and package not in ("transforms", "beam_pipelines"):
                del sys.modules[name]
        sys.path[:] = path


def _escaping_the_invisible(text: str) -> str:
    """Inside double quotes. YAML takes some of these characters for line breaks, and refuses others."""
    return "".join(letter if letter.isprintable() or letter == "\n" else f"\\U{ord(letter):08x}" for letter in text)


def as_json(value: Any, **options: Any) -> str:
    """For Jinja's `tojson`. YAML would not join the halves of a character that JSON escapes as a surrogate pair."""
    return _escaping_the_invisible(json.dumps(value, **options, ensure_ascii=False))


class _Dumper(yaml.SafeDumper):
    def represent_str(self, text: str) -> yaml.Node:
        is_plain = _NEEDS_NO_QUOTES.fullmatch(text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(document: Any) -> str:
    text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    return _OPENS_JINJA.sub(r"\\x7b", _escaping_the_invisible(text))
