"""Any deterministic tokenizer.json, on the `tokenizers` library."""

import contextlib
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..errors import ConfigError, quoted
from .engine import Encoded, Engine, Kind
from .files import TokenizerFile, TokenizerLabel
from .framing import Framing
from .json_file import JsonDocument, Part, control_tokens
from .vocabulary import MAX_ID, AddedToken, spell

_PARTS = ("model", "normalizer", "pre_tokenizer", "post_processor", "decoder", "added_tokens", "truncation", "padding")
_IN_NO_TEXT = "\0\U0010ffff"
_CHARACTERS_AT_ONCE = 1 << 18  # the library keeps hundreds of bytes for each token


def open_in_library(file: TokenizerFile, label: TokenizerLabel, match_special: bool = False) -> Any:
    import tokenizers  # here, to keep its import off the jobs that the core runs

    text, added = file.text(), [dict(token) for token in label.folder_tokens()]
    if not match_special:
        text = json.dumps(_without_control_tokens(file.json_object(), added))
    tokenizer = tokenizers.Tokenizer.from_str(text)
    entries = ({key: value for key, value in entry.items() if key != "id"} for entry in added)
    tokenizer.add_tokens([tokenizers.AddedToken(**entry) for entry in entries])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = not match_special
    return tokenizer


def _without_control_tokens(whole: Part, of_folder: list[Part]) -> Part:
    """Renames a tokenizer.json's control tokens, so that no text gets their ids. All ids stay as they are."""
    added = [*(whole.get("added_tokens") or []), *of_folder]
    model, control = whole["model"], control_tokens(added)

    def renamed(token: str) -> str:
        return token + _IN_NO_TEXT if token in control else token

    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(token): number for token, number in model["vocab"].items()}
    else:
        model["vocab"] = [[renamed(token), score] for token, score in model["vocab"]]
    if model.get("merges"):
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [pair for pair in pairs if control.isdisjoint([*pair, "".join(pair)])]
    if model.get("unk_token"):
        model["unk_token"] = renamed(model["unk_token"])
    for token in added:
        token["content"] = renamed(token["content"])
    return whole


def _reason_of(error: BaseException) -> str:
    """Gives the message of one of the library's errors: a plain Exception, or a panic in Rust. Raises any other."""
    if type(error) is not Exception and type(error).__name__ != "PanicException":
        raise error
    return str(error)


def _merge_without_prefix(document: JsonDocument) -> str | None:
    """Names a merge on which the library would abort the process, by cutting a prefix off inside a character."""
    with contextlib.suppress(LookupError, TypeError, AttributeError):  # the library names those faults itself
        prefix = document.model["continuing_subword_prefix"].encode()
        for merge in document.model["merges"]:
            right = (merge.split(" ") if isinstance(merge, str) else merge)[1].encode(errors="replace")
            if len(right) > len(prefix) and right[len(prefix)] & 0xC0 == 0x80:
                return f"the merge {quoted(str(merge))} lacks the continuing_subword_prefix"
    return None


def broken_part(document: JsonDocument) -> ConfigError | None:
    """Says why the library does not load the file, if it does not."""
    import tokenizers

    def fault_of(text: str) -> str | None:
        try:
            tokenizers.Tokenizer.from_str(text)
        except BaseException as error:
            return _reason_of(error)
        return None

    if fault := _merge_without_prefix(document):
        return ConfigError(f'{document.path} is not a usable tokenizer.json: the part "model" is broken ({fault}).')
    if (fault := fault_of(document.file.text())) is None:
        return None
    present = [key for key in _PARTS if key in document.whole or key == "model"]
    part = next((f"the part {quoted(key)}" for key in present if fault_of(document.with_only(key))), "it")
    return ConfigError(f"{document.path} is not a usable tokenizer.json: {part} is broken ({fault}).")


