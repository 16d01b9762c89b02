"""MapBatches and Tokenize, which call a function of the user's."""

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import pyarrow as pa

from ..errors import ConfigError, listed, quoted
from ..job.code_hash import code_hash
from ..job.spec import StepSpec
from ..operations.map_table import MapTable
from ..operations.operation import Operation
from ..operations.words import TextToWords
from .arguments import OnError
from .column_step import ColumnStep


class _FunctionStep(ColumnStep):
    def _load(self, function: Callable[..., Any] | str | None, option: str) -> Any:
        self._function = None if function is None else _load_function(function, option)
        return self._function

    def describe(self) -> StepSpec:
        spec = super().describe()
        if spec.deciding_options is None or self._function is None:
            return spec
        return dataclasses.replace(spec, deciding_options={**spec.deciding_options, "code": code_hash(self._function)})


class Tokenize(_FunctionStep):
    """Replaces each string with its list of tokens, or adds the lists under `output_columns`.

    A drop-in for Ray Data's `Tokenizer`: the default is `text.split(" ")`. In YAML the function is an import path.
    Null stays null. A row on which the function raises, or returns a string, fails the job or is rejected. Give a
    function a `version` to let a job that has one resume.

    >>> rows | Tokenize(["title"], tokenization_fn=str.split, output_columns=["words"])
    """

    columns: str | Sequence[str]
    tokenization_fn: Callable[[str], Any] | str | None = None
    output_columns: str | Sequence[str] | None = None
    on_error: OnError = "fail"
    _: KW_ONLY
    version: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs = _as_list(self.columns)
        outputs = inputs if self.output_columns is None else _as_list(self.output_columns)
        if not inputs:
            raise ConfigError("columns names no column.", "columns")
        if len(outputs) != len(inputs):
            raise ConfigError(f"columns has {len(inputs)} names, and output_columns {len(outputs)}.", "output_columns")
        if len(set(outputs)) < len(outputs):
            raise ConfigError(f"The output names repeat: {listed(outputs)}.", "output_columns")
        function = self._load(self.tokenization_fn, "tokenization_fn")
        self._to_words = TextToWords(inputs, outputs, function, self.on_error)

    def part(self) -> Operation:
        return self._to_words

    def is_repeatable(self) -> bool:
        return self.tokenization_fn is None or self.version is not None


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class MapBatches(_FunctionStep):
    """Applies a function from Arrow table to Arrow table: the way to filter or derive columns at full speed.

    The table has a `_row` column, which the function must keep if it drops, reorders or adds rows. A new row has the
    `_row` of the row that it was made from. Dropped rows are counted as filtered, and new ones as added. A row that
    makes the function raise fails the job, or is rejected. In YAML the function is an import path. Give it a `version`
    to let the job resume.

    >>> rows | MapBatches(lambda table: table.filter(pc.field("score") > 0.5))
    """

    fn: Callable[[pa.Table], Any] | str
    on_error: OnError = "fail"
    _: KW_ONLY
    version: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._load(self.fn, "fn")

    def part(self) -> Operation:
        assert self._function
        return MapTable(self._function, self.on_error, self.on_error == "reject" or self._has_dead_letters)

    def is_repeatable(self) -> bool:
        return self.version is not None


def _load_function(function: Callable[..., Any] | str, option: str) -> Callable[..., Any]:
    """Gives a callable as it is, or imports it from `package.module:name`."""
    if callable(function):
        return function
    module, _, name = function.partition(":") if ":" in function else function.rpartition(".")
    try:
        found: Any = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
    except Exception as error:  # importing runs the user's own code
        advice = 'Write it as "package.module:name", with its folder on PYTHONPATH.'
        raise ConfigError(f"{option}: cannot import {quoted(function)} ({error}). {advice}", option) from error
    if not callable(found):
        raise ConfigError(f"{option}: {quoted(function)} is not a function.", option)
    return found
