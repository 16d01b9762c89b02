"""`tokenbeam plan`."""

import json
from collections.abc import Sequence
from typing import Any

from transforms import storage
from transforms.errors import quoted
from transforms.job import (
    Estimate,
    chat_tokenizers,
    estimate,
    input_files,
    load_as_used,
    passing_over,
    tokenizers_with_remarks,
)

from ..config.document import read_config
from ..display.masks import print_masked
from ..display.terminal import amount, counted, duration, print_result, print_status, print_table
from ..display.tokenizer import choices_of, print_remarks
from ..runners.options import Settings, available_cores

_LISTED_FILES = 5
_SHOWN_ITEMS = 16


@storage.one_launch()
def plan(path: str, variables: Sequence[str], settings: Settings) -> None:
    config = read_config(path, variables)
    from ..config.blueprint import Blueprint  # only now, so that a mistake in the file does not wait for Beam
    from ..runners.launch import check_launch

    options = settings.beam_options(config)
    blueprint = Blueprint(config)
    check_launch(options, settings, blueprint.data_paths)
    prepared = blueprint.prepare()
    files = input_files(prepared.steps)
    total = sum(file.size for file in files)
    print_result(f"The config is valid. Input: {counted(len(files), 'file')}, {amount(total, 'B')}")
    for file in files[:_LISTED_FILES]:
        print_result(f"  {file.path} ({amount(file.size, 'B')})")
    if len(files) > _LISTED_FILES:
        print_result(f"  and {len(files) - _LISTED_FILES:,} more")
    if passed_over := passing_over(prepared.steps):
        print_result(passed_over)
    for tokenizer, remarks in tokenizers_with_remarks(prepared.steps):
        choices = choices_of(tokenizer, tokenizer in chat_tokenizers(prepared.steps))
        print_result(f"Tokenizer: {tokenizer.name} ({tokenizer.engine}), {choices}")
        print_remarks(tokenizer, remarks, settings.own_flags)
    for warning in prepared.warnings():
        print_status(f"Warning: {warning}")
    if prepared.job:
        found = estimate(prepared.job)
        _print_estimate(found, settings.workers or available_cores())
        _print_sources(found)
        if prepared.job.output.dedup:
            print_result("A sample cannot show how many duplicates there are, so they are all still in the estimate.")
    else:
        print_result(
            "There is no estimate: only tokenbeam's readers, column steps and one WriteDataset can be sampled."
        )


def _shortened(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value, 100)
    if isinstance(value, list) and len(value) > _SHOWN_ITEMS:
        return f"{_as_json(value[:_SHOWN_ITEMS]).removesuffix(']')},...] ({len(value):,} items)"
    return _as_json(value)[:200]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _print_estimate(found: Estimate, workers: int) -> None:
    for row, masked in found.examples:
        print_result("A row:")
        for name, value in row.items():
            print_result(f"  {name}: {_shortened(value)}")
        if masked and (used := masked.tokenizer).location:
            print_result("Its text, with what is trained marked:")
            print_masked(load_as_used(used.location, used.pattern, used.sha256).decode, masked.ids, masked.mask)
    time = duration(found.worker_seconds / workers)
    print_result(f"Sample: {amount(found.sample_bytes, 'B')}, {found.sample.balance()}")
    print_result("Estimate:")
    print_result(f"  documents {found.documents:,.0f}")
    print_result(f"  tokens {found.tokens:,.0f}")
    print_result(f"  disk {amount(found.disk_bytes, 'B')}, and {amount(found.peak_disk_bytes, 'B')} while the job runs")
    print_result(f"  time {time} on {counted(workers, 'worker')} like this machine's cores, start-up aside")


def _print_sources(found: Estimate) -> None:
    given = found.targets or found.supplies
    if len(given) > 1 or found.targets:
        rows = [
            [
                name,
                f"{has:,}",
                f"{given[name]:,}",
                f"{given[name] / max(sum(given.values()), 1):.1%}",
                f"{given[name] / max(has, 1):.2f}",
            ]
            for name, has in found.supplies.items()
        ]
        print_table([["source", "has for train", "gives", "share", "epochs"], *rows])
