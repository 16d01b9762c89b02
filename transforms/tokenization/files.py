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

from ..errors import ConfigError


class FileFormat(enum.Enum):
    """The kind of file that has the vocabulary. Each value is that file's role."""

    SENTENCEPIECE_MODEL = "model"
    TOKENIZER_JSON = "json"
    RANK_FILE = "ranks"
    VOCAB_AND_MERGES = "vocab"
    WORD_LIST = "words"  # becomes a tokenizer.json once it is chosen


@dataclasses.dataclass(frozen=True)
class TokenizerFile:
    path: str
    content: bytes

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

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
    """Gives the text of a token, which a config has as a string or as an object with its flags."""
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

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return self.config.json_object() if self.config else {}

    def configured_token(self, role: str) -> str | None:
        return self.folder.get(f"{role}_token") or token_name(self.settings.get(f"{role}_token"))

    def folder_tokens(self) -> list[dict[str, Any]]:
        return self.folder.get("added_tokens", [])


@dataclasses.dataclass(frozen=True)
class TokenizerFiles:
    """All that is needed to build a tokenizer anywhere.

    The roles are those of FileFormat, "merges", "config", "numbering" and "folder". The numbering is a vocabulary that
    came with a SentencePiece model. The last is no file, but what the folder's other files add.
    """

    name: str
    by_role: Mapping[str, TokenizerFile]
    pattern: str | None = None

    def __getitem__(self, role: str) -> TokenizerFile:
        return self.by_role[role]

    def get(self, role: str) -> TokenizerFile | None:
        return self.by_role.get(role)

    @property
    def paths(self) -> dict[str, str]:
        return {role: file.path for role, file in self.by_role.items()}

    @property
    def format(self) -> FileFormat:
        return next(format for format in FileFormat if format.value in self.by_role)

    @functools.cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256((self.pattern or "").encode())
        for role, file in sorted(self.by_role.items()):
            digest.update(f"\0{role}\0{len(file.content)}\0".encode())
            digest.update(file.content)
        return digest.hexdigest()

    @property
    def label(self) -> TokenizerLabel:
        folder = json.loads(self["folder"].content) if "folder" in self.by_role else {}
        return TokenizerLabel(self.name, self.sha256, self[self.format.value].name, self.get("config"), folder)

    def with_folder(self, summary: bytes | None) -> Self:
        if summary is None:
            return self
        return dataclasses.replace(self, by_role={**self.by_role, "folder": TokenizerFile(self.name, summary)})

    def pack(self) -> bytes:
        """Gives one file to stage. The same tokenizer always gives the same bytes."""
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr(zipfile.ZipInfo("about"), json.dumps([self.name, self.paths, self.pattern]))
            for role, file in self.by_role.items():
                archive.writestr(zipfile.ZipInfo(role), file.content)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            name, paths, pattern = json.loads(archive.read("about"))
            return cls(name, {role: TokenizerFile(path, archive.read(role)) for role, path in paths.items()}, pattern)
