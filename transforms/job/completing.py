"""Completes the writer's settings with what the steps before it declare, and refuses what does not go together."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ..data.tokens import TokenizerInfo
from ..dataset.rereading import DatasetReader
from ..dataset.writing.holdout import Holdout
from ..dataset.writing.output import Dedup, OutputSpec
from ..errors import Advice, ConfigError, Option, listed, quoted
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..tokenization.files.finding import locate


class Route(NamedTuple):
    reader: Reader
    operations: Sequence[Operation]


def is_same_tokenizer(recorded: TokenizerInfo, now: TokenizerInfo) -> bool:
    if recorded.sha256 == now.sha256:
        return True
    # Release 0.1.0, which named no file, left a folder's small files out of the hash.
    return bool(
        not recorded.file and now.file and now.location and _first_hash(now.location, now.pattern) == recorded.sha256
    )


def _first_hash(location: str | list[str], pattern: str | None) -> str | None:
    try:
        return locate(location, pattern).files.sha256
    except ConfigError:  # it has moved
        return None


def completed(
    output: OutputSpec, readers: Sequence[Reader], operations: Sequence[Operation], routes: Sequence[Route]
) -> OutputSpec:
    """`routes` is empty if some rows take another way to the writer, such as through ordinary elements."""
    output = _with_encoders(output, [it for it in operations if _writes_ids(it, output)])
    output = dataclasses.replace(output, notes={name: n for it in operations for name, n in it.job_notes.items()})
    if datasets := [reader for reader in readers if isinstance(reader, DatasetReader)]:
        output = _with_datasets(output, datasets, routes)
    if output.mix:
        if not routes:
            raise ConfigError("mix needs every row to come from a reader, through column steps alone.", "mix")
        output.mix.require_sources(list(dict.fromkeys(name for it in readers for name in it.source_names)))
    return output


def _writes_ids(operation: Operation, output: OutputSpec) -> bool:
    return operation.tokens is not None and operation.tokens.ids == output.tokens.ids


def _with_encoders(output: OutputSpec, encoders: Sequence[Operation]) -> OutputSpec:
    if len({it.tokenizer_info.sha256 for it in encoders if it.tokenizer_info}) > 1:
        raise ConfigError(f"Different tokenizers write the column {quoted(output.tokens.ids)}. A dataset has one.")
    for encoder in encoders:
        if output.formats_of_ids_alone and encoder.runs_documents_together:
            format = output.formats_of_ids_alone[0]
            template = f"Give {encoder.step} {{}}, or {{}} if that is what you want"
            raise ConfigError(
                f"The {format} format would run the documents together, since they have neither BOS nor EOS.",
                advice=[Advice.of(template, Option("eos", True), Option("eos", False))],
            )
    if not encoders:
        return output
    last = encoders[-1]
    return dataclasses.replace(output, tokens=last.tokens or output.tokens, usual_text_column=last.text_column)


def _with_datasets(output: OutputSpec, datasets: Sequence[DatasetReader], routes: Sequence[Route]) -> OutputSpec:
    output = dataclasses.replace(output, has_origins=True)
    if inherited := tuple(split for dataset in datasets for split in dataset.inherited_splits):
        if not routes:
            raise ConfigError(
                f"ReadDataset would mix {listed(dict.fromkeys(inherited))} into train, since ordinary elements do not "
                "carry their split.",
                advice=[Advice.of("Read one split at a time, with {}", Option("split"))],
            )
        holdout = dataclasses.replace(output.holdout or Holdout({}), inherited=inherited)
        output = dataclasses.replace(output, holdout=holdout)
    giving_ids = [
        reader
        for reader, operations in routes
        if isinstance(reader, DatasetReader)
        and reader.tokens.ids == output.tokens.ids
        and not any(_writes_ids(it, output) for it in operations)
    ]
    if giving_ids:
        if not output.tokens.tokenizer:  # no step tokenizes
            output = dataclasses.replace(output, usual_text_column=giving_ids[0].text_column or output.tokens.ids)
        output = _with_one_tokenizer(output, giving_ids)
    if output.dedup and giving_ids:
        by = output.dedup.by or output.tokens.ids
        for dataset in giving_ids:
            if by != output.tokens.ids and dataset.gives_only_ids:
                raise ConfigError(
                    f"{dataset.folder} gives only ids, so dedup cannot compare its {quoted(by)}. Deduplicate by "
                    f"{quoted(output.tokens.ids)}.",
                    "dedup",
                )
        output = dataclasses.replace(output, dedup=Dedup(by))
    return output


def _with_one_tokenizer(output: OutputSpec, datasets: Sequence[DatasetReader]) -> OutputSpec:
    owners = {"the job's tokenizing": output.tokens.tokenizer} if output.tokens.tokenizer else {}
    owners |= {it.folder: it.tokens.tokenizer for it in datasets if it.tokens.tokenizer}
    if not owners:
        return output
    first = max(owners, key=lambda owner: owners[owner].file is not None)
    for owner, tokenizer in owners.items():
        require_same_ids(owner, tokenizer, first, owners[first])
    is_known = all(it.tokens.tokenizer for it in datasets)
    return dataclasses.replace(
        output,
        tokens=dataclasses.replace(output.tokens, tokenizer=owners[first]) if is_known else output.tokens,
        older_hashes=frozenset(tokenizer.sha256 for tokenizer in owners.values()),
    )


def require_same_ids(folder: str, recorded: TokenizerInfo, other: str, wanted: TokenizerInfo) -> None:
    if not is_same_tokenizer(recorded, wanted):
        raise ConfigError(
            f"Different tokenizers are behind {folder} ({recorded.name}, {recorded.sha256:.8}) and {other} "
            f"({wanted.name}, {wanted.sha256:.8}). A dataset has one."
        )
    if (recorded.bos, recorded.eos) != (wanted.bos, wanted.eos):
        raise ConfigError(
            f"The documents of {folder} have {_markers(recorded)}, and those of {other} have {_markers(wanted)}. "
            "In one dataset they must begin and end alike."
        )


def _markers(tokenizer: TokenizerInfo) -> str:
    numbers = {"BOS": tokenizer.bos, "EOS": tokenizer.eos}
    return " and ".join(f"no {role}" if it is None else f"{role} {it}" for role, it in numbers.items())
