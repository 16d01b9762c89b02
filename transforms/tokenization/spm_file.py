"""Reads what decides the ids of a SentencePiece .model, compares that with other files, and converts it."""

import dataclasses
import enum
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ConfigError, quoted
from .companions import AddedEntry
from .files import TokenizerFile
from .json_file import JsonParts, Part
from .vocabulary import SPACE_SYMBOL

UNIGRAM, BPE = 1, 2
#: The first three fields of a .model, and in each the name, number, type and default of the fields that matter.
_SCHEMA: dict[str, list[tuple[str, int, str, str | None]]] = {
    "pieces": [("text", 1, "BYTES", None), ("score", 2, "FLOAT", None), ("type", 3, "UINT64", "1")],
    "trainer": [
        ("model_type", 3, "UINT64", "1"),
        ("dummy_space_last", 24, "BOOL", "false"),
        ("byte_fallback", 35, "BOOL", "false"),
        ("bos", 46, "BYTES", "<s>"),
        ("eos", 47, "BYTES", "</s>"),
    ],
    "normalizer": [
        ("character_map", 2, "BYTES", None),
        ("add_dummy_space", 3, "BOOL", "true"),
        ("remove_extra_spaces", 4, "BOOL", "true"),
        ("escape_spaces", 5, "BOOL", "true"),
    ],
}


class PieceType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_ADDED = {PieceType.UNKNOWN: True, PieceType.CONTROL: True, PieceType.USER_DEFINED: False}  # whether it is special


@dataclasses.dataclass
class SpmFile:
    pieces: list[str]
    scores: list[float]
    types: list[int]
    model_type: int
    byte_fallback: bool
    dummy_space_last: bool
    character_map: bytes
    add_dummy_space: bool
    remove_extra_spaces: bool
    escape_spaces: bool
    marker_pieces: dict[str, str]

    def marker(self, role: str) -> str | None:
        """Gives its own "bos" or "eos"."""
        piece = self.marker_pieces[role]
        return piece if piece in self.pieces and self.types[self.pieces.index(piece)] == PieceType.CONTROL else None


def not_a_model(file: TokenizerFile, error: Exception) -> ConfigError:
    return ConfigError(f"{file.path} is no SentencePiece model or other tokenizer: {quoted(str(error))}")


@functools.cache
def _model_class() -> Any:
    """Makes the protobuf class of a .model. The library's own needs a newer protobuf than Beam allows."""
    from google.protobuf import descriptor_pb2, message_factory  # here, to keep its import off other tokenizers

    schema = descriptor_pb2.FileDescriptorProto(name="model.proto")
    model = schema.message_type.add(name="Model")
    for place, (part, fields) in enumerate(_SCHEMA.items(), 1):
        label = "LABEL_REPEATED" if part == "pieces" else "LABEL_OPTIONAL"
        model.field.add(name=part, number=place, label=label, type="TYPE_MESSAGE", type_name=f".{part}")
        message = schema.message_type.add(name=part)
        for name, number, kind, default in fields:
            message.field.add(name=name, number=number, type=f"TYPE_{kind}", default_value=default)
    return message_factory.GetMessages([schema])["Model"]


@functools.lru_cache(maxsize=1)  # it is read to choose among a folder's files, and then for its engine
def read_spm_file(file: TokenizerFile) -> SpmFile:
    """Reads a .model without validating it, which its engine leaves to the library."""
    from google.protobuf.message import DecodeError

    try:
        model = _model_class().FromString(file.content)
        return SpmFile(
            pieces=[piece.text.decode() for piece in model.pieces],
            scores=[piece.score for piece in model.pieces],
            types=[piece.type for piece in model.pieces],
            marker_pieces={"bos": model.trainer.bos.decode(), "eos": model.trainer.eos.decode()},
            model_type=model.trainer.model_type,
            byte_fallback=model.trainer.byte_fallback,
            dummy_space_last=model.trainer.dummy_space_last,
            character_map=model.normalizer.character_map,
            add_dummy_space=model.normalizer.add_dummy_space,
            remove_extra_spaces=model.normalizer.remove_extra_spaces,
            escape_spaces=model.normalizer.escape_spaces,
        )
    except (DecodeError, ValueError) as error:
        raise not_a_model(file, error) from None


