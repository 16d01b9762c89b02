"""Runs a template on a chat with placeholders, and collects the conditions on which real texts would render alike.

Every operation of the template passes a check. One on fixed values runs as it is. One that is given a placeholder must
be listed here: either it only moves strings around, or it asks a question that a condition settles. Anything else
raises Unproved, and so does any syntax that is not listed.
"""

import datetime
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, Self

import jinja2.compiler
import jinja2.runtime
import jinja2.visitor
from jinja2 import nodes

from .conditions import PLACEHOLDER, PLACEHOLDER_LENGTH, Conditions, Unproved, is_fixed, is_open, require
from .marking import MARK_WORD
from .messages import BadChat, text_of
from .sandbox import MAX_CHARACTERS, MAX_STEPS, Compiler, Rendered, Sandbox, Template, through

#: These move values, or ask whether one is empty, which a string with a placeholder never is.
_HARMLESS_SYNTAX = (
    *(nodes.Const, nodes.TemplateData, nodes.Name, nodes.NSRef, nodes.List, nodes.Dict, nodes.Keyword, nodes.Slice),
    *(nodes.If, nodes.CondExpr, nodes.And, nodes.Or, nodes.Not, nodes.Break, nodes.Continue),
    *(nodes.Assign, nodes.AssignBlock, nodes.With, nodes.Macro, nodes.CallBlock, nodes.FilterBlock),
    *(nodes.Neg, nodes.Pos, nodes.Getattr),  # which do the same with any string
)
_CHECKED_SYNTAX = (
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow, nodes.Compare, nodes.Operand),
    *(nodes.Output, nodes.Concat, nodes.For, nodes.Tuple, nodes.Pair, nodes.Getitem),
    *(nodes.Call, nodes.Filter, nodes.Test),
)
_TESTS_OF_TYPE = (
    *("defined", "undefined", "none", "boolean", "true", "false", "integer", "float", "number"),
    *("string", "mapping", "sequence", "iterable"),
)
#: These look into no item of a list or a dict, or only through the sandbox's `getitem`, filters and tests.
_FILTERS_OF_ITEMS = (
    *("length", "count", "list", "first", "last", "reverse", "items"),
    *("map", "select", "reject", "selectattr", "rejectattr", "_looping"),
)
_FILTERS_OF_ANYTHING = "default", "d", "_storing", "_tagging"
_TEST_OF_OPERATOR = {"eq": "eq", "ne": "ne", "lt": "lt", "gt": "gt", "lteq": "le", "gteq": "ge", "in": "in"}
_PURE_GLOBALS = "range", "strftime_now"

_Check = Callable[..., None]


def _all_fixed(*arguments: Any, **named: Any) -> None:
    require(is_fixed([arguments, named]))


def _anything(*_: Any, **__: Any) -> None:
    pass


def _of_items(items: Any, /, *arguments: Any, **named: Any) -> None:
    require(not is_open(items))
    _all_fixed(*arguments, **named)


def _as_string(value: Any) -> None:
    """Checks a value that is written. A list would be written with its strings quoted and escaped."""
    require(type(value) is str or is_fixed(value))


def _joined(items: Any, separator: Any = "") -> None:
    require(type(items) is list or is_fixed(items))
    for value in [separator, *items]:
        _as_string(value)


def _checked(function: Callable[..., Any], check: _Check) -> Callable[..., Any]:
    """Makes a filter or a test that first shows its arguments to the check, but for the context that Jinja adds."""
    added = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def checked(*arguments: Any, **named: Any) -> Any:
        if not is_fixed([arguments[added:], named]):
            check(*arguments[added:], **named)  # a TypeError gives up too
        return function(*arguments, **named)

    return checked


class _TracingCompiler(Compiler):
    visit_Call = jinja2.compiler.CodeGenerator.visit_Call  # so that every call passes the sandbox


