"""Encode, ByteBPEEncode and SpmTokenize: text to the ids of a real tokenizer."""

import functools
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import pyarrow as pa

from .. import storage
from ..data.documents import Json
from ..data.tokens import TokenizerInfo
from ..errors import ConfigError
from ..operations.encode import PIECES, EncodeOutput, EncodeText
from ..storage.credentials import without_credentials
from ..tokenization.engine import Engine, Kind
from ..tokenization.file_choice import Needs
from ..tokenization.framing import Framing, Marker, SpecialTokens
from ..tokenization.locations import made_from_files
from ..tokenization.shipping import ship_files
from .arguments import OnError, Path
from .column_step import ColumnStep


class EncodeStep(ColumnStep):
    kind: ClassVar[Kind]  # that it takes. Encode, whose kind is OTHER, takes all
    options_outside_identity = ("tokenizer",)

    tokenizer: Path | Sequence[Any]
    column: str = "text"
    output_column: str = "input_ids"
    _: KW_ONLY
    output: EncodeOutput = "ids"
    bos: Marker = None
    eos: Marker = None
    max_length: int | None = None
    special_tokens: SpecialTokens | None = None
    max_unknown: float | int = 0.1
    strip: bool = False
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output == "both" and self.output_column == PIECES:
            raise ConfigError(f'With output="both", the column {PIECES} is taken.', "output_column")
        if not 0 <= self.max_unknown <= 1:
            raise ConfigError("max_unknown is a fraction from 0 to 1.", "max_unknown")

    @staticmethod
    def for_kind(kind: Kind) -> type["EncodeStep"]:
        return next(step for step in EncodeStep.__subclasses__() if step.kind is kind)

    def part(self) -> EncodeText:
        return self._encode

    def adds_bos(self) -> bool:
        """Tells whether the model's own files put a BOS before a text."""
        return self._encode.tokenizer.load().adds_bos

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"tokenizer": location_of(self.tokenizer)}

    @functools.cached_property
    def _encode(self) -> EncodeText:
        special_tokens = self.special_tokens or "text"
        needs, pattern = Needs.of(special_tokens, (self.bos, self.eos)), getattr(self, "pattern", None)
        shipped, engine = made_from_files(self.tokenizer, pattern, ship_files, needs)
        if self.kind not in (engine.kind, Kind.OTHER):
            found = "no such" if engine.kind is Kind.OTHER else f"a {engine.kind.value}"
            takes = f"{type(self).__name__} takes {self.kind.value}, and {engine.label.name} is {found} model."
            raise ConfigError(f"{takes} Use {self.for_kind(engine.kind).__name__}.", "tokenizer")
        framing = engine.framing(*engine.document_markers(self.bos, self.eos), self.max_length, special_tokens)
        given = {"bos": self.bos, "eos": self.eos}
        return EncodeText(
            type(self).__name__,
            shipped,
            framing,
            tokenizer_info=describe_tokenizer(self.tokenizer, pattern, engine, framing),
            column=self.column,
            output_column=self.output_column,
            output=self.output,
            strip=self.strip,
            on_error=self.on_error,
            declines_eos=self.eos is False,
            open_markers=frozenset(role for role, marker in given.items() if marker in (None, True)),
            wanted_markers=frozenset(filter(given.get, given)),
            checks_markers=self.special_tokens is None,
            max_unknown=self.max_unknown,
            remarks=engine.remarks(),
        )


def describe_tokenizer(
    given: Path | Sequence[Any], pattern: str | None, engine: Engine, framing: Framing
) -> TokenizerInfo:
    return TokenizerInfo(
        name=without_credentials(engine.label.name),
        location=location_of(given),
        pattern=pattern,
        sha256=engine.label.sha256,
        engine=engine.implementation,
        vocab_size=len(engine.tokens),
        id_type="uint16" if engine.id_type == pa.uint16() else "uint32",
        bos=framing.bos,
        eos=framing.eos,
        file=engine.label.file_name,
        bos_token=engine.name_of(framing.bos),
        eos_token=engine.name_of(framing.eos),
    )


def location_of(tokenizer: Path | Sequence[Any]) -> str | list[str] | None:
    """Says how the tokenizer can be found again, from any working directory. Gives None for one in memory."""
    if isinstance(tokenizer, str | os.PathLike):
        path = storage.absolute(tokenizer)
        return path if os.path.exists(path) else without_credentials(os.fspath(tokenizer))
    if isinstance(tokenizer[0], str | os.PathLike):
        return [storage.absolute(path) for path in tokenizer]
    return None


class Encode(EncodeStep):
    """Adds the ids of any tokenizer, exactly as its reference library gives them.

    `tokenizer` is a Hub name, folder, file or URL; a tiktoken file also needs `pattern`. Null text gives null. `bos`
    and `eos` are True, False or a token's name. With an `eos`, the BOS follows the model unless `bos` is given. A
    tokenizer that is broken or random is refused at launch. A row whose text is no string fails the job, or is
    rejected.

    >>> rows | Encode("google-bert/bert-base-uncased", eos=True)
    """

    kind = Kind.OTHER

    _: KW_ONLY
    pattern: str | None = None


class ByteBPEEncode(EncodeStep):
    """`Encode` for byte-level BPE alone (GPT-2, Llama 3, Qwen, DeepSeek, ...). Any other tokenizer is refused.

    >>> rows | ByteBPEEncode("openai-community/gpt2", eos=True)
    """

    kind = Kind.BYTE_BPE

    _: KW_ONLY
    pattern: str | None = None


class SpmTokenize(EncodeStep):
    """`Encode` for SentencePiece alone (T5, Mistral, Gemma, ...), from a `.model` or a `tokenizer.json`.

    >>> rows | SpmTokenize("google-t5/t5-small", eos=True)
    """

    kind = Kind.SENTENCEPIECE

    tokenizer: Path
