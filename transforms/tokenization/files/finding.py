"""Finds a tokenizer's files: on the Hub, in a folder, in a bucket or behind a URL."""

import functools
import json
import os
import re
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ... import storage
from ...errors import Advice, ConfigError, listed
from ...storage import lfs
from ...storage.credentials import refuse_password
from .companions import COMPANIONS, CONFIG
from .contents import TokenizerFile, TokenizerFiles

#: A name, a path or a URL; or a vocabulary and its merges.
TokenizerName = str | os.PathLike[str] | Sequence[Any]

MAX_FILE_BYTES = 256 << 20

TEMPLATE, MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates/"
#: Where a model that also takes images may keep its template.
PROCESSOR_TEMPLATE = "chat_template.json"

_PAIRS = [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")]
_MODELS = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "tiktoken.model"]
_WORDS = "vocab.txt"
_HUB_FILES = ["tokenizer.json", "tekken.json", _WORDS, *COMPANIONS, *_PAIRS[0], *_MODELS]
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(.+))?")
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/=]+ \d+\r?(\n|$)")
_LOG_IN = "log in with hf auth login, or put a token in HF_TOKEN"
_FILE_ENDINGS = (".json", ".txt", ".model", ".tiktoken", ".bpe")


class Found(NamedTuple):
    files: TokenizerFiles
    #: By name. None for a named file that is a whole tokenizer: it gives its own library's ids, whatever is beside it.
    companions: dict[str, TokenizerFile] | None
    #: The files of its chat templates, by their paths in its folder.
    templates: Mapping[str, TokenizerFile] = {}


def locate_with_templates(source: TokenizerName, pattern: str | None = None) -> Found:
    found = locate(source, pattern, [*_HUB_FILES, TEMPLATE, PROCESSOR_TEMPLATE, f"{MORE_TEMPLATES}*.jinja"])
    vocabulary = found.files.paths[found.files.format.value]
    if "/" not in vocabulary:  # it was given in memory
        return found
    folder = vocabulary.rpartition("/")[0]
    more = [] if _is_on_the_web(folder) else storage.list_tree(f"{folder}/{MORE_TEMPLATES.rstrip('/')}", depth=1)
    names = sorted(file.path.removeprefix(f"{folder}/") for file in more if file.path.endswith(".jinja"))
    names = [TEMPLATE, PROCESSOR_TEMPLATE, *names]
    return found._replace(templates={name: file for name in names if (file := read_file(f"{folder}/{name}"))})


def read_file(name: str) -> TokenizerFile | None:
    """A path or a URL. None if there is no such file."""
    path, read = (name, _download) if _is_on_the_web(name) else (storage.absolute(name), _read)
    return None if (content := read(path)) is None else TokenizerFile(path.partition("?")[0], content)


def _is_on_the_web(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def locate(source: TokenizerName, pattern: str | None = None, hub_files: Sequence[str] = _HUB_FILES) -> Found:
    if not isinstance(source, str | os.PathLike):
        return _from_pair(source, pattern)
    name = os.fspath(source)
    if _is_on_the_web(name):
        return _from_file(name.partition("?")[0], name, _download, pattern)
    path = storage.absolute(name)
    if storage.stat(path):
        return _from_file(name, path, _read, pattern)
    if not storage.is_url(path) and not os.path.isdir(path):
        path = _fetch_from_hub(name, hub_files)
    return _from_folder(name, path, pattern)


def _read(path: str) -> bytes | None:
    info = storage.stat(path)
    if info and info.size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} has {info.size:,} bytes; a tokenizer file may have {MAX_FILE_BYTES:,}.")
    return _unless_pointer(path, storage.read_bytes(path)) if info else None


def _unless_pointer(path: str, content: bytes) -> bytes:
    if lfs.is_pointer(content):
        raise ConfigError(f"{path} is {lfs.POINTER}. {lfs.PULL}.")
    return content


def _download(url: str) -> bytes | None:
    refuse_password(url)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        if getattr(error, "code", None) in (401, 403, 404):
            return None
        raise ConfigError(f"Cannot download {url.partition('?')[0]}: {error}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{url.partition('?')[0]} is larger than a tokenizer file may be ({MAX_FILE_BYTES:,} bytes).")
    return _unless_pointer(url.partition("?")[0], content)


