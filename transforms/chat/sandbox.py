"""Runs a template in jinja2's immutable sandbox, set up as `transformers` does, and with a limit on its work."""

import datetime
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import jinja2.compiler
import jinja2.ext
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
_BLOCKS_AT_ONCE = 16
_REMEMBERED_JSON, _REMEMBERED_CHARACTERS = 256, 1 << 16
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["first", "last", "index", "index0", "length", "previtem", "nextitem"])
_STRING_METHODS = frozenset(["startswith", "endswith", "strip", "lstrip", "rstrip", "split", "lower", "upper"])
_SAFE_METHODS = dict.fromkeys(_STRING_METHODS, "str") | dict.fromkeys(["get", "items"], "dict")
_BUFFERING = nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock, nodes.Block


class Rendered(NamedTuple):
    text: str
    #: What `{% generation %}` tags enclosed: the start of each, and its text.
    tagged: list[tuple[int, str]]


class _Runaway(Exception):
    pass


class _Namespace(jinja2.utils.Namespace):
    """A namespace that keeps its values as plain attributes, which are several times quicker to read."""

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
    """A stand-in for `dict`, which does not give a template the type itself."""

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


class Compiler(jinja2.compiler.CodeGenerator):
    """A compiler that writes what the sandbox always allows as plain Python, which triples a template's speed."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Any) -> None:
        if node.attr in _DICT_ATTRIBUTES:
            super().visit_Getattr(node, frame)
            return
        name = repr(node.attr)
        self.write(f"(_owner[{name}] if type(_owner := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {name} in _owner else ")
        if node.attr in _LOOP_ATTRIBUTES:
            self.write(f"_owner.{node.attr} if type(_owner) is LoopContext else ")
        is_in_namespace = f"type(_owner) is environment.namespace_type and {name} in _owner.__dict__"
        self.write(f"_owner.__dict__[{name}] if {is_in_namespace} else environment.getattr(_owner, {name}))")

    def visit_Getitem(self, node: nodes.Getitem, frame: Any) -> None:
        if not isinstance(node.arg, nodes.Const) or type(node.arg.value) is not str:
            super().visit_Getitem(node, frame)
            return
        name = repr(node.arg.value)
        self.write(f"(_owner[{name}] if type(_owner := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {name} in _owner else environment.getitem(_owner, {name}))")

    def visit_Call(self, node: nodes.Call, frame: Any, forward_caller: bool = False) -> None:
        method = node.node
        has_more = forward_caller or node.kwargs or node.dyn_args or node.dyn_kwargs
        if has_more or not isinstance(method, nodes.Getattr) or method.attr not in _SAFE_METHODS:
            super().visit_Call(node, frame, forward_caller=forward_caller)
            return
        self.write(f"(_owner.{method.attr} if type(_owner := ")
        self.visit(method.node, frame)
        self.write(f") is {_SAFE_METHODS[method.attr]} else environment.method(context, _owner, {method.attr!r}))(")
        for argument in node.args:
            self.visit(argument, frame)
            self.write(", ")
        self.write(")")


@functools.lru_cache(maxsize=16)
def _json_encoder(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> None:
    raise jinja2.TemplateError(message)


class Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    code_generator_class, namespace_type = Compiler, _Namespace
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self, date: datetime.datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols])
        self.filters.update(_looping=self.looping, _storing=self.storing, _writing=self.writing)
        self.filters.update(tojson=self._to_json, _tagging=self._tagging)
        self.globals.update(raise_exception=_raise_exception, dict=_Dict(), namespace=_Namespace)
        self.globals["strftime_now"] = lambda format: date.strftime(format)
        self._as_json: dict[tuple[int, Any], tuple[Any, str]] = {}
        self.start_over()

    def start_over(self) -> None:
        self.tagged: list[tuple[int, str]] = []
        self._earlier_json, self._as_json = self._as_json, {}
        self.position, self._steps, self._written = 0, 0, 0

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else jinja2.Undefined(None, obj, attribute)
        return super().getattr(obj, attribute)

    def method(self, context: Any, obj: Any, name: str) -> Callable[..., Any]:
        return functools.partial(self.call, context, self.getattr(obj, name))

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._steps += 1
        for argument in args:
            self.storing(argument)
        return self.storing(super().call(context, function, *args, **kwargs))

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

    def _to_json(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: Any = None,
        separators: Any = None,
        sort_keys: bool = False,
    ) -> str:
        """Encodes a value, or takes the last rendering's result, since a chat is rendered twice with its tools."""
        encoder = _json_encoder(bool(ensure_ascii), indent, separators and tuple(separators), bool(sort_keys))
        key = id(value), encoder  # the value is kept, so its id is not given to another
        found = self._earlier_json.get(key) or (value, encoder.encode(value))
        if len(self._as_json) < _REMEMBERED_JSON and len(found[1]) < _REMEMBERED_CHARACTERS:
            self._as_json[key] = found
        return found[1]

    def _tagging(self, text: str) -> str:
        self.tagged.append((self.position, text))
        return text

    def looping(self, items: Any) -> Any:
        if type(items) is not list and isinstance(items, Iterator):
            items = list(items)
        self._steps += len(items) if hasattr(items, "__len__") else 0
        if self._steps > MAX_STEPS:
            raise _Runaway
        return items

    def storing(self, value: Any) -> Any:
        if isinstance(value, (str, list, tuple)):
            self._steps += len(value) >> 10
            if len(value) > MAX_CHARACTERS:
                raise _Runaway
        if self._steps > MAX_STEPS:
            raise _Runaway
        return value

    @jinja2.pass_context  # so that it is not run on constants while compiling
    def writing(self, _: Any, value: Any) -> str:
        text = str(value)
        self._written += len(text)
        if self._written > 4 * MAX_CHARACTERS:  # what a macro writes is written again by its caller
            raise _Runaway
        return text


