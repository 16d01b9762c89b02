"""Finds a model's chat templates, and the special tokens that they can name."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping

from ..errors import Advice, ConfigError, Option, did_you_mean, listed, quoted
from ..tokenization.files.contents import TokenizerFile
from ..tokenization.files.finding import MORE_TEMPLATES, PROCESSOR_TEMPLATE, TEMPLATE, Found, read_file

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


def choose_templates(found: Found, wanted: str | os.PathLike[str] | None) -> Templates:
    """`wanted` is the name of one of the model's templates, or a file."""
    own, model = _own_templates(found), found.files.name
    if wanted is None:
        if DEFAULT not in own:
            has = f"has no default among its chat templates: {listed(own)}" if own else "has no chat template"
            advice = (
                "Choose one with {}" if own else "Use the instruction-tuned model, or give a template's file with {}"
            )
            raise ConfigError(f"{model} {has}.", "template", advice=[Advice.of(advice, Option("template"))])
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
        return Templates(_file_name(file), {DEFAULT: stored[DEFAULT][1]}, file.path)
    return Templates(_file_name(file), {DEFAULT: _source_in(file)}, file.path)


def _file_name(file: TokenizerFile) -> str:
    return file.path.rpartition("/")[2]


def _source_in(file: TokenizerFile) -> str:
    return file.text().replace("\r\n", "\n")


def _own_templates(found: Found) -> dict[str, tuple[str, str]]:
    """The origin and the source of each, by name. Files of their own overrule the config."""
    in_files = {
        DEFAULT if path == TEMPLATE else path.removeprefix(MORE_TEMPLATES).removesuffix(".jinja"): (
            path,
            _source_in(it),
        )
        for path, it in found.templates.items()
        if path != PROCESSOR_TEMPLATE
    }
    configs = filter(None, [found.files.get("config"), found.templates.get(PROCESSOR_TEMPLATE)])
    return in_files or next(filter(None, map(_in_config, configs)), {})


def _in_config(config: TokenizerFile) -> dict[str, tuple[str, str]]:
    stored, origin = config.json_object().get("chat_template") or {}, _file_name(config)
    if isinstance(stored, str):
        return {DEFAULT: (origin, stored)}
    try:
        named = stored if isinstance(stored, dict) else {it["name"]: it["template"] for it in stored}
        return {name: (f"{origin}, {name}", source + "") for name, source in named.items()}
    except (TypeError, LookupError):
        found = quoted(json.dumps(stored))
        raise ConfigError(f"{config.path}: chat_template is no string, nor a list of named ones: {found}.") from None
