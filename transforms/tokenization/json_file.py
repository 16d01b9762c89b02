"""Reads what all models of a tokenizer.json share, as its library does."""

import base64
import contextlib
import dataclasses
import enum
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import quoted
from .core import _core
from .engine import Kind
from .files import TokenizerFile, TokenizerFiles, TokenizerLabel
from .unicode_tables import character_flags, grapheme_kinds
from .vocabulary import MAX_ID, AddedToken, NotCompiled, added_for_core, is_control_token, merge_rules

Part = dict[str, Any]

_ADDED_FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")


class _StoredMerges(Sequence[Any]):
    """Merges that become Python objects only if they are looked at, as when one is wrong."""

    def __init__(self, merges: _core.MergeList, text: memoryview) -> None:
        self._merges, self._text = merges, text

    @functools.cached_property
    def _parsed(self) -> list[Any]:
        return json.loads(bytes(self._text))

    def __len__(self) -> int:
        return len(self._merges)

    def __getitem__(self, index: Any) -> Any:
        return self._parsed[index]

    def rules(self, ids: dict[str, int]) -> NDArray[np.uint32] | None:
        """Gives the left, right and resulting id of each merge, or None if a token is missing."""
        rows = np.empty(3 * len(self), np.uint32)
        if not self._merges.look_up(pa.array(list(ids), pa.large_string()), rows):
            return None
        return np.fromiter(ids.values(), np.uint32, len(ids))[rows].reshape(-1, 3)


def _parse(file: TokenizerFile) -> dict[str, Any]:
    """Parses a tokenizer.json, and leaves its merges to the core. A large vocabulary has half a million."""
    merges = _core.MergeList()
    if (place := merges.read(file.content)) is None:
        return file.json_object(_float_as_the_library_reads_it)
    others = dataclasses.replace(file, content=b"[]".join([file.content[: place.start], file.content[place.stop :]]))
    whole = others.json_object(_float_as_the_library_reads_it)
    whole["model"]["merges"] = _StoredMerges(merges, memoryview(file.content)[place])
    return whole


def _float_as_the_library_reads_it(text: str) -> float:
    """Divides the digits by a power of ten, which may be off in the last bit. That bit decides ties in unigram."""
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits, power = whole + fraction, int(exponent or 0) - len(fraction)
    while abs(int(digits)) >= 2**64:
        digits, power = digits[:-1], power + 1
    scale = float(f"1e{abs(power)}")
    return float(digits) * scale if power >= 0 else float(digits) / scale


class JsonParts:
    def __init__(self, whole: dict[str, Any]) -> None:
        self.whole = whole

    @property
    def model(self) -> Part:
        return self.whole["model"]

    @property
    def model_type(self) -> str:
        """The type that the file names or, if it is too old for that, implies."""
        keys = {"merges": "BPE", "max_input_chars_per_word": "WordPiece", "unk_id": "Unigram"}
        return self.model.get("type") or next((name for key, name in keys.items() if key in self.model), "WordLevel")

    @property
    def normalizers(self) -> list[Part]:
        return _flatten(self.whole.get("normalizer"), "normalizers")

    @property
    def pre_tokenizers(self) -> list[Part]:
        return _flatten(self.whole.get("pre_tokenizer"), "pretokenizers")

    @property
    def kind(self) -> Kind:
        types = {part.get("type") for part in self.pre_tokenizers}
        if self.model_type == "BPE" and "ByteLevel" in types:
            return Kind.BYTE_BPE
        is_spaced = self.model_type == "BPE" and ("Metaspace" in types or self.model.get("byte_fallback"))
        return Kind.SENTENCEPIECE if is_spaced or self.model_type == "Unigram" else Kind.OTHER

    @property
    def processor_adds(self) -> dict[str, int]:
        markers: dict[str, int] = {}
        with contextlib.suppress(LookupError, TypeError, ValueError):  # it has no say in a text's own ids
            for processor in _flatten(self.whole.get("post_processor"), "processors"):
                markers |= _markers_added_by(processor)
        return markers


