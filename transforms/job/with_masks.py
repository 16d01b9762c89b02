"""What follows for a job's writer from the loss masks that its sources make, or read from a dataset."""

import dataclasses
from collections.abc import Sequence
from typing import get_args

from ..data.masks import LOSS_MASK
from ..data.tokens import ChatInfo, LossMask, TokenColumns, TooLong, main_chat
from ..dataset.dataset_source import DatasetReader
from ..errors import ConfigError, listed
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..writer.output import OutputSpec
from .with_datasets import Route

#: Where the ids of some rows come from.
_Maker = Operation | DatasetReader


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
