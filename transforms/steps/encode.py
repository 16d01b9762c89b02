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
from ..operations.operation import Operation
from ..tokenization.choosing import Needs, find_files
from ..tokenization.engine import Engine
from ..tokenization.files.contents import TokenizerFiles
from ..tokenization.framing import Framing, Marker, SpecialTokens
from ..tokenization.shipping import ShippedTokenizer
from ..tokenization.spec import Kind
from .arguments import OnError, Path, without_credentials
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
    special_tokens: SpecialTokens = "text"
    strip: bool = False
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output == "both" and self.output_column == PIECES:
            raise ConfigError(f'With output="both", the column {PIECES} is taken.', "output_column")

    @staticmethod
    def for_kind(kind: Kind) -> type["EncodeStep"]:
        return next(step for step in EncodeStep.__subclasses__() if step.kind is kind)

    def part(self) -> Operation:
        return self._encode

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"tokenizer": location_of(self.tokenizer)}

    @functools.cached_property
    def _encode(self) -> EncodeText:
        needs = Needs.of(self.special_tokens, (self.bos, self.eos))
        files = find_files(self.tokenizer, getattr(self, "pattern", None), needs)
        shipped = ShippedTokenizer.of(files)
        engine = shipped.load()
        if self.kind not in (engine.kind, Kind.OTHER):
            found = "no such" if engine.kind is Kind.OTHER else f"a {engine.kind.value}"
            takes = f"{type(self).__name__} takes {self.kind.value}, and {files.name} is {found} model."
            raise ConfigError(f"{takes} Use {self.for_kind(engine.kind).__name__}.", "tokenizer")
        framing = engine.framing(self.bos, self.eos, self.max_length, self.special_tokens)
        return EncodeText(
            type(self).__name__,
            shipped,
            framing,
            tokenizer_info=describe_tokenizer(self.tokenizer, files, engine, framing),
            column=self.column,
            output_column=self.output_column,
            output=self.output,
            strip=self.strip,
            on_error=self.on_error,
            declines_eos=self.eos is False,
            remarks=engine.remarks(self.bos, self.eos),
        )


def describe_tokenizer(
    given: Path | Sequence[Any], files: TokenizerFiles, engine: Engine, framing: Framing
) -> TokenizerInfo:
    return TokenizerInfo(
        name=without_credentials(files.name),
        location=location_of(given),
        pattern=files.pattern,
        sha256=files.sha256,
        engine=engine.implementation,
        vocab_size=len(engine.tokens),
        id_type="uint16" if engine.id_type == pa.uint16() else "uint32",
        bos=framing.bos,
        eos=framing.eos,
        file=engine.file_name,
        bos_token=engine.name_of(framing.bos),
        eos_token=engine.name_of(framing.eos),
    )


def location_of(tokenizer: Path | Sequence[Any]) -> str | list[str] | None:
    """How the tokenizer can be found again, from any working directory. None if it was given in memory."""
    if isinstance(tokenizer, str | os.PathLike):
        path = storage.absolute(tokenizer)
        return path if os.path.exists(path) else without_credentials(os.fspath(tokenizer))
    if isinstance(tokenizer[0], str | os.PathLike):
        return [storage.absolute(path) for path in tokenizer]
    return None


class Encode(EncodeStep):
    """Adds the ids of any tokenizer, exactly as its reference library gives them.

    `tokenizer` is a Hub name, folder, file or URL; a tiktoken file also needs `pattern`. Null text gives null. `bos`
    and `eos` are True or a token's name. A tokenizer that is broken or random is refused at launch. A row whose text
    is no string fails the job, or is rejected.

    >>> rows | Encode("google-bert/bert-base-uncased", bos=True, eos=True)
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
