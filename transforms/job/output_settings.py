"""Completes the writer's settings with what the steps before it declare, and refuses what does not go together."""

import dataclasses
from collections.abc import Sequence
from typing import get_args

import numpy as np

from ..data.masks import LOSS_MASK
from ..data.tokens import ChatInfo, LossMask, TokenColumns, TooLong, main_chat
from ..dataset.dataset_source import DatasetReader
from ..errors import Advice, ConfigError, Option, listed, quoted
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..outputs import FORMAT_NAMES, format_named
from ..outputs.shard_format import ShardInfo
from ..passes.mix import Mix
from ..writer.output import OutputSpec
from .compared_text import with_compared_text
from .input_spec import InputSpec
from .input_splits import with_input_splits
from .with_datasets import Route, with_datasets, writes_ids

#: Where the ids of some rows come from.
_Maker = Operation | DatasetReader


def completed(
    output: OutputSpec, inputs: Sequence[InputSpec], operations: Sequence[Operation], routes: Sequence[Route]
) -> OutputSpec:
    """Gives the completed output. `routes` is empty if some rows take another way, as through ordinary elements."""
    readers = [input.reader for input in inputs]
    output = _with_encoders(output, [step for step in operations if writes_ids(step, output)])
    output = dataclasses.replace(
        output,
        notes={name: count for operation in operations for name, count in operation.job_notes.items()},
        may_add_rows=any(operation.may_add_rows for operation in operations),
    )
    output = with_masks(output, readers, operations, routes)
    _require_a_place_for_aligned(output)
    if not any(writes_ids(step, output) for step in operations) and readers:
        output = dataclasses.replace(output, ids_step=readers[0].step)
    output = with_input_splits(output, inputs, has_routes=bool(routes))
    if datasets := [reader for reader in readers if isinstance(reader, DatasetReader)]:
        output = with_datasets(output, datasets, routes)
    output = with_compared_text(output, inputs, operations, routes)
    if mix := output.find(Mix):
        if not routes:
            raise ConfigError("mix needs every row to come from a reader, through column steps alone.", "mix")
        names = list(dict.fromkeys(name for reader in readers for name in reader.source_names))
        mix.require_sources(names, set(names) - _sources_with_train(output, readers))
    if not output.even_shards:
        _require_ids_written_once(output)
    return output


def _sources_with_train(output: OutputSpec, readers: Sequence[Reader]) -> set[str]:
    """Gives all but those that are known to have no documents for train."""
    found: set[str] = set()
    for number, reader in enumerate(readers):
        names = output.holdout.names.get(number) if output.holdout else None
        if not names or names.has_train:
            emptied = reader.sources_without_train if isinstance(reader, DatasetReader) else []
            found |= set(reader.source_names).difference(emptied)
    return found


def _require_ids_written_once(output: OutputSpec) -> None:
    """Refuses shards that would be uneven for nothing."""
    reordering = [step.option for step in output.passes] + ["best_fit packing"] * (output.packing.method == "best_fit")
    shard = ShardInfo(TokenColumns(output.tokens.ids), np.dtype(np.uint32), 0)
    if reordering:
        reason = f"{listed(reordering)} must see the rows again after all have been staged"
    elif not output.format_of_plain_ids(shard):
        plain = ", ".join(name for name in FORMAT_NAMES if format_named(name).has_plain_ids(shard))
        reason = f"they can be written once only in these formats: {plain}"
    else:
        return
    advice = Advice.of("Leave out {}", Option("even_shards", False))
    raise ConfigError(f"Uneven shards save writing the ids twice, but {reason}.", "even_shards", advice=[advice])


def _require_a_place_for_aligned(output: OutputSpec) -> None:
    others = output.tokens.besides_mask
    if others and not any(format.holds_columns for format in output.formats.values()):
        holding = ", ".join(name for name in FORMAT_NAMES if format_named(name).holds_columns)
        raise ConfigError(f"pack: no chosen format has a place for {listed(others)}. These have: {holding}.", "pack")


