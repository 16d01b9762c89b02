"""Which columns hold token ids, and whose ids they are."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Self

IdType = Literal["uint16", "uint32"]
TooLong = Literal["fail", "reject", "truncate"]


@dataclasses.dataclass(frozen=True)
class TokenizerInfo:
    """A tokenizer, as the manifest has it."""

    name: str
    location: str | list[str] | None  # where it can be found again, from any working directory
    pattern: str | None
    sha256: str
    engine: str
    vocab_size: int
    id_type: IdType
    bos: int | None
    eos: int | None
    file: str | None = None  # that the vocabulary came from
    bos_token: str | None = None
    eos_token: str | None = None


@dataclasses.dataclass(frozen=True)
class IdColumn:
    """What a batch knows of a column of ids that one of our steps made."""

    tokenizer: TokenizerInfo
    text_column: str | None  # that they were made from. None once a user's function has renamed or copied them


@dataclasses.dataclass(frozen=True)
class LossMask:
    """What is known of a loss mask."""

    column: str
    trains_all: bool = False  # so a format without a place for the mask loses nothing
    too_long: TooLong = "fail"  # what becomes of a document that does not fit a packed row


@dataclasses.dataclass(frozen=True)
class ChatInfo:
    """How chats were rendered, as the manifest has it."""

    template: str  # where it came from
    sha256: str
    train_on: str
    date: str | None  # None if the template does not ask for it
    stop_token: str | None = None  # that ends a turn, unless the tokenizer's EOS does
    has_questions: bool = False  # the index has the hash of each chat's first question


def main_chat(chats: Sequence[ChatInfo]) -> ChatInfo | None:
    """Gives the way of rendering that a trainer is set up for."""
    return max(chats, key=lambda chat: chat.stop_token is not None, default=None)


@dataclasses.dataclass(frozen=True)
class TokenColumns:
    ids: str
    aligned: tuple[str, ...] = ()  # list columns that have one item for each id, and are packed along with the ids
    tokenizer: TokenizerInfo | None = None  # None if no step of ours made the ids
    mask: LossMask | None = None  # its column is among the aligned ones
    chat: ChatInfo | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.ids, *self.aligned

    @property
    def besides_mask(self) -> tuple[str, ...]:
        """The other aligned columns."""
        return tuple(name for name in self.aligned if not self.mask or name != self.mask.column)

    def with_mask(self, mask: LossMask) -> Self:
        return dataclasses.replace(self, aligned=tuple(dict.fromkeys([mask.column, *self.aligned])), mask=mask)

    @property
    def staged_type(self) -> IdType:
        """The type in which ids are staged. Without a tokenizer, the narrowest is known only once all are seen."""
        return self.tokenizer.id_type if self.tokenizer else "uint32"

    @property
    def staged_id_bytes(self) -> int:
        return 2 if self.staged_type == "uint16" else 4
