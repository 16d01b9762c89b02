"""`tokenbeam plan`."""

import os
import tempfile
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from transforms import storage
from transforms.job import (
    REJECT_OR_TRUNCATE,
    Dedup,
    chat_tokenizers,
    estimate,
    input_files,
    passing_over,
    tokenizers_with_remarks,
)

from ..config.document import Config, read_config
from ..display.estimate import estimate_as_json, print_estimate
from ..display.terminal import amount, counted, print_json, print_result, print_status
from ..display.tokenizer import choices_of, print_remarks
from ..display.wording import as_flag, in_yaml
from ..runners.options import Settings, available_cores
from .tokenize import config_from

if TYPE_CHECKING:
    from ..config.blueprint import Prepared

_LISTED_FILES = 5


@storage.one_launch()
def plan_config(path: str, variables: Sequence[str], settings: Settings, as_json: bool) -> None:
    _plan(read_config(path, variables), settings, as_json)


@storage.one_launch()
def plan_flags(flags: dict[str, Any], settings: Settings, as_json: bool) -> None:
    never_made = os.path.join(tempfile.gettempdir(), uuid.uuid4().hex)
    with config_from(flags | {"output": flags["output"] or never_made}, settings) as config:
        _plan(config, settings, as_json, has_output=bool(flags["output"]))


def _plan(config: Config, settings: Settings, as_json: bool, has_output: bool = True) -> None:
    from ..config.blueprint import Blueprint  # only now, so that a mistake in the file does not wait for Beam
    from ..runners.launch import check_launch

    options, blueprint = settings.beam_options(config), Blueprint(config)
    paths = [path for path in blueprint.data_paths if has_output or path not in blueprint.output_paths]
    check_launch(options, settings, paths)
    prepared, workers = blueprint.prepare(), settings.workers or available_cores()
    if not as_json:
        _print_job(prepared, "config" if config.path else "job")
    for tokenizer, remarks in tokenizers_with_remarks(prepared.steps):
        print_remarks(tokenizer, remarks, settings.own_flags)
    for warning in prepared.warnings():
        print_status(f"Warning: {warning}")
    found = estimate(prepared.job) if prepared.job else None
    if as_json:
        print_json(_job_as_json(prepared) | {"estimate": estimate_as_json(found, workers) if found else None})
    elif prepared.job and found:
        print_estimate(found, workers, [step.record for step in prepared.steps])
        if prepared.job.output.find(Dedup):
            print_result("A sample cannot show how many duplicates there are, so they are all still in the estimate.")
    else:
        print_result(
            "There is no estimate: only tokenbeam's readers, column steps and one WriteDataset can be sampled."
        )
    if found and found.long_chats and found.stops_at_long_chats:
        advice = REJECT_OR_TRUNCATE.worded(
            in_yaml if config.path else lambda option: as_flag(option, settings.own_flags)
        )
        sentence = f"The job would stop at the first chat that is too long. {advice}."
        (print_status if as_json else print_result)(sentence)


def _print_job(prepared: "Prepared", noun: str) -> None:
    files = input_files(prepared.steps)
    total = sum(file.size for file in files)
    print_result(f"The {noun} is valid. Input: {counted(len(files), 'file')}, {amount(total, 'B')}")
    for file in files[:_LISTED_FILES]:
        print_result(f"  {file.path} ({amount(file.size, 'B')})")
    if len(files) > _LISTED_FILES:
        print_result(f"  and {len(files) - _LISTED_FILES:,} more")
    if passed_over := passing_over(prepared.steps):
        print_result(passed_over)
    for tokenizer, _ in tokenizers_with_remarks(prepared.steps):
        choices = choices_of(tokenizer, tokenizer in chat_tokenizers(prepared.steps))
        print_result(f"Tokenizer: {tokenizer.name} ({tokenizer.engine}), {choices}")


def _job_as_json(prepared: "Prepared") -> dict[str, Any]:
    return {
        "inputs": [{"path": file.path, "bytes": file.size} for file in input_files(prepared.steps)],
        "tokenizers": [tokenizer for tokenizer, _ in tokenizers_with_remarks(prepared.steps)],
        "warnings": list(filter(None, [passing_over(prepared.steps), *prepared.warnings()])),
    }
