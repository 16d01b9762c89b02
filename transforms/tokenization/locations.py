"""Finds a tokenizer's files: on the Hub, in a folder, in a bucket or behind a URL."""

import json
import os
import re
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .. import storage
from ..errors import Advice, ConfigError, listed
from ..storage import lfs
from ..storage.credentials import refuse_password
from .companions import COMPANIONS, CONFIG
from .files import TokenizerFile, TokenizerFiles

T = TypeVar("T")
#: A name, a path or a URL; or a vocabulary and its merges.
TokenizerName = str | os.PathLike[str] | Sequence[Any]

MAX_FILE_BYTES = 256 << 20

TEMPLATE, MORE_TEMPLATES = "chat_template.jinja", "additional_chat_templates/"
#: Where a model that also takes images may keep its template.
PROCESSOR_TEMPLATE = "chat_template.json"

_PAIRS = [("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")]
_MODELS = ["spiece.model", "sentencepiece.bpe.model", "tokenizer.model", "tiktoken.model"]
_WORDS = "vocab.txt"
_HUB_FILES = ("tokenizer.json", "tekken.json", _WORDS, *COMPANIONS, *_PAIRS[0], *_MODELS)
_HUB_TEMPLATES = (TEMPLATE, PROCESSOR_TEMPLATE, f"{MORE_TEMPLATES}*.jinja")
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(.+))?")
_RANK_LINE = re.compile(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/=]+ \d+\r?(\n|$)")
_LOG_IN = "log in with hf auth login, or put a token in HF_TOKEN"
_MODEL_ENDINGS = (".model", ".tiktoken")
_FILE_ENDINGS = (".json", ".txt", ".bpe", *_MODEL_ENDINGS)
_SETTLING_SECONDS = 1.0  # some file systems keep a file's times in whole seconds
_MAX_REMEMBERED = 8


class Found(NamedTuple):
    files: TokenizerFiles
    #: By name. None for a named file that is a whole tokenizer: it gives its own library's ids, whatever is beside it.
    companions: dict[str, TokenizerFile] | None
    #: The files of its chat templates, by their paths in its folder.
    templates: Mapping[str, TokenizerFile] = {}


def locate(source: TokenizerName, pattern: str | None = None) -> Found:
    return _Search(pattern).locate(source)


def read_file(name: str) -> TokenizerFile | None:
    """Reads a path or a URL. Gives None if there is no such file."""
    return _Search().read(name if _is_on_the_web(name) else storage.absolute(name))


class _Remembered(NamedTuple):
    made: Any
    launch: object
    answers: Mapping[tuple[Any, ...], object]

    def is_current(self) -> bool:
        if self.launch is not None and self.launch is storage.this_launch():
            return True
        return all(question(*arguments) == answer for (question, *arguments), answer in self.answers.items())


_remembered: dict[object, _Remembered] = {}


def made_from_files(
    source: TokenizerName, pattern: str | None, make: Callable[..., T], *arguments: object, with_templates: bool = False
) -> T:
    """Gives `make(found, *arguments)`, and keeps the result for as long as the files stay the same.

    A job may have thousands of steps with one tokenizer. Within one launch, its files are looked at only once.
    """
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not all(isinstance(name, str | os.PathLike) for name in names):  # a vocabulary in memory may change unseen
        return make(_Search(pattern, with_templates).locate(source), *arguments)
    key = type(source), *((os.fspath(name), storage.absolute(name)) for name in names), pattern, make, arguments
    if not (known := _remembered.pop(key, None)) or not known.is_current():
        search = _Search(pattern, with_templates)
        known = _Remembered(make(search.locate(source), *arguments), None, search.answers)
    if len(_remembered) >= _MAX_REMEMBERED:
        _remembered.clear()
    _remembered[key] = known._replace(launch=storage.this_launch())
    return known.made


