"""What follows for a job's writer from the datasets that it reads: their tokenizer, their splits, and their text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..dataset.manifest import SplitRule
from ..errors import Advice, ConfigError, Option, listed, quoted
from ..inputs.reader import Reader
from ..operations.encode import EncodeText
from ..operations.operation import Operation
from ..passes.dedup import Dedup, NearDedup
from ..tokenization.locations import locate
from ..writer.output import OutputSpec
from ..writer.splits import Holdout

_READ_APART = "or read each of its splits apart to split them anew"


class Route(NamedTuple):
    reader: Reader
    operations: Sequence[Operation]


def writes_ids(operation: Operation, output: OutputSpec) -> bool:
    return operation.tokens is not None and operation.tokens.ids == output.tokens.ids


def passing_ids_on(routes: Sequence[Route], output: OutputSpec) -> list[DatasetReader]:
    """Gives the datasets whose rows no step tokenizes again."""
    unchanged = (route.reader for route in routes if not any(writes_ids(step, output) for step in route.operations))
    return [reader for reader in unchanged if isinstance(reader, DatasetReader)]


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
    """Gives the output with what follows from the datasets. There are no routes through ordinary elements."""
    tokenizes = output.tokens.tokenizer is not None
    # Without routes, any that has text may be tokenized again.
    unchanged = [dataset for dataset in datasets if not (tokenizes and dataset.text_column)]
    unchanged = passing_ids_on(routes, output) if routes else unchanged
    giving_ids = [dataset for dataset in unchanged if dataset.tokens.ids == output.tokens.ids]
    for route in routes:
        _require_text(route)
    texts = {dataset.text_column for dataset in giving_ids} | ({output.usual_text_column} if tokenizes else set())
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
    """Refuses to check the text of rows that have only ids. They would all pass."""
    dataset = route.reader
    if not isinstance(dataset, DatasetReader) or not dataset.tokens.tokenizer or dataset.text_column:
        return
    for operation in route.operations:
        if operation.runs_user_code:
            return
        if operation.checks_text and (dataset.gives_only_ids or operation.text_column == "text"):
            raise ConfigError(f"{operation.step} needs text, and {dataset.folder} gives some or all rows as ids alone.")


def _with_dedup(output: OutputSpec, datasets: Sequence[DatasetReader]) -> OutputSpec:
    if not (dedup := output.find(Dedup)):
        return output
    has_text = isinstance(dedup, NearDedup) and output.has_one_text_column and not output.tokens.mask
    by = dedup.by or (output.usual_text_column if has_text else output.tokens.ids)
    for dataset in datasets:
        if by != output.tokens.ids and (dataset.gives_only_ids or (by == "text" and dataset.has_only_some_text)):
            raise ConfigError(
                f"{dataset.folder} gives only ids for some or all rows, so dedup cannot compare its {quoted(by)}. "
                f"Deduplicate by {quoted(output.tokens.ids)}.",
                "dedup",
            )
    return output.with_pass(dataclasses.replace(dedup, by=by))


def _with_one_tokenizer(output: OutputSpec, datasets: Sequence[DatasetReader]) -> OutputSpec:
    owners = {"the job's tokenizing": output.tokens.tokenizer} if output.tokens.tokenizer else {}
    owners |= {dataset.folder: dataset.tokens.tokenizer for dataset in datasets if dataset.tokens.tokenizer}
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
    """Refuses another tokenizer, BOS or EOS. Chats begin and end as their template has it, so they need not agree."""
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
    return " and ".join(f"no {role}" if id is None else f"{role} {id}" for role, id in numbers.items())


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
