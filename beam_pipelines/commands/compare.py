"""`tokenbeam compare`."""

from collections.abc import Sequence

from transforms.errors import DataError
from transforms.job import Comparison

from ..display.terminal import amount, counted, print_result, print_status
from ..runners.options import without_unused_libraries


def compare(
    inputs: Sequence[str], tokenizers: Sequence[str], column: str | None, pattern: str | None, limit: str | None
) -> None:
    with without_unused_libraries([*inputs, *tokenizers]):
        from transforms.steps import choose_reader

    differing = 0
    for name in tokenizers:
        comparison = Comparison(name, pattern, limit)
        if comparison.auto_failure:
            print_status(f"AutoTokenizer is left out, since it does not load {name}: {comparison.auto_failure[:200]}")
        for path in inputs:
            step = choose_reader([path])
            result = comparison.of(step.reader_type, path, column or step.text_column)
            if result.passing_over:
                print_status(result.passing_over)
            for place in result.first_differences:
                print_result(f"  differs: {place}")
            size = f"{counted(result.documents, 'document')}, {amount(result.text_bytes, 'B')}"
            verdict = f"{result.differing:,} DIFFER from" if result.differing else "all equal"
            print_result(f"{name} on {path}: {size}, {verdict} {comparison.library}")
            if comparison.auto_library:
                verdict = f"{result.differing_from_auto:,} differ from" if result.differing_from_auto else "all equal"
                print_result(f"  apart from that, {verdict} AutoTokenizer of {comparison.auto_library}")
            differing += result.differing
    if differing:
        raise DataError(f"{counted(differing, 'document')} got other ids than the reference gives.")
