"""A tokenizer's files, held in memory."""

import dataclasses
import enum
import functools
import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, Self

from ...errors import ConfigError


class FileFormat(enum.Enum):
    """Each value is the role of the file that has the vocabulary."""

    SENTENCEPIECE_MODEL = "model"
    TOKENIZER_JSON = "json"
    RANK_FILE = "ranks"
    VOCAB_AND_MERGES = "vocab"
    WORD_LIST = "words"  # becomes a tokenizer.json once it is chosen


@dataclasses.dataclass(frozen=True)
class TokenizerFile:
    path: str
    content: bytes

    def text(self) -> str:
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ConfigError(f"{self.path} is not UTF-8 text (byte {error.start}).") from None

    def json_object(self, parse_float: Callable[[str], float] | None = None) -> dict[str, Any]:
        try:
            parsed = json.loads(self.text(), parse_float=parse_float)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ConfigError(f"{self.path} is not valid JSON: {error}") from None
        if not isinstance(parsed, dict):
            raise ConfigError(f"{self.path} must hold a JSON object.")
        return parsed


def token_name(token: Any) -> str | None:
    """A config gives a token as its text, or as an object with its flags."""
    name = token.get("content") if isinstance(token, dict) else token
    return name if isinstance(name, str) and name else None


@dataclasses.dataclass(frozen=True)
class TokenizerLabel:
    """What is known of any tokenizer apart from its vocabulary."""

    name: str
    sha256: str
    file_name: str
    config: TokenizerFile | None
    folder: Mapping[str, Any]  # what the folder's other files add
    processor_adds: Mapping[str, int] = dataclasses.field(default_factory=dict)  # as "bos" and "eos"

    def settings(self) -> dict[str, Any]:
        return self.config.json_object() if self.config else {}

    def configured_token(self, role: str) -> str | None:
        return self.folder.get(f"{role}_token") or token_name(self.settings().get(f"{role}_token"))

    def folder_tokens(self) -> list[dict[str, Any]]:
        return self.folder.get("added_tokens", [])


@dataclasses.dataclass(frozen=True)
class TokenizerFiles:
    """All that is needed to build a tokenizer anywhere.

    The files are keyed by role: those of FileFormat, "merges", "config", "numbering" and "folder". The numbering is a
    vocabulary that came with a SentencePiece model. The last is no file, but what the folder's other files add.
    """

    name: str
    contents: Mapping[str, bytes]
    paths: Mapping[str, str]
    pattern: str | None = None

    @property
    def format(self) -> FileFormat:
        return next(format for format in FileFormat if format.value in self.contents)

    @functools.cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256((self.pattern or "").encode())
        for role, content in sorted(self.contents.items()):
            digest.update(f"\0{role}\0{len(content)}\0".encode())
            digest.update(content)
        return digest.hexdigest()

    @property
    def label(self) -> TokenizerLabel:
        file_name = self.paths[self.format.value].rpartition("/")[2]
        folder = json.loads(self.contents.get("folder", "{}"))
        return TokenizerLabel(self.name, self.sha256, file_name, self.get("config"), folder)

    def having(self, role: str, content: bytes | None) -> Self:
        if content is None:
            return self
        return dataclasses.replace(
            self, contents={**self.contents, role: content}, paths={**self.paths, role: self.name}
        )

    def __getitem__(self, role: str) -> TokenizerFile:
        return TokenizerFile(self.paths[role], self.contents[role])

    def get(self, role: str) -> TokenizerFile | None:
        return self[role] if role in self.contents else None

    def pack(self) -> bytes:
        """One file to stage. The same tokenizer always gives the same bytes."""
        about = json.dumps({"name": self.name, "paths": self.paths, "pattern": self.pattern}).encode()
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for role, content in {"about": about, **self.contents}.items():
                archive.writestr(zipfile.ZipInfo(role), content)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            contents = {role: archive.read(role) for role in archive.namelist()}
        return cls(**json.loads(contents.pop("about")), contents=contents)
