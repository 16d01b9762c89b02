"""Checks that a tokenizer suits a source's text. Only the counts of the whole source can show that.

An encoder adds `TextCounts` to each batch's notes, under names of their own. The writer adds them up by source.
"""

import collections
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import Advice, DataError, Option, quoted
from .provenance import ROWS_PATH, FileTally

_NOTE = "text check"
_A_FEW = 10
_MOST_FOREIGN = 0.8
MILLION = 10**6
_NAME_THE_LANGUAGES = (
    "Name the languages that you want with --language, so that only rules which suit them apply. In Python or YAML, "
    "set FilterQuality's english to false, or put FilterLanguage before it"
)


class TextCounts(NamedTuple):
    """What a step found in some text. Each count can be added up over batches."""

    documents: int = 0
    empty: int = 0  # rows that have no text
    tokens: int = 0  # without BOS and EOS, and with what the vocabulary dropped
    unknown: int = 0
    allowed_unknown: int = 0  # in millionths of a token
    # These three are counted only if the user has not said what typed special tokens are.
    markers: int = 0
    documents_with_markers: int = 0
    tokens_with_markers: int = 0
    # These two come from quality rules for English.
    judged: int = 0  # documents that are long enough to tell their language
    foreign: int = 0  # those of them that were dropped, and are not English

    def as_notes(self, column: str, marker: str | None) -> dict[str, int]:
        """Gives the counts as a batch's notes. `marker` is one of the special tokens that were found."""
        counts = self._asdict() | ({marker: 1} if marker else {})
        return {f"{_NOTE}\0{name}\0{column}": count for name, count in counts.items()}


class TextChecks:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._first_files: dict[str, FileTally] = {}

    def take(self, notes: Mapping[str, int], file: FileTally) -> dict[str, int]:
        """Adds the counts among a batch's notes to those of the file's source, and gives the other notes."""
        others = {}
        for note, count in notes.items():
            if note.startswith(f"{_NOTE}\0"):
                _, name, column = note.split("\0", 2)
                self._counts[file.source, column][name] += count
            else:
                others[note] = count
        self._first_files[file.source] = min(file, self._first_files.get(file.source, file))
        return others

    def require_all(self, is_sample: bool = False) -> None:
        for (source, column), counted in sorted(self._counts.items()):
            counts, file = TextCounts(*(counted[name] for name in TextCounts._fields)), self._first_files[source]
            where = "the rows" if source == ROWS_PATH else f"the source {quoted(source)} ({file.path})"
            _require_english(counts, where)
            if counts.empty and not counts.documents and not is_sample:
                raise DataError(
                    f"The column {quoted(column)} has no text in any of the {counts.empty:,} rows of {where}.",
                    advice=[Advice.of("If the text is elsewhere, name that with {}", Option("column"))],
                )
            if marker := max(counted.keys() - TextCounts._fields, key=lambda name: (counted[name], name), default=None):
                _require_few_markers(
                    counts, marker, where, has_whole_files=file.unit == "file" and file.path != ROWS_PATH
                )
            _require_few_unknown(counts, where)


def _require_english(counts: TextCounts, where: str) -> None:
    if counts.foreign >= _A_FEW // 2 and counts.foreign > _MOST_FOREIGN * counts.judged:
        raise DataError(
            f"The quality rules are made for English. They drop {counts.foreign:,} of the {counts.judged:,} longer "
            f"documents of {where}, which are no English prose.",
            advice=[Advice(_NAME_THE_LANGUAGES)],
        )


def _require_few_markers(counts: TextCounts, marker: str, where: str, has_whole_files: bool) -> None:
    """Fails if most documents hold markers. Whole files also count by their tokens, as one may outweigh the rest."""
    is_most = 2 * counts.documents_with_markers > counts.documents
    if counts.markers <= _A_FEW or not (
        is_most or (has_whole_files and 2 * counts.tokens_with_markers > counts.tokens)
    ):
        return
    choices = Option("special_tokens", "match"), Option("special_tokens", "text")
    advice = [Advice.of("To give them their ids, use {}. To keep them as text, use {}", *choices)]
    if has_whole_files:
        advice.insert(0, Advice.of("If they stand between documents, use {}", Option("separator", marker)))
    raise DataError(
        f"In {where}, {counts.documents_with_markers:,} of {counts.documents:,} documents hold special tokens such as "
        f"{marker}, {counts.markers:,} in all.",
        advice=advice,
    )


def _require_few_unknown(counts: TextCounts, where: str) -> None:
    if counts.unknown * MILLION > counts.allowed_unknown:
        raise DataError(
            f"The tokenizer cannot spell much of {where}: {counts.unknown / counts.tokens:.1%} of the tokens are "
            f"unknown to it, and at most {counts.allowed_unknown / MILLION / counts.tokens:.1%} may be.",
            advice=[Advice.of("Choose another tokenizer, or allow more with {}", Option("max_unknown", "FRACTION"))],
        )
