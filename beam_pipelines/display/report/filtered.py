"""Some records that were filtered, for each of the commonest reasons."""

from typing import NamedTuple

from transforms.dataset import FilterCount, FinishedDataset

from .figures import shortened

_SHOWN_REASONS, _OF_EACH_REASON = 20, 2
_SHOWN_COLUMNS, _SHOWN_CHARACTERS = 8, 400
_MOST_LINES_READ, _MOST_INPUT_BYTES = 200_000, 64 << 20


class Shown(NamedTuple):
    place: str
    cells: dict[str, str]
    why_not: str | None


def examples_of(dataset: FinishedDataset, samples: int) -> dict[FilterCount, list[Shown]]:
    if not samples or not dataset.manifest.filtered_files:
        return {}
    from transforms.steps import filtered_examples  # only now, since that loads Beam

    reasons, count = dataset.manifest.filtered[:_SHOWN_REASONS], min(samples, _OF_EACH_REASON)
    found = filtered_examples(dataset, reasons, count, _MOST_LINES_READ, _MOST_INPUT_BYTES)
    return {
        why: [Shown(str(record.place), _cells(row or {}), why_not) for record, row, why_not in examples]
        for why, examples in found.items()
    }


def _cells(row: dict[str, object]) -> dict[str, str]:
    cells = [(name, value) for name, value in row.items() if value is not None]
    return {name: shortened(value, _SHOWN_CHARACTERS) for name, value in cells[:_SHOWN_COLUMNS]}
