"""What `tokenbeam plan` has learned from its sample."""

import json
from collections.abc import Sequence
from typing import Any

from transforms.dataset import StepRecord
from transforms.errors import quoted
from transforms.job import Estimate, load_as_used

from .funnel import funnel_of, print_funnel
from .terminal import amount, counted, duration, print_result, print_table
from .tokenizer import print_masked

_SHOWN_ITEMS = 16


def _shortened(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value, 100)
    if isinstance(value, list) and len(value) > _SHOWN_ITEMS:
        return f"{_as_json(value[:_SHOWN_ITEMS]).removesuffix(']')},...] ({len(value):,} items)"
    return _as_json(value)[:200]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def print_estimate(found: Estimate, workers: int, steps: Sequence[StepRecord]) -> None:
    for row, masked in found.examples:
        print_result("A row:")
        for name, value in row.items():
            print_result(f"  {name}: {_shortened(value)}")
        if masked and (used := masked.tokenizer).location:
            print_result("Its text, with what is trained marked:")
            print_masked(load_as_used(used.location, used.pattern, used.sha256).decode, masked.ids, masked.mask)
    time = duration(found.worker_seconds / workers)
    print_result(f"Sample: {amount(found.sample_bytes, 'B')}, {found.sample.balance()}")
    print_funnel(found.sample, funnel_of(found.sample, found.filtered, steps))
    if not found.sample.written:
        print_result("Nothing of the sample is left. If the rest of the input is like it, the job will fail.")
    print_result("Estimate:")
    print_result(f"  documents {found.documents:,.0f}")
    print_result(f"  tokens {found.tokens:,.0f}")
    print_result(f"  disk {amount(found.disk_bytes, 'B')}, and {amount(found.peak_disk_bytes, 'B')} while the job runs")
    print_result(f"  time {time} on {counted(workers, 'worker')} like this machine's cores, start-up aside")
    if found.long_chats:
        print_result(f"  too long: {counted(round(found.long_chats), 'chat')}")
    if found.near_duplicates is not None:
        share = found.near_duplicates / max(found.sample.written, 1)
        print_result(f"  near-duplicates: at least {share:.1%}, which are like a document close to them in the input")
    _print_sources(found)


def _print_sources(found: Estimate) -> None:
    given = found.targets or found.supplies
    if len(given) > 1 or found.targets:
        rows, total = [["source", "has for train", "gives", "share", "epochs"]], max(sum(given.values()), 1)
        for name, has in found.supplies.items():
            gives = given[name]
            rows.append([name, f"{has:,}", f"{gives:,}", f"{gives / total:.1%}", f"{gives / max(has, 1):.2f}"])
        print_table(rows)


def estimate_as_json(found: Estimate, workers: int) -> dict[str, Any]:
    given = found.targets or found.supplies
    return {
        "documents": round(found.documents),
        "tokens": round(found.tokens),
        "too_long": round(found.long_chats),
        "disk_bytes": round(found.disk_bytes),
        "peak_disk_bytes": round(found.peak_disk_bytes),
        "seconds": found.worker_seconds / workers,
        "workers": workers,
        "sources": [
            {"name": name, "has_for_train": has, "gives": given[name], "epochs": given[name] / max(has, 1)}
            for name, has in found.supplies.items()
        ],
        "sample": {
            "bytes": found.sample_bytes,
            "counts": found.sample,
            "filtered": found.filtered,
            "near_duplicates": found.near_duplicates,
        },
        "rows": [example.row for example in found.examples],
    }
