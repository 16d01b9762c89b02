"""Finds a model's chat templates, and the special tokens that they can name."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

from ..errors import Advice, ConfigError, Option, did_you_mean, listed, quoted
from ..tokenization.companions import CONFIG, Companions
from ..tokenization.engine import Engine
from ..tokenization.file_choice import CHATS
from ..tokenization.files import TokenizerFile
from ..tokenization.locations import MORE_TEMPLATES, PROCESSOR_TEMPLATE, TEMPLATE, Found, read_file
from ..tokenization.shipping import ship_files

DEFAULT, FOR_TOOLS = "default", "tool_use"


@dataclasses.dataclass(frozen=True)
class Templates:
    origin: str  # for messages and the manifest
    #: As DEFAULT, and as FOR_TOOLS if chats with tools have one of their own.
    sources: Mapping[str, str]
    path: str | None = None  # of the file that the user named

    @property
    def sha256(self) -> str:
        return hashlib.sha256("\0".join(self.sources.values()).encode(errors="surrogatepass")).hexdigest()


class ChatModel:
    """What a job of chats needs of a model's files. It does not keep their contents."""

    def __init__(self, found: Found) -> None:
        self._templates = _own_templates(found)
        self.tokenizer, self.engine = ship_files(found, CHATS)
        self.special_tokens = _special_tokens(found, self.engine)

    def templates(self, wanted: str | os.PathLike[str] | None) -> Templates:
        """Chooses the model's default template, another of its own by name, or the one in a file."""
        own, model = self._templates, self.engine.label.name
        if wanted is None:
            if DEFAULT not in own:
                has = f"has no default among its chat templates: {listed(own)}" if own else "has no chat template"
                advice = "Choose one" if own else "Use the instruction-tuned model, or give a template's file"
                raise ConfigError(
                    f"{model} {has}.", "template", advice=[Advice.of(advice + " with {}", Option("template"))]
                )
            return Templates(own[DEFAULT][0], {name: own[name][1] for name in (DEFAULT, FOR_TOOLS) if name in own})
        name = os.fspath(wanted)
        if name in own:
            return Templates(own[name][0], {DEFAULT: own[name][1]})
        if "{{" in name or "{%" in name:
            raise ConfigError("template is a name or a file, not the template's text. Save it to a file.", "template")
        if (file := read_file(name)) is None:
            hint = did_you_mean(name, own) or (f" Its templates: {listed(own)}." if own else "")
            raise ConfigError(f"The template {quoted(name, 300)} is no file, nor one of {model}.{hint}", "template")
        if file.path.lower().endswith(".json"):
            if DEFAULT not in (stored := _in_config(file)):
                raise ConfigError(f"{file.path} has no chat_template, or none that is named default.", "template")
            return Templates(file.name, {DEFAULT: stored[DEFAULT][1]}, file.path)
        return Templates(file.name, {DEFAULT: _source_in(file)}, file.path)


def _source_in(file: TokenizerFile) -> str:
    return file.text().replace("\r\n", "\n")


def _own_templates(found: Found) -> dict[str, tuple[str, str]]:
    """Gives the origin and the source of each, by name. Files of their own overrule the config."""
    in_files = {}
    for path, file in found.templates.items():
        if path != PROCESSOR_TEMPLATE:
            name = DEFAULT if path == TEMPLATE else path.removeprefix(MORE_TEMPLATES).removesuffix(".jinja")
            in_files[name] = path, _source_in(file)
    configs = filter(None, [found.files.get("config"), found.templates.get(PROCESSOR_TEMPLATE)])
    return in_files or next(filter(None, map(_in_config, configs)), {})


def _in_config(config: TokenizerFile) -> dict[str, tuple[str, str]]:
    stored, origin = config.json_object().get("chat_template") or {}, config.name
    if isinstance(stored, str):
        return {DEFAULT: (origin, stored)}
    try:
        named = stored if isinstance(stored, dict) else {entry["name"]: entry["template"] for entry in stored}
        return {name: (f"{origin}, {name}", source + "") for name, source in named.items()}
    except (TypeError, LookupError):
        found = quoted(json.dumps(stored))
        raise ConfigError(f"{config.path}: chat_template is no string, nor a list of named ones: {found}.") from None


def _special_tokens(found: Found, engine: Engine) -> dict[str, Any]:
    config = found.files.get("config")
    companions = Companions(found.companions or ({CONFIG: config} if config else {}))
    tokens = companions.special_tokens()
    for role in ("bos", "eos"):
        if f"{role}_token" not in tokens and f"{role}_token" not in companions.config:
            with contextlib.suppress(ConfigError):  # then it has none
                framing = engine.framing(role == "bos", role == "eos", None, "match")
                tokens[f"{role}_token"] = engine.name_of(getattr(framing, role)) or ""
    return dict(sorted(tokens.items()))
