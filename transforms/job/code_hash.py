"""Hashes a user's function, so that an edit makes another job. Pickles will not do: they hold names, and no code."""

import contextlib
import dis
import hashlib
import marshal
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# The objects of other libraries, such as models and clients, hold much that differs from one process to the next.
_PACKAGES_OF_DATA = sys.stdlib_module_names | {"numpy", "pandas", "pyarrow"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def code_hash(function: Any) -> str:
    """Hashes its bytecode, and the user's functions, classes and values that it names. Comments do not count."""
    own_package = _package(str(getattr(getattr(function, "func", function), "__module__", "")))
    digest, waiting, seen = hashlib.sha256(), [function], dict[int, tuple[int, Any]]()
    while waiting:
        value = waiting.pop()
        if value is None or type(value) in (str, bytes, bytearray, bool, int, float):
            digest.update(marshal.dumps(value, 2))  # later versions also record what is shared
        elif id(value) in seen:
            digest.update(b"again %d;" % seen[id(value)][0])
        else:
            if type(value) not in (tuple, frozenset, types.CodeType):  # Python shares these as it pleases
                seen[id(value)] = len(seen), value
            parts = _parts_of(value, own_package)
            digest.update(f"{type(value).__name__} of {len(parts)};".encode())
            waiting += parts
    return digest.hexdigest()[:16]


def _parts_of(value: Any, own_package: str) -> list[Any]:
    match value:
        case tuple() | list() if type(value) in (tuple, list):
            return list(value)
        case dict() | types.MappingProxyType() if type(value) in (dict, types.MappingProxyType):
            return list(value.items())
        case set() | frozenset():
            return [type(value), *sorted(value, key=repr)]
        case pa.Array() | pa.ChunkedArray():
            return [value.type, *value.to_pylist()]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget]
        case re.Pattern():
            return [value.pattern, value.flags]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames[: value.co_argcount]]
        case types.ModuleType():
            return [value.__name__]
        case types.FunctionType() if _is_users(value.__globals__.get("__name__", ""), own_package):
            return _parts_of_function(value, own_package)
        case type() if _is_users(value.__module__, own_package):
            members = {name: member for name, member in vars(value).items() if callable(member) or name[:2] != "__"}
            return [value.__bases__, members]
        case staticmethod() | classmethod():
            return [value.__func__]
        case types.FunctionType():  # a decorator's, which may be singledispatch
            return [value.__qualname__, vars(value).get("__wrapped__"), vars(value).get("registry")]
    return [*_state_of(value, own_package), getattr(value, "__wrapped__", None) if callable(value) else None]


def _parts_of_function(function: types.FunctionType, own_package: str) -> list[Any]:
    code = function.__code__
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    # A global that the function itself sets, such as a model that it loads on first use, depends on earlier calls.
    own_state = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_GLOBAL"}
    names = sorted(set(_names_in(code)) - own_state)
    scopes = [function.__globals__, dict(zip(code.co_freevars, cells, strict=False))]
    named = [found for scope in scopes for found in _named(scope, names, own_package, ())]
    return [code, function.__defaults__, function.__kwdefaults__, cells, named]


def _state_of(value: Any, own_package: str) -> list[Any]:
    """Gives what pickle would make the value from, or else what the value says of itself."""
    module = type(value).__module__
    if value is os.environ:
        return []
    if _package(module) in _PACKAGES_OF_DATA or _is_users(module, own_package):
        with contextlib.suppress(Exception):  # it cannot be pickled, and may say so in any way
            reduced = value.__reduce_ex__(4)
            parts = [reduced] if isinstance(reduced, str) else reduced
            return [*parts[:3], *(list(items or ()) for items in parts[3:5])]  # the items of a list, and of a dict
    return [_ADDRESS.sub("", repr(value))]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_users(module: str, own_package: str) -> bool:
    package, file = _package(module), getattr(sys.modules.get(module), "__file__", None) or ""
    if package in sys.stdlib_module_names or package == _package(__name__):
        return False
    return package == own_package or _LIBRARY_FOLDERS.isdisjoint(file.split(os.sep))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _named(scope: dict[str, Any], names: list[str], own_package: str, within: tuple[Any, ...]) -> Iterator[Any]:
    """Gives what the names stand for in the scope, and in the user's modules that are among those."""
    for value in (scope[name] for name in names if name in scope):
        yield value
        if isinstance(value, types.ModuleType) and value not in within and _is_users(value.__name__, own_package):
            yield from _named(vars(value), names, own_package, (*within, value))
