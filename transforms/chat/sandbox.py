"""Runs a template in jinja2's immutable sandbox, set up as `transformers` does, and with a limit on its work."""

import datetime
import json
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import jinja2.compiler
import jinja2.ext
import jinja2.meta
import jinja2.runtime
import jinja2.sandbox
import jinja2.utils
from jinja2 import nodes

from ..errors import Advice, Option
from .messages import BadChat

#: For one rendering. A step is one turn of a loop, one call of a macro, or 1,024 characters that are stored.
MAX_STEPS = 5_000_000
MAX_CHARACTERS = 1 << 26

OTHER_TEMPLATE = Advice.of("To use another template, give it with {}", Option("template"))

_MAX_EXPONENT_BITS = 1 << 16
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["first", "last", "index", "index0", "length", "previtem", "nextitem"])
_STRING_METHODS = frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "lower", "upper"])
_QUICK_CALLS = _STRING_METHODS | {"get", "items"}
_BUILT_IN_METHOD = type("".strip)
_BUFFERING = nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock, nodes.Block


class Rendered(NamedTuple):
    text: str
    #: What `{% generation %}` tags enclosed: the start of each, and its text.
    tagged: list[tuple[int, str]]


class _Runaway(Exception):
    pass


class _Namespace(jinja2.utils.Namespace):
    """Keeps its values as plain attributes, which are several times quicker to read."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name}")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class _Dict:
    """Stands for `dict`, without giving a template the type itself."""

    def __call__(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class _GenerationTag(jinja2.ext.Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.FilterBlock(body, nodes.Filter(None, "_tagging", [], [], None, None), lineno=line)


class _Compiler(jinja2.compiler.CodeGenerator):
    def visit_Getattr(self, node: nodes.Getattr, frame: Any) -> None:
        """`message.role` is most of a template's work, so it is looked up without a call."""
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
            return
        name = repr(node.attr)
        self.write(f"(_owner[{name}] if type(_owner := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {name} in _owner else environment.getattr(_owner, {name}))")


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """The shortcuts in `getattr` and `call` are for cases that the sandbox always allows. They triple the speed."""

    code_generator_class = _Compiler
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self, date: datetime.datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols])
        self.filters.update(_looping=self._looping, _storing=self._storing, _writing=self._writing)
        self.filters.update(tojson=_to_json, _tagging=self._tagging)
        self.globals.update(raise_exception=_raise_exception, dict=_Dict(), namespace=_Namespace)
        self.globals["strftime_now"] = lambda format: date.strftime(format)
        self.start_over()

    def start_over(self) -> None:
        self.tagged: list[tuple[int, str]] = []
        self.position, self._steps, self._written = 0, 0, 0

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict:
            if attribute not in _DICT_ATTRIBUTES:
                return obj[attribute] if attribute in obj else jinja2.Undefined(None, obj, attribute)
            if attribute in _QUICK_CALLS:
                return getattr(obj, attribute)
        elif kind is _Namespace:
            if attribute in obj.__dict__:
                return obj.__dict__[attribute]
        elif (kind is str and attribute in _STRING_METHODS) or (
            kind is jinja2.runtime.LoopContext and attribute in _LOOP_ATTRIBUTES
        ):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(function) is _BUILT_IN_METHOD and function.__name__ in _QUICK_CALLS:
            kwargs.pop("_loop_vars", None)  # which jinja2 adds to every call in a loop
            if not kwargs:
                return function(*args)
        self._steps += 1
        for argument in args:
            self._storing(argument)
        return self._storing(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**":
            is_huge = type(left) is type(right) is int and left.bit_length() * right > _MAX_EXPONENT_BITS
        else:
            many, times = (left, right) if isinstance(left, Sized) else (right, left)
            is_huge = isinstance(many, Sized) and isinstance(times, int) and len(many) * times > MAX_CHARACTERS
            is_huge |= type(left) is type(right) is int and left.bit_length() + right.bit_length() > _MAX_EXPONENT_BITS
        if is_huge:
            raise _Runaway
        return super().call_binop(context, operator, left, right)

    def _tagging(self, text: str) -> str:
        self.tagged.append((self.position, text))
        return text

    def _looping(self, items: Any) -> Any:
        if type(items) is not list and isinstance(items, Iterator):
            items = list(items)
        self._steps += len(items) if hasattr(items, "__len__") else 0
        if self._steps > MAX_STEPS:
            raise _Runaway
        return items

    def _storing(self, value: Any) -> Any:
        if isinstance(value, (str, list, tuple)):
            self._steps += len(value) >> 10
            if len(value) > MAX_CHARACTERS:
                raise _Runaway
        if self._steps > MAX_STEPS:
            raise _Runaway
        return value

    @jinja2.pass_context  # so that it is not run on constants while compiling
    def _writing(self, _: Any, value: Any) -> str:
        text = str(value)
        self._written += len(text)
        if self._written > 4 * MAX_CHARACTERS:  # what a macro writes is written again by its caller
            raise _Runaway
        return text


def _through(filter_name: str, expression: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(expression, filter_name, [], [], None, None, lineno=expression.lineno)


def _count_work(tree: nodes.Template) -> None:
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = _through("_looping", loop.iter)  # type: ignore[arg-type]
    for assignment in list(tree.find_all(nodes.Assign)):
        if any(assignment.find_all((nodes.Add, nodes.Concat, nodes.Filter, nodes.Mod))):
            assignment.node = _through("_storing", assignment.node)  # type: ignore[arg-type]
    # Other output reaches `render` at once, and is counted there.
    buffering = [*tree.find_all(_BUFFERING), *(loop for loop in tree.find_all(nodes.For) if loop.recursive)]
    for output in {id(it): it for block in buffering for it in block.find_all(nodes.Output)}.values():
        output.nodes = [_through("_writing", it) for it in output.nodes]


class Template:
    """For one thread at a time. Raises jinja2.TemplateSyntaxError if the source is broken."""

    def __init__(self, source: str, date: datetime.datetime) -> None:
        self._sandbox = _Sandbox(date)
        tree = self._sandbox.parse(source)
        self.has_tags = any(it.name == "_tagging" for it in tree.find_all(nodes.Filter))
        #: The names that it reads, such as `tools` and `strftime_now`.
        self.names = {it.name for it in tree.find_all(nodes.Name) if it.ctx == "load"}
        #: The strings in its code, such as the roles that it knows.
        self.strings = {constant.value for constant in tree.find_all(nodes.Const) if type(constant.value) is str}
        _count_work(tree)
        self._compiled = self._sandbox.from_string(tree.set_environment(self._sandbox))  # type: ignore[arg-type]
        self._globals = dict(self._sandbox.globals)

    def render(self, variables: Mapping[str, Any]) -> Rendered:
        sandbox, blocks = self._sandbox, []
        sandbox.start_over()
        try:
            context = jinja2.runtime.Context(sandbox, {**self._globals, **variables}, None, self._compiled.blocks)
            for block in self._compiled.root_render_func(context):
                blocks.append(block)
                sandbox.position += len(block)
                if sandbox.position > MAX_CHARACTERS:
                    raise _Runaway
        except (_Runaway, RecursionError, MemoryError):
            limits = f"{MAX_STEPS:,} steps or {MAX_CHARACTERS:,} characters"
            raise BadChat("the template does not end", f"the template was stopped after {limits}") from None
        except Exception as error:  # a template can raise anything
            cause = str(error) if type(error) is jinja2.TemplateError else f"{type(error).__name__}: {error}"
            reason = f"the template says: {cause[:500].rstrip('.!')}"
            raise TemplateRefusal("the template refuses it", reason, OTHER_TEMPLATE) from None
        return Rendered("".join(blocks), sandbox.tagged)


class TemplateRefusal(BadChat):
    pass
