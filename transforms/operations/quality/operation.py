"""Drops the documents that break a rule, and takes out of the others the lines that C4's rules remove."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.json.columns import strings_from
from ...data.text_checks import TextCounts
from ...tokenization.unicode_tables import CODE_POINTS, members
from ..operation import Outcome, TextOperation, text_column
from ._quality import judge
from .rules import RULES, Needs, Threshold, limits_of

#: Of `Verdict` in judge.h: what follows the rules' own numbers, and the values of `language`.
_EMPTY, _FOREIGN = len(RULES), 2
#: Thai, Lao, Tibetan, Burmese and Khmer.
_UNSPACED_BLOCKS = "".join(map(chr, [*range(0x0E00, 0x10A0), *range(0x1780, 0x1800)]))


@functools.cache
def character_table() -> np.ndarray:
    """Gives the bits of `Trait` in words.h, for each code point."""

    def of(*names: str, also: str = "", without: str = "") -> np.ndarray:
        found = functools.reduce(np.logical_or, map(members, names), np.zeros(CODE_POINTS, bool))
        found[list(map(ord, also))], found[list(map(ord, without))] = True, False
        return found

    letters = of("L")
    traits = [
        of("space", also="\x1c\x1d\x1e\x1f"),
        letters,
        of("Ll", "Lo", "M"),
        of("Lu", "Lo"),
        of("P", "Cc", also="$+<=>^`|~´～►━"),
        of("Ps", "Pe", "Pi", "Pf", also="!\"#&'*,:;<>?_`´¡¿·—–…。？！，、；：～।،۔؛؟"),
        of("So"),
        of("Sc", also="§%=+"),
        of("Pi", "Pf", also="\"'`´„‚「」『』（）【】《》"),
        of(also=".!?‼‽⁇⁈⁉。．！？｡।॥؟۔։።፧။។"),
        letters & ~of("Latin"),
        letters & of("Han", "Hiragana", "Katakana", also=_UNSPACED_BLOCKS),
    ]
    return sum(found.astype(np.uint16) << bit for bit, found in enumerate(traits))  # type: ignore[return-value]


@dataclasses.dataclass
class KeepByQuality(TextOperation):
    thresholds: Mapping[str, Threshold]
    is_english: bool
    step = "FilterQuality"

    def __post_init__(self) -> None:
        self.rewritten = [self.column] if any(RULES[name].family == "c4" for name in self.thresholds) else []

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self.rewritten, pa.string())

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        texts, problems = text_column(self.column, columns[self.column], table)
        spaced = [Needs.NOTHING, Needs.SPACES, *[Needs.ENGLISH] * self.is_english]
        unspaced = spaced if self.is_english else [Needs.NOTHING, Needs.NO_SPACES]
        limits = np.array([limits_of(self.thresholds, *spaced), limits_of(self.thresholds, *unspaced)])
        verdicts, offsets, cleaned = judge(texts, character_table(), limits, self.is_english, bool(self.rewritten))
        rules, languages, removed_lines = verdicts.T
        rules[list(problems)] = -1
        dropped = {self._reason(rule): np.flatnonzero(rules == rule) for rule in np.unique(rules[rules >= 0]).tolist()}
        notes = {"lines_removed_by_quality_rules": int(removed_lines[rules < 0].sum())}
        if self.is_english:
            counts = TextCounts(judged=int((languages > 0).sum()), foreign=int((languages == _FOREIGN).sum()))
            notes |= counts.as_notes(self.column, None)
        changed = strings_from(offsets, cleaned, np.asarray(pc.is_valid(texts))) if self.rewritten else None
        return Outcome(dict.fromkeys(self.rewritten, changed), problems, notes, dropped=dropped)

    def _reason(self, rule: int) -> str:
        if rule == _EMPTY:
            return "no text"
        name = list(RULES)[rule]
        return f"{name}: " + (RULES[name].reason or "").format(f"{self.thresholds[name]:,.10g}")
