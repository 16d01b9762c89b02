"""What the small files beside a vocabulary say: its class, its added tokens, and which tokens are its BOS and EOS."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ...errors import ConfigError, quoted
from .classes import DEFAULT_TOKENS, class_for, stem_of
from .contents import TokenizerFile, token_name

CONFIG, ADDED_TOKENS, SPECIAL_TOKENS = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
MODEL_CONFIG = "config.json"
COMPANIONS = (CONFIG, ADDED_TOKENS, SPECIAL_TOKENS, MODEL_CONFIG)
ROLES = ("bos", "eos")

#: As a tokenizer.json lists it.
AddedEntry = dict[str, Any]


class Companions:
    def __init__(self, files: Mapping[str, TokenizerFile]) -> None:
        self._files = files
        self.config, self._added, special = map(self._read, (CONFIG, ADDED_TOKENS, SPECIAL_TOKENS))
        # In folders from before the config listed its tokens, `transformers` lets the map overrule it.
        sources = (special, self.config) if "added_tokens_decoder" in self.config else (self.config, special)
        self._named = {key: it for source in sources for key, it in source.items() if "_token" in key and it}

    def _read(self, name: str) -> dict[str, Any]:
        return self._files[name].json_object() if name in self._files else {}

    def tokenizer_class(self) -> str | None:
        if stated := self.config.get("tokenizer_class"):
            return str(stated)
        model = self._read(MODEL_CONFIG)
        return str(model.get("tokenizer_class") or class_for(str(model.get("model_type") or ""))) or None

    def assume_class_defaults(self) -> None:
        """For a vocabulary that does not mark its special tokens itself."""
        self._named = DEFAULT_TOKENS.get(stem_of(self.tokenizer_class() or ""), {}) | self._named

    def marker(self, role: str) -> str | None:
        return token_name(self._named.get(f"{role}_token"))

    def special_tokens(self) -> dict[str, str]:
        """By their roles, such as `bos_token`, as a chat template can name them."""
        extra = self.config.get("extra_special_tokens")
        usual = DEFAULT_TOKENS.get(stem_of(self.tokenizer_class() or ""), {})
        unstated = {key: it for key, it in usual.items() if key not in self.config}
        named = unstated | self._named | (extra if isinstance(extra, dict) else {})
        return {key: name for key, it in named.items() if key.endswith("_token") and (name := token_name(it))}

    def added_tokens(self, vocabulary: Mapping[str, Any] | None = None) -> list[AddedEntry]:
        """In the order of their ids. The vocabulary gives the ids of special tokens that are only named."""
        usual = DEFAULT_TOKENS.get(stem_of(str(self.config.get("tokenizer_class") or "GPT2")), {})
        named = _by_name(self._named)
        special = _by_name(usual) | named
        # Old folders have only names and ids, in a file of their own.
        ids = {name: vocabulary[name] for name in named if vocabulary and name in vocabulary} | self._added
        entries = {name: self._entry(ADDED_TOKENS, ids[name], special.get(name, {"content": name})) for name in ids}
        described = self.config.get("added_tokens_decoder") or {}
        for number, token in described.items() if isinstance(described, dict) else [(None, described)]:
            entry = self._entry(CONFIG, number, token)
            entries[entry["content"]] = entry
        return sorted(entries.values(), key=lambda entry: entry["id"])

    def _entry(self, file: str, number: Any, token: Any) -> AddedEntry:
        if not str(number).isdecimal() or not isinstance(token, dict) or not token_name(token):
            raise ConfigError(f"{self._files[file].path}: the added token {quoted(str(token))} lacks an id or a text.")
        flags = {flag: bool(token.get(flag)) for flag in ("special", "single_word", "lstrip", "rstrip")}
        normalized = bool(token.get("normalized", not flags["special"]))
        return {"id": int(number), "content": token["content"], "normalized": normalized, **flags}

    def summary(self, added: Iterable[AddedEntry], roles: Iterable[str] = (), **more: Any) -> bytes | None:
        """The role "folder" of TokenizerFiles. `roles` are those for which the vocabulary's file has another token."""
        not_in_config = [it for it in ROLES if self.marker(it) != token_name(self.config.get(f"{it}_token"))]
        markers = {f"{role}_token": self.marker(role) for role in sorted({*roles, *not_in_config})}
        found = {key: value for key, value in (markers | more | {"added_tokens": list(added)}).items() if value}
        return json.dumps(found).encode() if found else None


def _by_name(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The special tokens that settings such as `mask_token` name, with their flags."""
    tokens = [token for it in settings.values() for token in (it if isinstance(it, list) else [it])]
    with_flags_last = sorted(tokens, key=lambda it: isinstance(it, dict))
    return {
        name: (token if isinstance(token, dict) else {"content": name}) | {"special": True}
        for token in with_flags_last
        if (name := token_name(token))
    }
