"""`tokenbeam show --filtered`: the reasons for which records were filtered, or examples for some of them."""

import math

from transforms.dataset import FilterCount, FinishedDataset, Manifest
from transforms.errors import ConfigError, listed, quoted

from ..display.funnel import funnel_of, print_funnel
from ..display.terminal import counted, place_as_json, print_json, print_result, print_status
from .rejects import content_lines

_SHOWN_CHARACTERS = 600


def show_filtered(dataset: FinishedDataset, wanted: str, count: int, as_json: bool) -> None:
    if wanted:
        _show_examples(dataset, _matching(dataset, wanted), count, as_json)
    else:
        _show_funnel(dataset.manifest, as_json)


def _show_funnel(manifest: Manifest, as_json: bool) -> None:
    stages = funnel_of(manifest.counts, manifest.filtered, manifest.config)
    if as_json:
        print_json({"counts": manifest.counts, "funnel": [stage._asdict() for stage in stages]})
        return
    print_result(f"{manifest.counts.filtered:,} of {counted(manifest.counts.read, 'record')} were filtered.")
    print_funnel(manifest.counts, stages)
    if stages:
        print_status("For examples, give --filtered a step, a reason or part of one.")


def _show_examples(dataset: FinishedDataset, reasons: list[FilterCount], count: int, as_json: bool) -> None:
    from transforms.steps import filtered_examples  # only now, since that loads Beam

    for why, examples in filtered_examples(dataset, reasons, count, math.inf, math.inf).items():
        if not as_json:
            print_result(f"{why.records:,} in {why.step}: {why.reason}")
        for (place, step, reason), row, why_not in examples:
            if as_json:
                print_json(place_as_json(place) | {"step": step, "reason": reason, "row": row}, None)
                continue
            print_result(f"  {place}")
            for line in [f"It cannot be shown: {why_not}."] if row is None else content_lines(row, _SHOWN_CHARACTERS):
                print_result(f"    {line}")


def _matching(dataset: FinishedDataset, wanted: str) -> list[FilterCount]:
    """Gives the reasons that are the text or whose rule or step it is, or else those that contain it."""
    every, text = dataset.manifest.filtered, wanted.lower()
    if every and dataset.manifest.format_version < 3:
        raise ConfigError(f"The release that wrote {dataset.folder} did not list the filtered records.")
    names = {why: (why.step.lower(), why.reason.lower(), why.reason.partition(":")[0]) for why in every}
    exact = [why for why in every if text in names[why]]
    if not (found := exact or [why for why in every if text in f"{why.step}: {why.reason}".lower()]):
        known = f"The reasons: {listed(why.reason for why in every)}." if every else "No record was filtered."
        raise ConfigError(f"No reason matches {quoted(wanted)}. {known}")
    return found
