"""Keeps the texts that are mainly in one of some languages, as CLD2 identifies them."""

import dataclasses
import functools
from collections.abc import Mapping

import pyarrow as pa
import regex

from ..data.rejects import rows_by_reason
from .operation import Outcome, TextOperation, text_column

#: Where CLD2's code is not that of ISO 639.
_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh"}
_UNKNOWN = "un"
_PARTS, _PART_BYTES, _CLEAR_PERCENT = (4, 16), 256, 95
_REFUSED_BY_CLD2 = regex.compile(r"[\p{Cc}\p{Noncharacter_Code_Point}]")


@functools.cache
def language_names() -> dict[str, str]:
    """Gives the name of each language that can be identified, by its code."""
    import pycld2

    known = [(name, code) for name, code in reversed(pycld2.LANGUAGES) if name in pycld2.DETECTED_LANGUAGES]
    return {_ISO_CODES.get(code, code): name.title() for name, code in known if not name.startswith("X_")}


def language_of(content: memoryview) -> str:
    """Identifies the language of some UTF-8. Of a long text it reads a few parts, and more if those disagree."""
    for parts in _PARTS:
        code, percent = _commonest(_spaced_parts(content, parts))
        if percent >= _CLEAR_PERCENT or len(content) <= parts * _PART_BYTES:
            break
    return _ISO_CODES.get(code, code)


def _spaced_parts(content: memoryview, parts: int) -> str:
    step, size = (len(content) // parts, _PART_BYTES) if len(content) > parts * _PART_BYTES else (len(content),) * 2
    starts = range((step - size) // 2, len(content) - size + 1, step)
    return " ".join(str(content[start : start + size], "utf-8", "ignore") for start in starts)


def _commonest(text: str) -> tuple[str, int]:
    """Gives the code of the language that has the most of the text, and how much that is."""
    import pycld2

    try:
        found = pycld2.detect(text, isPlainText=True, bestEffort=True)
    except pycld2.error:
        found = pycld2.detect(_REFUSED_BY_CLD2.sub(" ", text), isPlainText=True, bestEffort=True)
    _, code, percent, _ = max(found[2], key=lambda language: language[2])
    return code, percent


@dataclasses.dataclass
class KeepLanguages(TextOperation):
    languages: frozenset[str]
    step = "FilterLanguage"

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        texts, problems = text_column(self.column, columns[self.column], table)
        reasons = [None if row in problems else self._reason(text.as_buffer()) for row, text in enumerate(texts)]
        return Outcome({}, problems, dropped=rows_by_reason(reasons))

    def _reason(self, text: pa.Buffer | None) -> str | None:
        if not text:
            return "no text"
        if (language := language_of(memoryview(text))) in self.languages:
            return None
        return "the language is unknown" if language == _UNKNOWN else f"the language is {language}"
