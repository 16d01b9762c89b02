"""What follows for a job's writer from the datasets that it reads: their tokenizer, their splits, and their text."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..errors import ConfigError, quoted
from ..inputs.reader import Reader
from ..operations.encode import EncodeText
from ..operations.operation import Operation
from ..tokenization.locations import locate
from ..writer.output import Dedup, OutputSpec
from .inherited_splits import with_inherited_splits


class Route(NamedTuple):
    reader: Reader
    operations: Sequence[Operation]


def writes_ids(operation: Operation, output: OutputSpec) -> bool:
    return operation.tokens is not None and operation.tokens.ids == output.tokens.ids


def framed_like(operation: Operation, earlier: TokenizerInfo) -> Operation:
    """Gives an encoder of that tokenizer the BOS and EOS that it had. Any other operation stays as it is."""
    if (
        isinstance(operation, EncodeText)
        and operation.tokenizer_info
        and is_same_tokenizer(earlier, operation.tokenizer_info)
    ):
        return operation.framed_like(earlier)
    return operation


def with_datasets(output: OutputSpec, datasets: Sequence[DatasetReader], routes: Sequence[Route]) -> OutputSpec:
    """`routes` is empty if some rows take another way to the writer, such as through ordinary elements."""
    tokenizes = output.tokens.tokenizer is not None
    if routes:
        unchanged = [it.reader for it in routes if not any(writes_ids(step, output) for step in it.operations)]
    else:  # then any that has text may be tokenized again
        unchanged = [it for it in datasets if not (tokenizes and it.text_column)]
    giving_ids = [it for it in unchanged if isinstance(it, DatasetReader) and it.tokens.ids == output.tokens.ids]
    for route in routes:
        _require_text(route)
    texts = {it.text_column for it in giving_ids} | ({output.usual_text_column} if tokenizes else set())
    output = dataclasses.replace(
        output,
        has_origins=True,
        usual_text_column=min(filter(None, texts), default="text") if not tokenizes else output.usual_text_column,
        has_one_text_column=output.has_one_text_column and len(texts) == 1 and None not in texts,
    )
    if giving_ids:
        output = _with_dedup(_with_one_tokenizer(output, giving_ids), giving_ids)
    return with_inherited_splits(output, datasets, giving_ids, len(routes))


def _require_text(route: Route) -> None:
    """A row without text would pass a check of its text, although its ids stand for one."""
    dataset = route.reader
    if not isinstance(dataset, DatasetReader) or not dataset.tokens.tokenizer or dataset.text_column:
        return
    for operation in route.operations:
        if operation.runs_user_code:
            return
        if operation.checks_text and (dataset.gives_only_ids or operation.text_column == "text"):
            raise ConfigError(f"{operation.step} needs text, and {dataset.folder} gives some or all rows as ids alone.")


def _with_dedup(output: OutputSpec, datasets: Sequence[DatasetReader]) -> OutputSpec:
    if not output.dedup:
        return output
    by = output.dedup.by or output.tokens.ids
    for dataset in datasets:
        if by != output.tokens.ids and (dataset.gives_only_ids or (by == "text" and dataset.has_only_some_text)):
            raise ConfigError(
                f"{dataset.folder} gives only ids for some or all rows, so dedup cannot compare its {quoted(by)}. "
                f"Deduplicate by {quoted(output.tokens.ids)}.",
                "dedup",
            )
    return dataclasses.replace(output, dedup=Dedup(by))


def _with_one_tokenizer(output: OutputSpec, datasets: Sequence[DatasetReader]) -> OutputSpec:
    owners = {"the job's tokenizing": output.tokens.tokenizer} if output.tokens.tokenizer else {}
    owners |= {it.folder: it.tokens.tokenizer for it in datasets if it.tokens.tokenizer}
    if not owners:
        return output
    first = max(owners, key=lambda owner: owners[owner].file is not None)
    for dataset in datasets:
        if not dataset.tokens.tokenizer and dataset.manifest.counts.tokens:
            raise ConfigError(f"{dataset.folder} does not record its tokenizer, so it cannot be joined with {first}.")
    for owner, tokenizer in owners.items():
        require_same_ids(owner, tokenizer, first, owners[first], has_chats=bool(output.chats))
    return dataclasses.replace(
        output,
        tokens=dataclasses.replace(output.tokens, tokenizer=owners[first]),
        older_hashes=frozenset(tokenizer.sha256 for tokenizer in owners.values()),
    )


def require_same_ids(folder: str, recorded: TokenizerInfo, other: str, wanted: TokenizerInfo, has_chats: bool) -> None:
    """Chats begin and end as their template has it, so among them documents need not be alike."""
    if not is_same_tokenizer(recorded, wanted):
        raise ConfigError(
            f"Different tokenizers are behind {folder} ({recorded.name}, {recorded.sha256:.8}) and {other} "
            f"({wanted.name}, {wanted.sha256:.8}). A dataset has one."
        )
    if (recorded.bos, recorded.eos) != (wanted.bos, wanted.eos) and not has_chats:
        raise ConfigError(
            f"The documents of {folder} have {_markers(recorded)}, and those of {other} have {_markers(wanted)}. "
            "In one dataset they must begin and end alike."
        )


def _markers(tokenizer: TokenizerInfo) -> str:
    numbers = {"BOS": tokenizer.bos, "EOS": tokenizer.eos}
    return " and ".join(f"no {role}" if it is None else f"{role} {it}" for role, it in numbers.items())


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
