"""Finds columns that every batch lacks, which are mistakes. One that only some batches lack is null there."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..errors import Advice, DataError, Option, did_you_mean, listed, quoted

_MAX_OTHER_NAMES = 100
_CHAT_COLUMNS = {"messages", "conversations", "instruction", "completion"}
_HEADER = Advice.of("If the files have no header, name their columns with {}", Option("header"))


def advice_for_chats(wanted: str, existing: Iterable[str]) -> Advice | None:
    holds_chats = wanted == "text" and not _CHAT_COLUMNS.isdisjoint(existing)
    return Advice("For chats, use tokenize --chat, or ChatEncode") if holds_chats else None


class _Wanted(NamedTuple):
    """A column and the step that wants it. A column that one step saw may be gone by the next."""

    step: str
    column: str


@dataclasses.dataclass(frozen=True)
class ColumnCheck:
    found: frozenset[_Wanted] = frozenset()
    missing: Mapping[_Wanted, Sequence[str]] = dataclasses.field(default_factory=dict)  # with the names that were there

    @classmethod
    def of(cls, step: str, is_found: Mapping[str, bool], existing: Sequence[str]) -> Self:
        found = frozenset(_Wanted(step, name) for name in is_found if is_found[name])
        return cls(found, {_Wanted(step, name): list(existing) for name in is_found if not is_found[name]})

    @classmethod
    def merge(cls, checks: Iterable["ColumnCheck"]) -> Self:
        found: set[_Wanted] = set()
        missing: dict[_Wanted, dict[str, None]] = {}
        for check in checks:
            found |= check.found
            for wanted, existing in check.missing.items():
                if len(names := missing.setdefault(wanted, {})) < _MAX_OTHER_NAMES:
                    names.update(dict.fromkeys(existing))
        return cls(frozenset(found), {wanted: list(names) for wanted, names in missing.items() if wanted not in found})

    def wanted_only_by(self, step: str, names: Collection[str]) -> Self:
        """Puts the lack of those columns down to that step. It has seen only the nulls that a reader gave for them."""
        missing = {
            _Wanted(step, key.column) if key.column in names else key: seen for key, seen in self.missing.items()
        }
        return type(self)(self.found.difference(missing), missing)

    def require_all(self, advice_by_column: Mapping[str, Advice] | None = None) -> None:
        for (step, name), existing in self.missing.items():
            usual = advice_for_chats(name, existing) or (_HEADER if step == "ReadCsv" else None)
            advice = (advice_by_column or {}).get(name, usual)
            raise DataError(
                f"{step}: No row has the column {quoted(name)}.{did_you_mean(name, existing)} "
                f"The columns that exist: {listed(existing)}.",
                advice=[advice] if advice else [],
            )

    def to_json(self) -> list[Any]:
        return [sorted(self.found), list(self.missing.items())]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        found, missing = stored
        return cls(frozenset(map(_Wanted._make, found)), {_Wanted(*wanted): existing for wanted, existing in missing})