def has_token(model: SpmFile, token: AddedEntry) -> bool:
    """Tells whether the model by itself would match the token as it should."""
    matched = (PieceType.USER_DEFINED, *((PieceType.CONTROL, PieceType.UNKNOWN) if token["special"] else ()))
    return model.pieces[token["id"] : token["id"] + 1] == [token["content"]] and model.types[token["id"]] in matched


def other_numbering(
    model: SpmFile, vocabulary: Mapping[str, int] | list[list[str]], added: Sequence[AddedEntry]
) -> str | None:
    """Gives an example of a token that the other files number differently, if there is one."""
    ids = {entry[0]: number for number, entry in enumerate(vocabulary)} if isinstance(vocabulary, list) else vocabulary
    for number, piece in enumerate(model.pieces):
        if model.types[number] == PieceType.NORMAL and ids.get(piece, number) != number:
            return f"{quoted(piece)} is {ids[piece]}, not {number}"
    for token in added:
        if token["id"] < len(model.pieces) and model.pieces[token["id"]] != token["content"]:
            return f"{token['id']} is {quoted(token['content'])}, not {quoted(model.pieces[token['id']])}"
    return None


def prepares_text_otherwise(model: SpmFile, document: JsonParts) -> bool:
    """Tells whether a tokenizer.json does more to a text than any conversion of the model would."""
    steps = [*document.normalizers, *document.pre_tokenizers]
    return not all(map(_comes_from_a_model, steps)) or any(map(_adds_prefix, steps)) != model.add_dummy_space


def _comes_from_a_model(step: Part) -> bool:
    if step["type"] in ("Replace", "Split"):
        return step["pattern"] in ({"String": " "}, {"Regex": " {2,}"})
    return step["type"] in ("Precompiled", "Strip", "Metaspace", "WhitespaceSplit") or _adds_prefix(step)


def _adds_prefix(step: Part) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    return step.get("prepend") == SPACE_SYMBOL


def can_be_json(model: SpmFile) -> bool:
    is_plain = not (model.character_map or model.remove_extra_spaces or model.dummy_space_last)
    return model.model_type == BPE and model.byte_fallback and model.escape_spaces and is_plain


def as_json(model: SpmFile, config: dict[str, Any]) -> bytes:
    """Gives a Llama or Mistral model as a tokenizer.json, which unlike it can have added tokens.

    The spaces are those that `transformers` gives such a folder. The merges keep the order of the model's scores.
    """
    prefix = model.add_dummy_space if config.get("add_prefix_space") is None else config["add_prefix_space"]
    scheme = ("always" if config.get("legacy") else "first") if prefix else "never"
    flags = dict.fromkeys(("normalized", "single_word", "lstrip", "rstrip"), False)
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if prefix else []
    spaces = {"type": "Replace", "pattern": {"String": SPACE_SYMBOL}, "content": " "}
    document = {
        "added_tokens": [
            {"id": number, "content": model.pieces[number], "special": _ADDED[PieceType(kind)], **flags}
            for number, kind in enumerate(model.types)
            if kind in _ADDED
        ],
        "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE_SYMBOL, "prepend_scheme": scheme, "split": False},
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}, *strip]},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: number for number, piece in enumerate(model.pieces)},
            "merges": _merges(model),
        },
    }
    return json.dumps(document).encode()


def _merges(model: SpmFile) -> list[tuple[str, str]]:
    scores = {model.pieces[n]: model.scores[n] for n, kind in enumerate(model.types) if kind == PieceType.NORMAL}
    cuts = ((piece[:at], piece[at:]) for piece in scores for at in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in scores and right in scores]
    # Runs of spaces share one score. The longest first then gives what the leftmost first gives in `sentencepiece`.
    return sorted(merges, key=lambda pair: (scores[pair[0] + pair[1]], len(pair[0]), len(pair[1])), reverse=True)
