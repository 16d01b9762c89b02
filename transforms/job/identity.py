"""What makes two jobs the same, a user's functions included, and what the manifest records of one."""

import functools
import hashlib
import json
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

from ..dataset.identity import Identity, InputsRecord, JobRecord, SourceRecord, StepRecord, UnreadFile
from ..inputs.listing import fingerprint
from ..version import VERSION
from .spec import JobSpec, operations, passed_over, tokenizers

_MOST_LISTED = 1000
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def identity_of(job: JobSpec) -> Identity | None:
    """Gives all that decides the job's output, or None if some of that cannot be known."""
    if not job.sources or not job.exact_counts:
        return None
    steps = []
    for step in job.steps:
        if step.deciding_options is None:
            return None
        steps.append(StepRecord(step.record.type, dict(step.deciding_options)))
    if any(format.holds_tokenizer_name for format in job.output.formats.values()):
        steps[-1].config["tokenizer_names"] = [tokenizer.name for tokenizer in tokenizers(job.steps)]
    files = [file for source in job.sources for file in source.input.files]
    return Identity(
        version=VERSION,
        steps=steps,
        inputs=InputsRecord(len(files), sum(file.size for file in files), fingerprint(files)),
        tokenizers=[tokenizer.sha256 for tokenizer in tokenizers(job.steps)],
        sources=_source_records(job),
    )


def record_of(job: JobSpec) -> JobRecord:
    unread = {UnreadFile(file.path, file.size, why) for file, why in passed_over(job.steps)}
    largest = sorted(unread, key=lambda file: (-file.bytes, file.path, file.why))[:_MOST_LISTED]
    short = {json.dumps(item): item for step in operations(job.steps) for item in step.short_items}
    return JobRecord(
        config=[step.record for step in job.steps],
        sources=_source_records(job),
        passed_over=largest,
        passed_over_count=len(unread),
        short_items=list(short.values()),
        identity=identity_of(job),
        exact_counts=job.exact_counts,
    )


def _source_records(job: JobSpec) -> list[SourceRecord]:
    records = []
    for source in job.sources:
        names = list(source.input.reader.source_names)
        records.append(SourceRecord([step.id for step in source.steps], len(source.input.files) * len(names), names))
    return records


def code_hash(function: Any) -> str:
    """Hashes its bytecode, and the user's functions, classes and values that it names. Comments do not count."""
    named = function.func if isinstance(function, functools.partial) else function
    own_package = str(getattr(named, "__module__", "")).partition(".")[0]
    digest, waiting, seen = hashlib.sha256(), [function], dict[int, Any]()
    while waiting:
        value = waiting.pop()
        if value is None or isinstance(value, str | bytes | int | float):
            digest.update(ascii(value).encode())
        elif id(value) not in seen:
            if not isinstance(value, tuple | frozenset | types.CodeType):  # Python shares these as it pleases
                seen[id(value)] = value
            digest.update(type(value).__name__.encode())
            waiting += _parts_of(value, own_package)
    return digest.hexdigest()[:16]


def _parts_of(value: Any, own_package: str) -> list[Any]:
    match value:
        case tuple() | list():
            return [len(value), *value]
        case set() | frozenset():
            return sorted(value, key=repr)
        case dict():
            return list(value.items())
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case re.Pattern():
            return [value.pattern, value.flags]
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case types.ModuleType():
            return [value.__name__]
        case types.FunctionType() if _is_users(value.__globals__.get("__name__", ""), own_package):
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
            names = sorted(set(_names_in(value.__code__)))
            scopes = [value.__globals__, dict(zip(value.__code__.co_freevars, cells, strict=False))]
            named = [found for scope in scopes for found in _named(scope, names, own_package, ())]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, named]
        case type() if _is_users(value.__module__, own_package):
            members = {name: member for name, member in vars(value).items() if callable(member) or name[:2] != "__"}
            return [value.__bases__, members]
        case _ if _is_users(type(value).__module__, own_package) and hasattr(value, "__dict__"):
            return [type(value), vars(value)]
    return [_ADDRESS.sub("", repr(value)), getattr(value, "__wrapped__", None) if callable(value) else None]


def _is_users(module: str, own_package: str) -> bool:
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None) or ""
    if package in sys.stdlib_module_names or package == __name__.partition(".")[0]:
        return False
    return package == own_package or not file.startswith(_LIBRARY_FOLDERS)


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
