"""Keeps the splits of the datasets that a job reads, and splits its other documents by their rule."""

import dataclasses
from collections.abc import Mapping, Sequence

from ..dataset.dataset_source import DatasetReader
from ..dataset.manifest import SplitRule
from ..errors import Advice, ConfigError, Option, listed, quoted
from ..passes.dedup import Dedup
from ..writer.output import OutputSpec
from ..writer.splits import Holdout

_READ_APART = "or read each of its splits apart to split them anew"


def with_inherited_splits(
    output: OutputSpec, datasets: Sequence[DatasetReader], giving_ids: Sequence[DatasetReader], route_count: int
) -> OutputSpec:
    """Gives the output with the datasets' splits. `giving_ids` are those that are not tokenized again."""
    inherited = [split for dataset in datasets for split in dataset.inherited_splits]
    if inherited and not route_count:
        raise ConfigError(
            f"ReadDataset would mix {listed(dict.fromkeys(inherited))} into train, since ordinary elements do not "
            "carry their split.",
            advice=[Advice.of("Read one split at a time, with {}", Option("split"))],
        )
    salt = max(dataset.split_salt for dataset in datasets)
    if not inherited and not output.holdout:
        return dataclasses.replace(output, split_salt=salt)

    holdout, asked = output.holdout or Holdout(), output.split_rule
    kept = {dataset.folder: rule for dataset in datasets if (rule := dataset.split_rule)}
    if kept:
        rule = _rule_after(kept, asked, may_differ=bool(output.find(Dedup)) and route_count > 1)
    else:
        rule = holdout.rule and dataclasses.replace(holdout.rule, salt=salt)
    if rule and rule.by in (None, output.usual_text_column):
        # Equal documents share a split only if all are hashed alike, so ids stand in for the text everywhere.
        hashed = [
            dataset for dataset in giving_ids if not dataset.split_rule or dataset.split_rule.held_out < rule.held_out
        ]
        has_new_chats = output.tokens.mask and not rule.by and len(kept) < route_count
        if has_new_chats or any(not dataset.text_column for dataset in hashed):
            rule = dataclasses.replace(rule, by=None, by_ids=True)
    if rule and not rule.by:
        _require_whole_groups(output, rule, datasets)
    if rule and (unlike := [folder for folder, earlier in kept.items() if not _covers(rule, earlier)]):
        if route_count > 1 and not output.find(Dedup):
            raise ConfigError(
                f"The inputs cannot all be split as {unlike[0]} was ({_described(kept[unlike[0]])}). So a copy of a "
                "document that it holds out could reach train through another input.",
                advice=[Advice.of("Use {}, which keeps only the held-out copy", Option("dedup"))],
            )
        rule = dataclasses.replace(rule, covers_all=False)
    holdout = dataclasses.replace(holdout, rule=rule, kept=(*holdout.kept, *inherited))
    return dataclasses.replace(output, holdout=holdout, split_salt=rule.salt if rule else salt)


def _require_whole_groups(output: OutputSpec, rule: SplitRule, datasets: Sequence[DatasetReader]) -> None:
    """Refuses to part the chats of one question, or the rows of one record, unless the user asks for that."""
    is_chosen = bool(output.holdout and output.holdout.names_a_column)
    for dataset in datasets:
        manifest, earlier = dataset.manifest, dataset.split_rule
        knows_questions = all(chat.has_questions for chat in manifest.chats)
        if is_chosen and earlier and earlier.by_ids and manifest.chats and knows_questions:
            raise ConfigError(
                f"{dataset.folder} was split by its chats' questions. Leave it at that, {_READ_APART}.", "split"
            )
        is_hashed = not earlier or earlier.held_out < rule.held_out
        if not knows_questions and (is_hashed or output.has_questions):
            cause = "does not record its chats' first questions, so one of those could be both trained and held out"
        elif manifest.counts.added and not manifest.chats and is_hashed:
            cause = "has several documents of one record, and they could fall into different splits"
        else:
            continue
        if not is_chosen:
            by = Option("split_by", dataset.text_column or dataset.tokens.ids)
            advice = Advice.of(
                "Split them as you make them from their source, or accept that with {} and {}", Option("split"), by
            )
            raise ConfigError(f"{dataset.folder} {cause}.", "split", advice=[advice])


def _rule_after(kept: Mapping[str, SplitRule], asked: SplitRule | None, may_differ: bool) -> SplitRule:
    """Gives the rule of a job that reads split datasets. It holds more of them out only if the user asks."""
    if not asked:
        return min(kept.values(), key=lambda rule: rule.held_out)
    folder, earlier = max(kept.items(), key=lambda item: item[1].held_out)
    if asked.by and asked.by != earlier.by:
        raise ConfigError(
            f"{folder} was split by {_key_of(earlier)}, and this job splits by {_key_of(asked)}. Split by the same, "
            f"{_READ_APART}.",
            "split",
        )
    more = {name: fraction - earlier.fractions.get(name, 0) for name, fraction in sorted(asked.fractions.items())}
    if min(more.values()) < 0:
        if may_differ:
            return dataclasses.replace(earlier, fractions=asked.fractions, ends=None)
        raise ConfigError(
            f"{folder} holds out more than this job asks for ({_described(earlier)}), and a held-out document never "
            f"goes back to train. Leave that split out of the job, {_READ_APART}.",
            "split",
        )
    ends = list(earlier.ranges)
    for name in filter(more.get, more):
        ends.append((name, ends[-1][1] + more[name]))
    if ends[-1][1] >= 1:
        raise ConfigError(f"With the splits of {folder}, the fractions leave nothing for train.", "split")
    fractions = earlier.fractions | asked.fractions
    return dataclasses.replace(earlier, fractions=fractions, ends=ends) if any(more.values()) else earlier


def _covers(rule: SplitRule, earlier: SplitRule) -> bool:
    """Whether the rule holds out every document that the earlier one did."""
    has_same_points = (rule.by, rule.by_ids, rule.salt) == (earlier.by, earlier.by_ids, earlier.salt)
    return has_same_points and earlier.covers_all and rule.held_out >= earlier.held_out


def _key_of(rule: SplitRule) -> str:
    return quoted(rule.by) if rule.by else "ids" if rule.by_ids else "text"


def _described(rule: SplitRule) -> str:
    fractions = ", ".join(f"{name}={fraction:g}" for name, fraction in rule.fractions.items())
    return f"{fractions}, by {_key_of(rule)}{'' if rule.covers_all else ' and by other rules'}"