def through(filter_name: str, expression: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(expression, filter_name, [], [], None, None, lineno=expression.lineno)


def _count_work(tree: nodes.Template) -> None:
    for loop in list(tree.find_all(nodes.For)):
        loop.iter = through("_looping", loop.iter)  # type: ignore[arg-type]
    for assignment in list(tree.find_all(nodes.Assign)):
        if any(assignment.find_all((nodes.Add, nodes.Concat, nodes.Filter, nodes.Mod))):
            assignment.node = through("_storing", assignment.node)  # type: ignore[arg-type]
    # Other output reaches `render` at once, and is counted there.
    buffering = [*tree.find_all(_BUFFERING), *(loop for loop in tree.find_all(nodes.For) if loop.recursive)]
    for output in {id(node): node for block in buffering for node in block.find_all(nodes.Output)}.values():
        output.nodes = [through("_writing", node) for node in output.nodes]


class Template:
    """A compiled template, for one thread at a time. Raises jinja2.TemplateSyntaxError if the source is broken."""

    sandbox_type = Sandbox

    def __init__(self, source: str, date: datetime.datetime) -> None:
        self._sandbox = self.sandbox_type(date)
        tree = self._sandbox.parse(source)
        self.has_tags = any(node.name == "_tagging" for node in tree.find_all(nodes.Filter))
        #: The names that it reads, such as `tools` and `strftime_now`.
        self.names = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"}
        #: The strings in its code, such as the roles that it knows.
        self.strings = {constant.value for constant in tree.find_all(nodes.Const) if type(constant.value) is str}
        self.prepare(tree)
        self._compiled = self._sandbox.from_string(tree.set_environment(self._sandbox))  # type: ignore[arg-type]
        self._globals = dict(self._sandbox.globals, documents=None)

    def prepare(self, tree: nodes.Template) -> None:
        _count_work(tree)

    def render(self, variables: Mapping[str, Any], /, **more: Any) -> Rendered:
        sandbox, blocks = self._sandbox, []
        sandbox.start_over()
        try:
            context = jinja2.runtime.Context(
                sandbox, {**self._globals, **variables, **more}, None, self._compiled.blocks
            )
            writing = self._compiled.root_render_func(context)
            # A tag must know where it stands. Otherwise the blocks are counted many at a time, which is quicker.
            if self.has_tags:
                for block in writing:
                    blocks.append(block)
                    sandbox.position += len(block)
                    if sandbox.position > MAX_CHARACTERS:
                        raise _Runaway
            while some := list(itertools.islice(writing, _BLOCKS_AT_ONCE)):
                blocks += some
                sandbox.position += sum(map(len, some))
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