class _TracingSandbox(Sandbox):
    code_generator_class = _TracingCompiler
    intercepted_binops = frozenset(["+", "-", "*", "/", "//", "%", "**"])

    def __init__(self, date: datetime.datetime) -> None:
        super().__init__(date)
        self.start_tracing()
        self.tests["_has_length"] = lambda value: len(value) > 0
        self.filters.update(_fixed=_same, _sliced=_same, _as_string=_same, random=lambda *_: require(False))
        checks: dict[str, _Check] = {
            **dict.fromkeys(_FILTERS_OF_ANYTHING, _anything),
            **dict.fromkeys((*_FILTERS_OF_ITEMS, "_sliced"), _of_items),
            **dict.fromkeys(("string", "_as_string", "_writing"), _as_string),
            "join": _joined,
            "trim": functools.partial(self._check_method, "strip"),
            "replace": functools.partial(self._check_method, "replace"),
        }
        self.filters = {name: _checked(run, checks.get(name, _all_fixed)) for name, run in self.filters.items()}
        tests: dict[str, Any] = self.tests
        checks = {
            **dict.fromkeys((*_TESTS_OF_TYPE, "_has_length"), _anything),
            **dict.fromkeys(("eq", "==", "equalto", "ne", "!="), lambda *both: self.conditions.equal(*both)),
            "in": lambda *both: self.conditions.within(*both),
        }
        self.tests = {name: _checked(run, checks.get(name, _all_fixed)) for name, run in tests.items()}

    def start_tracing(self) -> None:
        self.conditions = Conditions()
        #: In all that counts towards the limits on work: the characters, and the placeholders.
        self.characters = self.uses = 0

    def count(self, value: Any) -> Any:
        require(self._steps < MAX_STEPS // 100)
        if type(value) is str:
            self.characters, self.uses = self.characters + len(value), self.uses + len(PLACEHOLDER.findall(value))
        return value

    def storing(self, value: Any) -> Any:
        return super().storing(self.count(value))

    @jinja2.pass_context
    def writing(self, _: Any, value: Any) -> str:
        return self.count(super().writing(_, value))

    def getitem(self, obj: Any, argument: Any) -> Any:
        require(is_fixed(argument) and (type(argument) is str or not is_open(obj)))
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        is_joining = operator == "+" and type(left) is type(right) and type(left) in (str, list, tuple)
        require(is_joining or is_fixed([left, right]))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = {name: value for name, value in kwargs.items() if name != "_loop_vars"}  # which is Jinja's own
        if type(function) is types.BuiltinMethodType and type(owner := function.__self__) in (str, dict, list):
            if not is_fixed([owner, args, named]):
                require(not named)
                self._check_method(function.__name__, owner, *args)
        elif function is self.namespace_type or function is self.globals["dict"]:
            require(all(type(copied) is dict or is_fixed(copied) for copied in args))
        elif type(function) is not jinja2.runtime.Macro:
            require(any(function is self.globals[name] for name in _PURE_GLOBALS))
            _all_fixed(*args, **named)
        return super().call(context, function, *args, **kwargs)

    def _check_method(self, name: str, owner: Any, /, *arguments: Any) -> None:
        match name, arguments:
            case ("get", [key, *_]) if type(owner) is dict:
                _all_fixed(key)
            case ("keys" | "values" | "items", []) if type(owner) is dict:
                pass
            case _ if type(owner) is not str:
                raise Unproved
            case "strip" | "lstrip" | "rstrip", [] | [_]:
                self.conditions.strip(*arguments)
            case "startswith", [words]:
                for word in words if type(words) is tuple else [words]:
                    self.conditions.start(owner, word)
            case "endswith", [words]:
                for word in words if type(words) is tuple else [words]:
                    self.conditions.end(owner, word)
            case "split" | "rsplit" | "partition" | "rpartition" | "replace", [word, *others]:
                _all_fixed(*others)
                self.conditions.search(owner, word)
            case "join", [items]:
                _joined(items)
            case _:
                raise Unproved


def _same(value: Any) -> Any:
    return value


def _as_test(name: str, value: nodes.Expr, *arguments: nodes.Expr) -> nodes.Expr:
    return nodes.Test(value, name, list(arguments), [], None, None, lineno=value.lineno)


class _Checks(jinja2.visitor.NodeTransformer):
    """Adds a check to each operation that Jinja would compile to plain Python."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        super().generic_visit(node)
        match node:
            case nodes.Output() | nodes.Concat():
                node.nodes = [through("_as_string", part) for part in node.nodes]
            case nodes.Tuple(ctx="store"):  # it is too short to unpack a placeholder into
                require(len(node.items) < PLACEHOLDER_LENGTH)
            case nodes.Pair():
                node.key = through("_fixed", node.key)
            case nodes.Getitem(arg=nodes.Slice()):
                node.node = through("_sliced", node.node)
            case nodes.Call() | nodes.Filter() | nodes.Test():
                node.dyn_args = node.dyn_args and through("_fixed", node.dyn_args)
            case nodes.Compare():
                return self._comparison(node)
        return node

    def _comparison(self, node: nodes.Compare) -> nodes.Expr:
        match node.expr, node.ops:
            case (
                nodes.Filter(name="length" | "count", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None) as length,
                [nodes.Operand(op="gt" | "ne" | "eq" as operator, expr=nodes.Const(value=0))],
            ) if length.node:
                test = _as_test("_has_length", length.node)
                return nodes.Not(test) if operator == "eq" else test
            case left, [nodes.Operand(op="notin", expr=right)]:
                return nodes.Not(_as_test("in", left, right))
            case left, [nodes.Operand(op=operator, expr=right)]:
                return _as_test(_TEST_OF_OPERATOR[operator], left, right)
        node.expr = through("_fixed", node.expr)
        for operand in node.ops:
            operand.expr = through("_fixed", operand.expr)
        return node


class _WatchedText(str):
    """A rendered text that adds a condition whenever it is asked what stands at some place, as turns.py does."""

    conditions: Conditions

    @classmethod
    def of(cls, text: str, conditions: Conditions) -> Self:
        watched = cls(text)
        watched.conditions = conditions
        return watched

    def startswith(self, word: Any, at: Any = 0, /) -> bool:  # type: ignore[override]
        if not (is_there := super().startswith(word, at)):
            self.conditions.start(self[at:], word)
        return is_there


class TracedTemplate(Template):
    """A template for chats with placeholders. Compiling and rendering raise Unproved, and never BadChat."""

    sandbox_type = _TracingSandbox
    _sandbox: _TracingSandbox

    def prepare(self, tree: nodes.Template) -> None:
        require(all(type(node) in _HARMLESS_SYNTAX + _CHECKED_SYNTAX for node in tree.find_all(nodes.Node)))
        _Checks().visit(tree)
        super().prepare(tree)

    def start_tracing(self) -> Conditions:
        """Gives the conditions, which grow with each rendering from now on."""
        self._sandbox.start_tracing()
        return self._sandbox.conditions

    @property
    def longest_text(self) -> int:
        """How long each text may be, so that those renderings would stay within the sandbox's limits."""
        return (MAX_CHARACTERS - self._sandbox.characters) // max(self._sandbox.uses, 1)

    def render(self, variables: Mapping[str, Any], /, **more: Any) -> Rendered:
        # Marks in the middle of a text cut its placeholder, and where they go depends on the text.
        require(all(PLACEHOLDER.search(text_of(message)) for message in more["messages"]))
        try:
            text, tagged = super().render(variables, **more)
        except BadChat:
            raise Unproved from None
        self._sandbox.conditions.search(self._sandbox.count(text), MARK_WORD)
        return Rendered(_WatchedText.of(text, self._sandbox.conditions), tagged)
