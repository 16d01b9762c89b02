"""What the small files beside a vocabulary say: its class, its added tokens, and which tokens are its BOS and EOS.

The tokenizer classes of `transformers` fix more in their code, so that no file says it. A class goes by its stem here:
"GPT2" for GPT2Tokenizer and GPT2TokenizerFast.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import Advice, ConfigError, quoted
from .files import TokenizerFile, token_name

CONFIG, ADDED_TOKENS, SPECIAL_TOKENS = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
MODEL_CONFIG = "config.json"
COMPANIONS = (CONFIG, ADDED_TOKENS, SPECIAL_TOKENS, MODEL_CONFIG)
ROLES = ("bos", "eos")

#: As a tokenizer.json lists it.
AddedEntry = dict[str, Any]

# To convert a .model, transformers may need a newer protobuf than Beam allows.
SAVE_AS_JSON = Advice(
    "In an environment without Beam, load it with transformers and call save_pretrained, which writes a tokenizer.json"
)

LIKE_ROBERTA = ("Roberta", "Bart", "Longformer", "LED", "Mvp", "Luke")
LIKE_BERT = ("Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert")

_QWEN_TYPES = ("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl")
_BY_MODEL_TYPE = {
    **dict.fromkeys(("gpt2", "gpt_neo", "gptj", "opt", "phi"), "GPT2"),
    "gpt_neox": "GPTNeoX",
    **dict.fromkeys(_QWEN_TYPES, "Qwen2"),
    **{stem.lower(): stem for stem in (*LIKE_ROBERTA, *LIKE_BERT, "CodeGen", "Whisper", "Deberta")},
}

_END_OF_TEXT = {"eos_token": "<|endoftext|>"}
_BRACKETED = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ANGLED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_ROBERTA = _ANGLED | {"pad_token": "<pad>", "mask_token": {"content": "<mask>", "lstrip": True}}
#: The special tokens that a class has where its config names none.
_DEFAULT_TOKENS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("GPT2", "GPTNeoX", "CodeGen", "Whisper", "Qwen2"), _END_OF_TEXT),
    **dict.fromkeys(LIKE_ROBERTA, _ROBERTA),
    **dict.fromkeys(LIKE_BERT, _BRACKETED),
    "Deberta": _BRACKETED | {"bos_token": "[CLS]", "eos_token": "[SEP]"},
    "Llama": _ANGLED,
}


def stem_of(class_name: str) -> str:
    return class_name.removesuffix("Fast").removesuffix("Tokenizer")


class Companions:
    def __init__(self, files: Mapping[str, TokenizerFile]) -> None:
        self._files = files
        self.config, self._added, special = map(self._read, (CONFIG, ADDED_TOKENS, SPECIAL_TOKENS))
        # In folders from before the config listed its tokens, `transformers` lets the map overrule it.
        sources = (special, self.config) if "added_tokens_decoder" in self.config else (self.config, special)
        self._named = {key: value for source in sources for key, value in source.items() if "_token" in key and value}

    def _read(self, name: str) -> dict[str, Any]:
        return self._files[name].json_object() if name in self._files else {}

    def tokenizer_class(self) -> str | None:
        if stated := self.config.get("tokenizer_class"):
            return str(stated)
        model = self._read(MODEL_CONFIG)
        model_type = str(model.get("model_type") or "")  # one that is not known stands for its class
        usual = f"{_BY_MODEL_TYPE[model_type]}Tokenizer" if model_type in _BY_MODEL_TYPE else model_type
        return str(model.get("tokenizer_class") or usual) or None

    def assume_class_defaults(self) -> None:
        """Adds the class's special tokens, for a vocabulary that does not mark its own."""
        self._named = _DEFAULT_TOKENS.get(stem_of(self.tokenizer_class() or ""), {}) | self._named

    def marker(self, role: str) -> str | None:
        return token_name(self._named.get(f"{role}_token"))

    def special_tokens(self) -> dict[str, str]:
        """Gives them by their roles, such as `bos_token`, as a chat template can name them."""
        extra = self.config.get("extra_special_tokens")
        usual = _DEFAULT_TOKENS.get(stem_of(self.tokenizer_class() or ""), {})
        unstated = {key: token for key, token in usual.items() if key not in self.config}
        named = unstated | self._named | (extra if isinstance(extra, dict) else {})
        return {key: name for key, token in named.items() if key.endswith("_token") and (name := token_name(token))}

    def added_tokens(self, vocabulary: Mapping[str, Any] | None = None) -> list[AddedEntry]:
        """Gives them in the order of their ids. The vocabulary has the ids of special ones that are only named."""
        usual = _DEFAULT_TOKENS.get(stem_of(str(self.config.get("tokenizer_class") or "GPT2")), {})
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
        """Gives the role "folder" of TokenizerFiles. `roles` are those for which the vocabulary has another token."""
        not_in_config = [role for role in ROLES if self.marker(role) != token_name(self.config.get(f"{role}_token"))]
        markers = {f"{role}_token": self.marker(role) for role in sorted({*roles, *not_in_config})}
        found = {key: value for key, value in (markers | more | {"added_tokens": list(added)}).items() if value}
        return json.dumps(found).encode() if found else None


def _by_name(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Gives the special tokens that settings such as `mask_token` name, with their flags."""
    tokens = [token for value in settings.values() for token in (value if isinstance(value, list) else [value])]
    with_flags_last = sorted(tokens, key=lambda token: isinstance(token, dict))
    return {
        name: (token if isinstance(token, dict) else {"content": name}) | {"special": True}
        for token in with_flags_last
        if (name := token_name(token))
    }