class JsonDocument(JsonParts):
    def __init__(self, files: TokenizerFiles) -> None:
        self.file, self.path, self._label = files["json"], files["json"].path, files.label
        super().__init__(_parse(self.file))

    @property
    def label(self) -> TokenizerLabel:
        return dataclasses.replace(self._label, processor_adds=self.processor_adds)

    @property
    def _added_entries(self) -> list[Part]:
        return [*(self.whole.get("added_tokens") or []), *self._label.folder_tokens()]

    def added_to(self, ids: Mapping[str, int], size: int) -> list[AddedToken]:
        """Numbers added tokens as the library does: each keeps the vocabulary's id, or takes the next from `size`."""
        added: dict[str, AddedToken] = {}
        taken = set(ids.values()) if max(ids.values()) >= size else set()
        for entry in self._added_entries:
            content = entry["content"] + ""
            if not content:
                continue
            flags = {flag: bool(entry[flag]) for flag in _ADDED_FLAGS}
            if content in added:
                number, flags["special"] = added[content].id, flags["special"] or added[content].special
            elif content in ids:
                number = ids[content]
            elif size in taken or size > MAX_ID:
                raise NotCompiled(f"no free id for the added token {quoted(content)}")
            else:
                number, size = size, size + 1
            added[content] = AddedToken(content, number, **flags)
        return list(added.values())

    def merge_rules(self) -> NDArray[np.uint32]:
        ids, merges = self.model["vocab"], self.model["merges"]
        rules = merges.rules(ids) if isinstance(merges, _StoredMerges) else None
        if rules is None:
            rules = merge_rules(ids, merges, lambda index: f"{self.path}, merge {index + 1}")
        gives_control = np.isin(rules[:, 2], [ids[name] for name in control_tokens(self._added_entries) if name in ids])
        return rules[~gives_control] if gives_control.any() else rules

    def with_only(self, key: str) -> str:
        """Gives a file that has no other part that could be wrong."""
        return json.dumps({"model": {"type": "BPE", "vocab": {}, "merges": []}, key: self.whole.get(key)}, default=list)


def control_tokens(added: Iterable[Part]) -> set[str]:
    return {token["content"] for token in added if is_control_token(token["content"], token["special"])}


def _flatten(part: Part | None, key: str) -> list[Part]:
    if part is None:
        return []
    is_sequence = part.get("type", "Sequence" if key in part else None) == "Sequence"
    return [leaf for child in part[key] for leaf in _flatten(child, key)] if is_sequence else [part]


def _markers_added_by(processor: Part) -> dict[str, int]:
    if "cls" in processor:
        return {"bos": int(processor["cls"][1]), "eos": int(processor["sep"][1])}
    sides: list[list[int]] = [[]]
    for item in processor.get("single", ()):
        if "Sequence" in item:
            sides.append([])
        else:
            sides[-1] += processor["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    return {role: int(ids[0]) for role, ids in zip(("bos", "eos"), sides, strict=False) if len(ids) == 1}


def require_plain_bpe(model: Part) -> None:
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise NotCompiled(f"the BPE option {option}")


class Normalizing(enum.IntEnum):
    """The normalizers that core/preparation.h has."""

    PREPEND = 0  # the first argument
    REPLACE = 1  # the first by the second
    REPLACE_SPACES = 2  # the same, along with all spaces that follow the first
    STRIP_LEFT = 3
    STRIP_RIGHT = 4
    PRECOMPILED = 5  # a character map, and the kinds of graphemes
    BERT = 6  # the letters


class Normalizer(NamedTuple):
    kind: Normalizing
    first: bytes = b""
    second: bytes = b""


def preparation(normalizers: Sequence[Normalizer], added: Sequence[AddedToken]) -> dict[str, Any]:
    return {
        "flags": character_flags("N"),
        "normalizers": [step._asdict() for step in normalizers],
        **added_for_core(added),
    }


def read_normalizers(parts: Sequence[Part]) -> Iterator[Normalizer]:
    for part in parts:
        match part:
            case {"type": "Prepend", "prepend": str(prefix)}:
                yield Normalizer(Normalizing.PREPEND, prefix.encode())
            case {"type": "Replace", "pattern": {"String": str(old)}, "content": str(new)} if old:
                yield Normalizer(Normalizing.REPLACE, old.encode(), new.encode())
            case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": str(new)}:
                yield Normalizer(Normalizing.REPLACE_SPACES, b"  ", new.encode())
            case {"type": "Strip", "strip_left": bool(left), "strip_right": bool(right)}:
                yield from [Normalizer(Normalizing.STRIP_LEFT)] * left + [Normalizer(Normalizing.STRIP_RIGHT)] * right
            case {"type": "Precompiled", "precompiled_charsmap": str(table)} if table:
                yield Normalizer(Normalizing.PRECOMPILED, base64.b64decode(table, validate=True), grapheme_kinds())
            case {"type": "Replace", "pattern": {"Regex": str(pattern)}}:
                raise NotCompiled(f"a normalizer that replaces {quoted(pattern)}")
            case _:
                raise NotCompiled(f"the normalizer {part['type']}")
