"""`tokenbeam show --filtered`: the reasons for which records were filtered, or examples for some of them."""

import math

from transforms.dataset import FilterCount, FinishedDataset
from transforms.errors import ConfigError, listed, quoted

from ..display.funnel import funnel_of, print_funnel
from ..display.terminal import counted, print_json, print_result, print_status
from .rejects import content_lines

_SHOWN_CHARACTERS = 600


def show_filtered(dataset: FinishedDataset, wanted: str, count: int, as_json: bool) -> None:
    manifest = dataset.manifest
    if not wanted:
        stages = funnel_of(manifest.counts, manifest.filtered, manifest.config)
        if as_json:
            return print_json({"counts": manifest.counts, "funnel": [stage._asdict() for stage in stages]})
        print_result(f"{manifest.counts.filtered:,} of {counted(manifest.counts.read, 'record')} were filtered.")
        print_funnel(manifest.counts, stages)
        return print_status("For examples, give --filtered a step, a reason or part of one.") if stages else None
    reasons = _matching(dataset, wanted)
    from transforms.steps import filtered_examples  # only now, since that loads Beam

    for why, examples in filtered_examples(dataset, reasons, count, math.inf, math.inf).items():
        if not as_json:
            print_result(f"{why.records:,} in {why.step}: {why.reason}")
        for (place, step, reason), row, why_not in examples:
            if as_json:
                where = {"file": place.path, "unit": place.unit, "position": place.position}
                print_json(where | {"step": step, "reason": reason, "row": row}, None)
                continue
            print_result(f"  {place}")
            for line in [f"It cannot be shown: {why_not}."] if row is None else content_lines(row, _SHOWN_CHARACTERS):
                print_result(f"    {line}")
    return None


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
