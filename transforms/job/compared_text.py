"""Decides at launch which text near-deduplication compares, and refuses a column that has none."""

import contextlib
import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from ..data.columns import as_strings, select
from ..dataset.dataset_source import DatasetReader
from ..errors import Advice, ConfigError, DataError, Option, quoted
from ..operations.chat import EncodeChats
from ..operations.encode import EncodeText
from ..operations.operation import Operation
from ..passes.dedup import NearDedup
from ..tokenization.files import TokenizerFiles
from ..tokenization.tokenizer import files_as_used
from ..writer.output import OutputSpec
from .input_spec import InputSpec
from .with_datasets import Route, writes_ids

_SAMPLED_SOURCES = 8


def with_compared_text(
    output: OutputSpec, inputs: Sequence[InputSpec], operations: Sequence[Operation], routes: Sequence[Route]
) -> OutputSpec:
    """Gives the output with a decoder for the ids, if those are all that it has of some documents."""
    if not (near := output.find(NearDedup)):
        return output
    ids, reads_a_dataset = output.tokens.ids, any(isinstance(input.reader, DatasetReader) for input in inputs)
    by = near.by or (ids if output.tokens.mask else None)
    if by == ids and (output.tokens.mask or reads_a_dataset or near.tokenizer):
        return output.with_pass(dataclasses.replace(near, by=by, decoder=_decoder(output, near.tokenizer, operations)))
    if by == ids:
        raise _not_text(ids, "ids")
    for input, route in list(zip(inputs, routes, strict=False))[:_SAMPLED_SOURCES]:
        _require_text(by or output.usual_text_column, input, route.operations)
    return output


def _not_text(column: str, found: str) -> ConfigError:
    return ConfigError(
        f"Near-duplicates are found by their words, and the column {quoted(column)} holds {found}, not text. "
        "Name a column of text, or leave out the similarity to compare exact values.",
        "dedup",
    )


def _require_text(column: str, input: InputSpec, operations: Sequence[Operation]) -> None:
    """Looks at what the last step that writes the column declares, or else at the source's first batch."""
    for operation in reversed(operations):
        if operation.output_types is None or (isinstance(operation, EncodeText) and operation.column == column):
            return  # only its rows can tell, or it checks them itself
        if kind := operation.output_types.get(column):
            if kind not in (pa.string(), pa.large_string(), pa.binary()):
                raise _not_text(column, str(kind))
            return
    reader = input.reader
    with contextlib.suppress(DataError):  # the job reports a bad record, with its place
        for work_unit in reader.work_units(input.files[:1])[:1]:
            values = select(next(reader.read(work_unit, look_ahead=False)).table, column)
            if values is not None and (others := as_strings(values)[1]):
                raise _not_text(column, next(iter(others.values())))


def _decoder(output: OutputSpec, location: str | None, operations: Sequence[Operation]) -> TokenizerFiles:
    for operation in operations:
        if isinstance(operation, EncodeText | EncodeChats) and writes_ids(operation, output):
            return operation.tokenizer.files()
    used, advice = (
        output.tokens.tokenizer,
        [Advice.of("Tell dedup where the tokenizer is, with {}", Option("tokenizer"))],
    )
    need = "Near-duplicates are found by their words, so the ids must be decoded"
    if not (found_at := location or (used and used.location)):
        raise ConfigError(f"{need}, and their tokenizer is not known.", "dedup", advice=advice)
    try:
        if not used:
            return files_as_used(found_at, None, "", ())
        files = files_as_used(found_at, used.pattern, used.sha256, (used.bos_token, used.eos_token))
    except ConfigError as error:
        raise ConfigError(f"{need}. {error.reason}", "dedup", advice=advice) from None
    if files.sha256 != used.sha256:
        raise ConfigError(
            f"{need}, and the files of {files.name} are not those that made them.", "dedup", advice=advice
        )
    return files