class JsonEngine(Engine):
    """An engine that leaves decoding to the library. Decoding is rare, and has as many variants again as encoding."""

    def __init__(self, document: JsonDocument, tokens: Sequence[str | None], added: Sequence[AddedToken]) -> None:
        super().__init__(document.label, tokens, added, document.kind)
        self._library = functools.cache(functools.partial(open_in_library, document.file, document.label))

    def decode(self, ids: list[int]) -> str:
        return self._library(True).decode(ids, skip_special_tokens=False)


class LibraryEngine(Engine):
    def __init__(self, document: JsonDocument, not_compiled: str) -> None:
        model = document.model
        if 0 < (model.get("dropout") or 0) < 1:
            raise ConfigError(
                f"{document.path} has the BPE option dropout, which gives other ids each time. Set it to null there."
            )
        self._library = functools.cache(functools.partial(open_in_library, document.file, document.label))
        library = self._library(True)
        added = [
            AddedToken(
                token.content, number, token.special, token.normalized, token.single_word, token.lstrip, token.rstrip
            )
            for number, token in library.get_added_tokens_decoder().items()
        ]
        highest = max([*library.get_vocab().values(), *(token.id for token in added)], default=-1)
        if not 0 <= highest <= MAX_ID:
            raise ConfigError(f"{document.path}: the vocabulary must have ids, and none above {MAX_ID:,}.")
        super().__init__(document.label, list(map(library.id_to_token, range(highest + 1))), added, document.kind)
        self.implementation = "library"
        self.why_slow = f"it has {not_compiled}, so it runs slowly, on the `tokenizers` library"
        unknown = None if model.get("byte_fallback") else model.get("unk_id", model.get("unk_token"))
        self.unknown = library.token_to_id(unknown) if isinstance(unknown, str) else unknown
        drops_characters = document.model_type == "BPE" and unknown is None and not model.get("byte_fallback")
        if self.kind is Kind.BYTE_BPE and model["vocab"].keys() >= set(spell(bytes(range(256)))):
            drops_characters = False
        self._alphabet = set("".join(filter(None, self.tokens))) if drops_characters else None

    def count_dropped(self, texts: pa.Array) -> int:
        if self._alphabet is None:
            return 0
        library, dropped = self._library(True), 0
        for text in texts.drop_null().to_pylist():
            text = library.normalizer.normalize_str(text) if library.normalizer else text
            if library.pre_tokenizer:
                text = "".join(word for word, _ in library.pre_tokenizer.pre_tokenize_str(text))
            dropped += sum(map(text.count, set(text) - self._alphabet))
        return dropped

    def encode(self, texts: pa.Array, framing: Framing) -> Encoded:
        chunks, truncated, done = [pa.array([], pa.list_(self.id_type))], 0, 0
        failures: dict[int, str] = {}
        for some in _in_portions(texts.to_pylist()):
            results = self._ids([text or "" for text in some], framing.match_special)
            failures |= {done + row: result for row, result in enumerate(results) if isinstance(result, str)}
            rows, cut = framing.around(some, [[] if isinstance(ids, str) else ids for ids in results], int)
            chunks.append(pa.array(rows, chunks[0].type))
            truncated, done = truncated + cut, done + len(some)
        return Encoded(pa.concat_arrays(chunks), truncated, failures)

    def _ids(self, texts: list[str], match_special: bool) -> list[list[int] | str]:
        """Gives each text's ids, or the library's reason for giving none."""
        try:
            return [row.ids for row in self._library(match_special).encode_batch_fast(texts, add_special_tokens=False)]
        except BaseException as error:
            reason = _reason_of(error)
        return [reason] if len(texts) == 1 else [self._ids([text], match_special)[0] for text in texts]

    def decode(self, ids: list[int]) -> str:
        return self._library(True).decode(ids, skip_special_tokens=False)


def _in_portions(texts: Sequence[str | None]) -> Iterator[list[str | None]]:
    ends = itertools.accumulate(len(text or "") + 1 for text in texts)
    for _, portion in itertools.groupby(zip(ends, texts, strict=True), lambda pair: pair[0] // _CHARACTERS_AT_ONCE):
        yield [text for _, text in portion]
