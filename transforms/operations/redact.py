"""Replaces e-mail addresses and public IP addresses by ones that are reserved for examples."""

import collections
import dataclasses
import ipaddress
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from ..data.columns import roots
from ..errors import DataError, quoted
from .operation import Outcome, TextOperation, text_column

#: Where an address starts and ends, and what replaces it.
_Found = tuple[int, int, str]

# Not every letter: Chinese has no spaces to end an address.
_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}"
_AT = "@|＠|%40|&#64;"
_OF_A_NAME = rf"[{_LETTER}\p{{M}}0-9_%+'’-]"
_NAME = rf"(?!(?<=\\)[nrt])[{_LETTER}0-9_](?:{_OF_A_NAME}|\.(?!\.)){{0,63}}"  # the n of a typed \n is no part of it
_DOMAIN = rf"(?:[{_LETTER}\p{{M}}0-9-]{{1,63}}+\.){{1,8}}(?:xn--[a-z0-9-]{{2,59}}|[{_LETTER}]{{2,24}}+)"
#: The name of a picture, or a sentence that follows without a space.
_NO_DOMAIN = r"\.(?i:png|jpe?g|gif|svg|webp)|\.[a-z]{2,3}\.[A-Z][a-z]+"
# It starts with the @, which is quick to find.
_EMAIL = regex.compile(rf"(?:{_AT})(?<=({_NAME})\\?(?:{_AT}))(?<!\bgit@){_DOMAIN}(?<!{_NO_DOMAIN})")

_IPV4 = r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}"
_IPV6 = r"[23][0-9a-fA-F]{3}:[0-9a-fA-F]{1,4}:[0-9a-fA-F:]{1,29}"
_IP = regex.compile(
    r"(?:(?<![0-9A-Za-z]|[0-9A-Za-z]\.)|(?<=\\[nrt]))"
    rf"(?:{_IPV4}|(?<![0-9a-f]{{4}}:){_IPV6}(?<![^:]:)(?!:[0-9a-f]))(?![0-9A-Za-z]|\.[0-9])"
)
_BEFORE_A_VERSION = regex.compile(
    r"(?i)((versions?|§|\b(ver|v|release|build|revision|firmware|section|chapter|clause|table|figure|oid))"
    r"[ .:=(\"']*(is )?|[=<>~]=)$"
)
_BEFORE_AN_ADDRESS = regex.compile(
    r"(?i)(?<![a-z])(ip(v4)?s?|address(es)?|addr|inet|(name)?servers?|hosts?|dns|ping|gateway|proxy|client|login|tcp|udp"
    r"|connect[a-z]*)(?![a-z])|://$|@$"
)
#: As in libfoo-64.2.1.5 or Chrome/91.0.44.124.
_AFTER_A_NAME = regex.compile(r"[A-Za-z][-_/]$")
_NAME_SERVERS = {"8.8.8.8", "8.8.4.4", "9.9.9.9"}
_SMALL, _CONTEXT = 20, 40


def _emails(text: str) -> Iterator[_Found]:
    return ((match.start(1), match.end(), "email@example.com") for match in _EMAIL.finditer(text))


def _ip_addresses(text: str) -> Iterator[_Found]:
    for match in _IP.finditer(text):
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        if not address.is_global or address.is_multicast:
            continue
        if address.version == 6:
            yield match.start(), match.end(), "2001:db8::1"
        elif not _is_version(match[0], text[max(match.start() - _CONTEXT, 0) : match.start()]):
            yield match.start(), match.end(), "192.0.2.1"


def _is_version(dotted: str, before: str) -> bool:
    """Goes by the words before it. Without any, a version has small numbers, ends with 0, or is joined to a name."""
    numbers = list(map(int, dotted.split(".")))
    if _BEFORE_A_VERSION.search(before) and not (before.endswith("=") and _BEFORE_AN_ADDRESS.search(before)):
        return True
    looks_like_one = (max(numbers) < _SMALL and dotted not in _NAME_SERVERS) or not numbers[-1]
    return bool(looks_like_one or _AFTER_A_NAME.search(before)) and not _BEFORE_AN_ADDRESS.search(before)


class _Kind(NamedTuple):
    note: str
    hint: str  # a pattern that every text with such an address has, and that Arrow finds without the GIL
    find: Callable[[str], Iterator[_Found]]


KINDS = {
    "email": _Kind("redacted_email_addresses", _AT, _emails),
    "ip": _Kind("redacted_ip_addresses", f"{_IPV4}|{_IPV6}", _ip_addresses),
}


@dataclasses.dataclass
class ReplaceAddresses(TextOperation):
    kinds: tuple[str, ...]
    step = "Redact"

    def __post_init__(self) -> None:
        self.rewritten = [self.column]

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {self.column: pa.string()}

    @property
    def _kinds(self) -> list[_Kind]:
        return [kind for name, kind in KINDS.items() if name in self.kinds]

    def redacted(self, text: str) -> str:
        for kind in self._kinds:
            text = _replaced(text, kind, collections.Counter())
        return text

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        for holder in set(roots(self.column)[1:]).intersection(table.column_names):
            raise DataError(
                f"Redact cannot change the field {quoted(self.column)} where it lies, so the column {quoted(holder)} "
                "would keep its addresses. Read only that field, and write a format that leaves out the rest."
            )
        texts, problems = text_column(self.column, columns[self.column], table)
        notes = collections.Counter[str]()
        for kind in self._kinds:
            may_have = pc.match_substring_regex(texts, kind.hint).fill_null(False)
            changed = [_replaced(texts[row].as_py(), kind, notes) for row in np.flatnonzero(may_have)]
            texts = pc.replace_with_mask(texts, may_have, pa.array(changed, texts.type)) if changed else texts
        return Outcome({self.column: texts}, problems, notes)


def _replaced(text: str, kind: _Kind, notes: collections.Counter[str]) -> str:
    parts, done = [], 0
    for start, end, replacement in kind.find(text):
        parts += [text[done:start], replacement]
        notes[kind.note] += text[start:end] != replacement
        done = end
    return "".join([*parts, text[done:]])
