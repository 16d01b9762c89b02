"""`tokenbeam rejects`."""

import base64
import collections
import json
from collections.abc import Iterable
from typing import Any

from transforms.dataset import FinishedDataset, StoredReject
from transforms.errors import quoted

from ..display.terminal import amount, counted, print_result

_SHOWN_CHARACTERS = 160
_SHOWN_FIELDS = 12


def rejects(path: str, examples: int) -> None:
    dataset = FinishedDataset(path)
    folder, manifest = dataset.folder, dataset.manifest
    counts = manifest.counts
    added = f" and {counted(counts.added, 'row')} added" if counts.added else ""
    print_result(f"{counted(counts.rejected, 'reject')} of {counted(counts.read, 'record')} read{added}.")
    if manifest.rejects:
        _print_groups(dataset.bad_records("rejects"), examples)
        print_result(f"Each is in {folder}/rejects/, with its original content.")
    if manifest.nulled:
        print_result(f"{counted(manifest.records_in('nulled'), 'row')} had cells set to null.")
        _print_groups(dataset.bad_records("nulled"), examples)
        print_result(f"Each is in {folder}/nulled/, with what the cells held.")


def _print_groups(records: Iterable[StoredReject], examples: int) -> None:
    counts: collections.Counter[tuple[str, str | None]] = collections.Counter()
    shown = collections.defaultdict(list)
    for record in records:
        group = record.step, record.kind
        counts[group] += 1
        if counts[group] <= examples:
            shown[group].append(record)
    for (step, kind), count in counts.most_common():
        print_result()
        print_result(f"{count:,} in {step}: {kind}" if kind else f"{count:,} in {step}")
        for record in shown[step, kind]:
            print_result(f"  {record.place}: {record.reason}")
            for line in content_lines(record.content):
                print_result(f"    {line}")
    print_result()


def _bytes_in(value: Any) -> bytes | None:
    """Decodes the {"base64": ...} in which bytes that are no text are stored. Users' own data may look the same."""
    try:
        return base64.b64decode(value["base64"], validate=True) if len(value) == 1 else None
    except (LookupError, TypeError, ValueError):
        return None


def content_lines(content: Any, most: int = _SHOWN_CHARACTERS) -> list[str]:
    if line := _bytes_in(content):  # a line of text with a bad byte, which is worth seeing
        content = line.decode(errors="backslashreplace")
    if isinstance(content, str):  # quotes around a line of JSON would pass for part of it
        cut = f"... ({len(content):,} characters)" if len(content) > most else ""
        return [f"content: {content[:most]}{cut}"]
    if not isinstance(content, dict):
        return [] if content is None else [_shortened(content, most)]
    lines = [f"{name}: {_shortened(value, most)}" for name, value in content.items()]
    if len(lines) > _SHOWN_FIELDS:
        lines[_SHOWN_FIELDS:] = [f"and {counted(len(lines) - _SHOWN_FIELDS, 'more field')}"]
    return lines


def _with_sizes_for_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_sizes_for_bytes, value))
    if (content := _bytes_in(value)) is not None:
        return f"({amount(len(content), 'B')} that are not text)"
    return {key: _with_sizes_for_bytes(item) for key, item in value.items()} if isinstance(value, dict) else value


def _shortened(value: Any, most: int) -> str:
    if isinstance(value, str):
        return quoted(value, most)
    shown = _with_sizes_for_bytes(value)
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}..."