def _with_encoders(output: OutputSpec, encoders: Sequence[Operation]) -> OutputSpec:
    if len({encoder.tokenizer_info.sha256 for encoder in encoders if encoder.tokenizer_info}) > 1:
        raise ConfigError(f"Different tokenizers write the column {quoted(output.tokens.ids)}. A dataset has one.")
    for encoder in encoders:
        if (output.formats_of_ids_alone or output.packing.length) and encoder.runs_documents_together:
            cause = f"The {output.formats_of_ids_alone[0]} format" if output.formats_of_ids_alone else "Packing"
            template = f"Give {encoder.step} {{}}, or {{}} if that is what you want"
            raise ConfigError(
                f"{cause} would run the documents together, since they have neither BOS nor EOS.",
                advice=[Advice.of(template, Option("eos", True), Option("eos", False))],
            )
    if not encoders:
        return output
    # Chats have no text, and a tokenizer's record says more where it knows of BOS and EOS.
    of_text = [encoder for encoder in encoders if encoder.tokens and not encoder.tokens.chat]
    last = (of_text or encoders)[-1]
    return dataclasses.replace(
        output,
        tokens=dataclasses.replace(output.tokens, tokenizer=(last.tokens or output.tokens).tokenizer),
        usual_text_column=last.text_column if of_text else output.usual_text_column,
        has_one_text_column=len(of_text) == len(encoders) and len({encoder.text_column for encoder in of_text}) == 1,
        ids_step=last.step,
    )


def with_masks(
    output: OutputSpec, readers: Sequence[Reader], operations: Sequence[Operation], routes: Sequence[Route]
) -> OutputSpec:
    """Gives the output with its sources' mask. There are no routes through ordinary elements."""
    by_route = {number: _makers(output, [route.reader], route.operations)[-1:] for number, route in enumerate(routes)}
    makers = (
        [maker for found in by_route.values() for maker in found] if routes else _makers(output, readers, operations)
    )
    masks = [mask for maker in makers if (mask := _tokens_of(maker).mask)]
    if not masks and LOSS_MASK in output.tokens.aligned:
        masks = [LossMask(LOSS_MASK)]
    if not masks:
        return output
    chats = tuple(dict.fromkeys(chat for maker in makers for chat in _chats_of(maker)))
    mask, rule = _common(masks), output.holdout and output.holdout.rule
    if chats and output.holdout and rule and rule.by == output.tokens.ids:  # then no question decides, now or later
        chats = tuple(dict.fromkeys(dataclasses.replace(chat, has_questions=False) for chat in chats))
        holdout = dataclasses.replace(output.holdout, rule=dataclasses.replace(rule, by=None))
        output = dataclasses.replace(output, holdout=holdout)
    output = dataclasses.replace(
        output.with_mask(mask),
        chats=chats,
        source_masks={number: _tokens_of(found[0]).mask for number, found in by_route.items() if found},
    )
    output = dataclasses.replace(output, tokens=dataclasses.replace(output.tokens, chat=main_chat(chats)))
    if chats and output.keeps_columns and not output.columns:  # a record may say who chatted
        output = dataclasses.replace(output, columns=output.tokens.names)
    if not mask.trains_all and (loss := output.mask_loss()):
        raise loss
    return output


def _makers(output: OutputSpec, readers: Sequence[Reader], operations: Sequence[Operation]) -> list[_Maker]:
    """Finds what makes the writer's ids. If nothing does, a user's step has renamed them, and their mask counts."""
    every: list[_Maker] = [reader for reader in readers if isinstance(reader, DatasetReader)]
    every += [step for step in operations if step.tokens]
    writing = [maker for maker in every if _tokens_of(maker).ids == output.tokens.ids]
    if writing or not any(step.runs_user_code for step in operations):
        return writing
    return [maker for maker in every if _tokens_of(maker).mask]


def _tokens_of(maker: _Maker) -> TokenColumns:
    assert maker.tokens
    return maker.tokens


def _chats_of(maker: _Maker) -> list[ChatInfo]:
    if isinstance(maker, DatasetReader):
        return maker.manifest.chats
    return [chat] if (chat := _tokens_of(maker).chat) else []


def _common(masks: Sequence[LossMask]) -> LossMask:
    if len(names := dict.fromkeys(mask.column for mask in masks)) > 1:
        raise ConfigError(f"The sources have their loss masks in different columns: {listed(names)}. Give them one.")
    too_long = min((mask.too_long for mask in masks), key=get_args(TooLong).index)
    return LossMask(masks[0].column, all(mask.trains_all for mask in masks), too_long)