class _Search:
    """One search for a tokenizer's files, which notes each answer that its result depends on."""

    def __init__(self, pattern: str | None = None, with_templates: bool = False) -> None:
        self._pattern, self._with_templates = pattern, with_templates
        self._files: dict[str, TokenizerFile | None] = {}
        #: By a function and its arguments.
        self.answers: dict[tuple[Any, ...], object] = {}

    def _ask(self, question: Callable[..., T], *arguments: object) -> T:
        answer = self.answers[question, *arguments] = question(*arguments)
        return answer

    def read(self, path: str) -> TokenizerFile | None:
        if path not in self._files:
            self._ask(_last_change, path)
            content = _download(path) if _is_on_the_web(path) else _read(self._ask(storage.stat, path))
            shown = path.partition("?")[0]
            if content and lfs.is_pointer(content):
                raise ConfigError(f"{shown} is {lfs.POINTER}. {lfs.PULL}.")
            self._files[path] = None if content is None else TokenizerFile(shown, content)
        return self._files[path]

    def locate(self, source: TokenizerName) -> Found:
        found = self._by_name(os.fspath(source)) if isinstance(source, str | os.PathLike) else self._in_pair(source)
        folder, slash, _ = found.files.paths[found.files.format.value].rpartition("/")
        if not self._with_templates or not slash:  # a vocabulary in memory has no folder
            return found
        more = [] if _is_on_the_web(folder) else self._ask(_names_in, f"{folder}/{MORE_TEMPLATES.rstrip('/')}")
        names = [TEMPLATE, PROCESSOR_TEMPLATE, *(MORE_TEMPLATES + name for name in more if name.endswith(".jinja"))]
        return found._replace(templates={name: file for name in names if (file := self.read(f"{folder}/{name}"))})

    def _by_name(self, name: str) -> Found:
        if _is_on_the_web(name):
            return self._in_file(name.partition("?")[0], name)
        path = storage.absolute(name)
        if self._ask(storage.stat, path):
            return self._in_file(name, path)
        if not storage.is_url(path) and not self._ask(os.path.isdir, path):
            path = self._ask(_fetch_from_hub, name, _HUB_FILES + _HUB_TEMPLATES if self._with_templates else _HUB_FILES)
        return self._in_folder(name, path)

    def _in_file(self, name: str, path: str) -> Found:
        folder, _, file_name = (path.partition("?")[0] if storage.is_url(path) else path).rpartition("/")
        for pair in _PAIRS:
            if file_name.endswith(pair):
                stem = f"{folder}/{file_name.removesuffix(pair[0]).removesuffix(pair[1])}"
                return self._collect(name, folder, {"vocab": stem + pair[0], "merges": stem + pair[1]})
        if file_name.endswith(_WORDS):
            return self._collect(name, folder, {"words": path})
        role = "json" if file_name.lower().endswith(".json") else _role_of(self.read(path))
        return self._collect(name, folder, {role: path}, with_companions=role == "ranks")

    def _in_folder(self, name: str, folder: str) -> Found:
        names = self._ask(_names_in, folder)
        present = {file: f"{folder}/{file}" for file in names if "/" not in file and not file.startswith(".")}
        models = {path: _role_of(self.read(path)) for path in present.values() if path.endswith(_MODEL_ENDINGS)}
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
            raise ConfigError(f"{name} holds several tokenizers: {listed(models)}. Name one file.")
        elif _WORDS in present:
            paths = {"words": present[_WORDS]}
        else:
            raise ConfigError(
                f"{name} holds no tokenizer. Expected tokenizer.json, tekken.json, vocab.json with merges.txt, "
                f"vocab.txt, or a .model or .tiktoken file; found {listed(present)}."
            )
        return self._collect(name, folder, paths)

    def _in_pair(self, pair: Sequence[Any]) -> Found:
        if len(pair) == 2 and all(isinstance(part, str | os.PathLike) for part in pair):
            vocab, merges = map(storage.absolute, pair)
            return self._collect(os.fspath(pair[0]), vocab.rpartition("/")[0], {"vocab": vocab, "merges": merges})
        try:
            vocab, merges = json.dumps(dict(pair[0])), "".join(f"{left} {right}\n" for left, right in pair[1])
        except (TypeError, ValueError, LookupError):
            raise ConfigError("A tokenizer is a name, or a dict of tokens with a list of merge pairs.") from None
        files = {
            "vocab": TokenizerFile("the vocabulary", vocab.encode()),
            "merges": TokenizerFile("the merges", merges.encode()),
        }
        return Found(TokenizerFiles("in-memory vocabulary", files, self._pattern), None)

    def _collect(self, name: str, folder: str, paths: Mapping[str, str], with_companions: bool = True) -> Found:
        by_role = {
            role: file for role, path in {**paths, "config": f"{folder}/{CONFIG}"}.items() if (file := self.read(path))
        }
        for role in paths.keys() - by_role.keys():
            raise ConfigError(f"The tokenizer file {paths[role].partition('?')[0]} is missing.")
        files = TokenizerFiles(name, by_role, self._pattern)
        if not with_companions:
            return Found(files, None)
        return Found(
            files, {own: file for own in COMPANIONS if (file := self.read(f"{folder}/{own}")) and file.content}
        )


def _is_on_the_web(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def _names_in(folder: str) -> list[str]:
    return sorted(file.path.removeprefix(f"{folder}/") for file in storage.list_tree(folder, depth=1))


def _last_change(path: str) -> object:
    """Gives what tells two versions of a file apart even if they have one size and were given one time.

    It is equal to nothing if only reading the file can tell: on the web, and just after a change.
    """
    try:
        status = os.stat(path)
    except OSError:
        return object() if _is_on_the_web(path) else None
    return object() if time.time() - status.st_ctime < _SETTLING_SECONDS else (status.st_ino, status.st_ctime_ns)


def _read(file: storage.FileInfo | None) -> bytes | None:
    if file and file.size > MAX_FILE_BYTES:
        raise ConfigError(f"{file.path} has {file.size:,} bytes; a tokenizer file may have {MAX_FILE_BYTES:,}.")
    return storage.read_bytes(file.path) if file else None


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
    return content


def _fetch_from_hub(name: str, files: Sequence[str]) -> str:
    match = _HUB_NAME.fullmatch(name)
    if not match or name.lower().endswith(_FILE_ENDINGS):
        raise ConfigError(f"The tokenizer {name} does not exist. Give a file, a folder, a URL or a Hub name.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from ..storage.hub import client

    def fetch() -> str:
        with disable_progress_bars(), client.keeping_token_to_hub():
            return str(snapshot_download(match[1], revision=match[2], allow_patterns=list(files)))

    try:
        return client.backoff.repeating(f"{name} is no local path, and asking the Hub for it", fetch)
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


def _role_of(file: TokenizerFile | None) -> str:
    content = file.content if file else b""
    if content.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{":
        return "json"
    return "ranks" if _RANK_LINE.match(content) else "model"
