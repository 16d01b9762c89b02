"""Runs ChatEncode without Beam, and `transformers` beside it."""

import datetime
import functools
import itertools
import json
from typing import NamedTuple
from unittest import mock

from transforms import ChatEncode
from transforms.data.columns import make_table
from transforms.data.json.columns import scan_lines
from transforms.operations.chat import chat_tokenizer


class Result(NamedTuple):
    """A record's last row."""

    ids: list[int]
    mask: list[int]
    problem: str | None
    decode: object
    earlier: tuple = ()

    @property
    def rows(self):
        return [*self.earlier, self]

    @property
    def text(self):
        return self.decode(self.ids)

    @property
    def trained(self):
        """The text of each run of trained tokens."""
        runs = itertools.groupby(zip(self.mask, self.ids, strict=True), lambda pair: pair[0])
        return [self.decode([number for _, number in run]) for is_trained, run in runs if is_trained]


def table_of(records):
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    return make_table(scan_lines(lines, None, 1 << 28).columns, len(records))


def encode_with_notes(tokenizer, records, **options):
    operation = ChatEncode(tokenizer, **options).part()
    outcome = operation.compute({}, table_of(records) if isinstance(records, list) else records)
    problems = {row: str(problem) for row, problem in (outcome.undecided | outcome.unfit | outcome.problems).items()}
    problems |= {row: f"filtered: {reason}" for reason, rows in outcome.dropped.items() for row in rows.tolist()}
    columns = zip(outcome.columns["input_ids"].to_pylist(), outcome.columns["loss_mask"].to_pylist(), strict=True)
    decode = chat_tokenizer(operation.tokenizer).engine.decode
    results = [Result(ids, mask, problems.get(row), decode) for row, (ids, mask) in enumerate(columns)]
    if outcome.copies is not None:
        edges = itertools.pairwise([0, *itertools.accumulate(outcome.copies)])
        results = [results[end - 1]._replace(earlier=tuple(results[start : end - 1])) for start, end in edges]
    return results, {name: count for name, count in outcome.notes.items() if count}


def encode(tokenizer, records, **options):
    return encode_with_notes(tokenizer, records, **options)[0]


def encode_one(tokenizer, record, **options):
    (result,) = encode(tokenizer, [record], **options)
    assert result.problem is None
    return result


@functools.cache
def reference(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def by_transformers(folder, record, source=None, masks=False):
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.datetime(2025, 1, 1)
        return reference(str(folder)).apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            chat_template=source,
            return_assistant_tokens_mask=masks,
            **record.get("chat_template_kwargs", {}),
        )