def _fetch_from_hub(name: str, files: Sequence[str]) -> str:
    match = _HUB_NAME.fullmatch(name)
    if not match or name.lower().endswith(_FILE_ENDINGS):
        raise ConfigError(f"The tokenizer {name} does not exist. Give a file, a folder, a URL or a Hub name.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return str(snapshot_download(match[1], revision=match[2], allow_patterns=list(files)))
    except Exception as error:  # the Hub client raises its HTTP library's errors as well as its own
        raise _hub_refusal(name, error) from error


def _hub_refusal(name: str, error: Exception) -> ConfigError:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    cause: BaseException | None = error
    while cause and not isinstance(cause, HfHubHTTPError):
        cause = cause.__cause__
    reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
    advice = []
    if isinstance(cause, HfHubHTTPError):
        reason = cause.server_message or reason
        if isinstance(cause, GatedRepoError):
            advice = [Advice(f"Accept the model's terms on its page on the Hub, and {_LOG_IN}")]
        elif cause.response.status_code in (401, 403):  # the Hub does not tell a private model from a missing one
            advice = [Advice(f"Check the name. If the model is private or gated, {_LOG_IN}")]
    message = f"The tokenizer {name} is no local path, and the Hub did not give it: {reason.rstrip('.')}."
    return ConfigError(message, advice=advice)


def _role_of(content: bytes) -> str:
    if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{":
        return "json"
    return "ranks" if _RANK_LINE.match(content) else "model"


def _collect(
    name: str,
    paths: dict[str, str],
    read: Callable[[str], bytes | None],
    pattern: str | None,
    with_companions: bool = True,
) -> Found:
    read = functools.cache(read)
    contents = {role: content for role, path in paths.items() if (content := read(path)) is not None}
    shown = {role: path.partition("?")[0] for role, path in paths.items()}
    for role in paths.keys() - contents.keys() - {"config"}:
        raise ConfigError(f"The tokenizer file {shown[role]} is missing.")
    files = TokenizerFiles(name, contents, {role: shown[role] for role in contents}, pattern)
    if not with_companions:
        return Found(files, None)
    beside = {it: paths["config"].removesuffix(CONFIG) + it for it in COMPANIONS}
    return Found(files, {it: TokenizerFile(path, content) for it, path in beside.items() if (content := read(path))})


def _from_file(name: str, path: str, read: Callable[[str], bytes | None], pattern: str | None) -> Found:
    read = functools.cache(read)
    folder, _, file_name = (path.partition("?")[0] if storage.is_url(path) else path).rpartition("/")
    paths = {"config": f"{folder}/{CONFIG}"}
    for pair in _PAIRS:
        if file_name.endswith(pair):
            stem = file_name.removesuffix(pair[0]).removesuffix(pair[1])
            paths |= {"vocab": f"{folder}/{stem}{pair[0]}", "merges": f"{folder}/{stem}{pair[1]}"}
            return _collect(name, paths, read, pattern)
    if file_name.endswith(_WORDS):
        return _collect(name, paths | {"words": path}, read, pattern)
    role = "json" if file_name.lower().endswith(".json") else _role_of(read(path) or b"")
    return _collect(name, paths | {role: path}, read, pattern, with_companions=role == "ranks")


def _from_folder(name: str, folder: str, pattern: str | None) -> Found:
    below = (file.path.removeprefix(f"{folder}/") for file in storage.list_tree(folder, depth=1))
    present = {file: f"{folder}/{file}" for file in below if "/" not in file and not file.startswith(".")}
    read = functools.cache(_read)
    models = {path: _role_of(read(path) or b"") for path in present.values() if path.endswith((".model", ".tiktoken"))}
    sentencepiece = [path for path, role in models.items() if role == "model"]
    pair = next((pair for pair in _PAIRS if all(file in present for file in pair)), None)
    if len(sentencepiece) == 1:
        numbering = present.get("tokenizer.json") or present.get("vocab.json")
        paths = {"model": sentencepiece[0]} | ({"numbering": numbering} if numbering else {})
    elif whole := present.get("tokenizer.json") or present.get("tekken.json"):
        paths = {"json": whole}
    elif pair and not sentencepiece:
        paths = {"vocab": present[pair[0]], "merges": present[pair[1]]}
    elif len(models) == 1:
        paths = {role: path for path, role in models.items()}
    elif models:
        raise ConfigError(f"{name} holds several tokenizers: {listed(sorted(models))}. Name one file.")
    elif _WORDS in present:
        paths = {"words": present[_WORDS]}
    else:
        raise ConfigError(
            f"{name} holds no tokenizer. Expected tokenizer.json, tekken.json, vocab.json with merges.txt, vocab.txt, "
            f"or a .model or .tiktoken file; found {listed(sorted(present))}."
        )
    return _collect(name, paths | {"config": f"{folder}/{CONFIG}"}, read, pattern)


def _from_pair(pair: Sequence[Any], pattern: str | None) -> Found:
    if len(pair) == 2 and all(isinstance(part, str | os.PathLike) for part in pair):
        vocab, merges = map(storage.absolute, pair)
        paths = {"vocab": vocab, "merges": merges, "config": f"{vocab.rpartition('/')[0]}/{CONFIG}"}
        return _collect(os.fspath(pair[0]), paths, _read, pattern)
    try:
        vocab_text = json.dumps(dict(pair[0]))
        merges_text = "".join(f"{left} {right}\n" for left, right in pair[1])
    except (TypeError, ValueError, LookupError):
        raise ConfigError("A tokenizer is a name, or a dict of tokens with a list of merge pairs.") from None
    contents = {"vocab": vocab_text.encode(), "merges": merges_text.encode()}
    paths = {"vocab": "the vocabulary", "merges": "the merges"}
    return Found(TokenizerFiles("in-memory vocabulary", contents, paths, pattern), None)
