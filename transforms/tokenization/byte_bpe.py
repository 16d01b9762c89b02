"""Byte-level BPE on the compiled core: from tokenizer.json, a vocabulary with merges, a rank file or tekken.json."""

import base64
import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..errors import Advice, ConfigError, Option, listed, quoted
from .companions import LIKE_ROBERTA, SAVE_AS_JSON, stem_of
from .core import _core
from .engine import Engine, Kind, count_in
from .files import TokenizerFile, TokenizerFiles, TokenizerLabel
from .framing import END_MARKERS, START_MARKERS
from .json_file import JsonDocument, Part, require_plain_bpe
from .pre_tokenizers import FAMILIES, Pattern, PreTokenizer, RegexSplitter, read_pre_tokenizer, tiktoken_pre_tokenizer
from .unicode_tables import character_flags, nfc_tables
from .vocabulary import (
    MAX_ID,
    TEXT_BYTES,
    AddedToken,
    NotCompiled,
    added_for_core,
    merge_rules,
    spell,
    token_bytes,
    tokens_by_id,
    with_stated_ids,
)

_HEADER = "#version"
_MARKERS = (*END_MARKERS, *START_MARKERS, "<pad>", "<unk>", "<mask>")
# These two files do not say how text is split, so the class that `transformers` loads them with must. With each pattern
# goes whether the text is first brought into NFC.
_CLASSES = {
    **dict.fromkeys(("GPT2", "CodeGen", "Whisper", "Deberta", *LIKE_ROBERTA), (Pattern.GPT2, False)),
    "GPTNeoX": (Pattern.GPT2, True),
    "Qwen2": (Pattern.QWEN, True),
}
_MAX_TOKEN_BYTES = 4096  # finding the merges costs the square of a token's length
# Early tekken files do not list theirs.
_EARLY_SPECIAL_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


class ByteBpeEngine(Engine):
    def __init__(
        self,
        label: TokenizerLabel,
        tokens: list[str | None],  # by id, as spelled; without the added ones
        rules: NDArray[np.uint32] | None,  # left, right and result, by rank; None if the ids are the ranks
        added: list[AddedToken],
        pre_tokenizer: PreTokenizer,
        *,
        add_prefix_space: bool = False,
        whole_words_first: bool = False,
        nfc: bool = False,
        unknown: int | None = None,
    ) -> None:
        super().__init__(label, tokens, added, Kind.BYTE_BPE)
        if isinstance(pre_tokenizer, RegexSplitter):
            self.implementation = "regex"
            self.why_slow = f"it has {pre_tokenizer.not_compiled}, so it is split slowly, by the `regex` library"
        self._bytes, self._is_ranked, self.unknown = token_bytes(tokens), rules is None, unknown
        single = {token for token in tokens if token and len(token) == 1}
        lacking = [bytes([byte]) for byte in TEXT_BYTES if spell(bytes([byte])) not in single]
        self._dropped_bytes = _core.MarkerCounter(lacking) if lacking and unknown is None else None
        self._model = _core.byte_bpe(
            self._bytes,
            flags=character_flags("numeric" if pre_tokenizer == Pattern.GPT2_LONE_DIGITS else "N"),
            rules=rules,
            whole_words_first=whole_words_first,
            unknown=unknown,
            add_prefix_space=add_prefix_space,
            pre_tokenizer=pre_tokenizer,
            nfc=nfc_tables() if nfc else None,
            **added_for_core(added),
        )

    def _has_bos_by_default(self) -> bool:
        # A tiktoken file and a bare vocabulary have no post-processor that could say.
        if self._is_ranked:
            return any(name in self._special for name in START_MARKERS)
        is_like_roberta = stem_of(self.label.folder.get("tokenizer_class", "")) in LIKE_ROBERTA
        return is_like_roberta or "bos" in self.label.processor_adds

    def count_dropped(self, texts: pa.Array) -> int:
        return int(count_in(texts, self._dropped_bytes).sum()) if self._dropped_bytes else 0

    @functools.cached_property
    def _decoded(self) -> list[bytes]:
        known = self._bytes.to_pylist() + [None] * (len(self.tokens) - len(self._bytes))
        return [found or (token or "").encode() for found, token in zip(known, self.tokens, strict=True)]

    def decode(self, ids: list[int]) -> str:
        return b"".join(self._decoded[token] for token in ids).decode(errors="replace")

    @functools.cached_property
    def _plain_bytes(self) -> pa.Array:
        special = set(self._special.values())
        return pa.array((b" " if n in special else text for n, text in enumerate(self._decoded)), pa.large_binary())

    def texts(self, ids: pa.Array, cuts: NDArray[np.int64]) -> tuple[NDArray[np.int64], pa.Buffer]:
        _, offsets, content = self._plain_bytes.take(ids).buffers()
        return np.frombuffer(offsets, np.int64)[cuts], content


def from_json(document: JsonDocument) -> ByteBpeEngine:
    model, ids = document.model, document.model["vocab"]
    require_plain_bpe(model)
    for normalizer in document.normalizers:
        if normalizer["type"] != "NFC":
            raise NotCompiled(f"the normalizer {normalizer['type']}")
    pre_tokenizer, add_prefix_space = read_pre_tokenizer(document.pre_tokenizers)
    return ByteBpeEngine(
        document.label,
        tokens_by_id(ids, document.path),
        document.merge_rules(),
        document.added_to(ids, len(ids)),
        pre_tokenizer,
        add_prefix_space=add_prefix_space,
        whole_words_first=bool(model.get("ignore_merges")),
        nfc=bool(document.normalizers),
        unknown=_unknown(model),
    )


def _unknown(model: Part) -> int | None:
    """Gives the id for a byte that has no token. If every byte has one, the options about that do not matter."""
    if all(spell(bytes([byte])) in model["vocab"] for byte in TEXT_BYTES):
        return None
    if model.get("byte_fallback"):
        raise NotCompiled("the BPE option byte_fallback")
    if model.get("unk_token") is None:
        return None
    if model.get("fuse_unk"):
        raise NotCompiled("the BPE option fuse_unk")
    return model["vocab"][model["unk_token"]]


def from_pair(files: TokenizerFiles) -> ByteBpeEngine:
    label = files.label
    ids, path = files["vocab"].json_object(), files.paths["merges"]
    tokens = tokens_by_id(ids, files.paths["vocab"])
    # Only LF ends a line: U+0085 and the like may be tokens.
    lines = files["merges"].text().replace("\r\n", "\n").rstrip("\n").split("\n")
    has_header = lines[0].startswith(_HEADER)
    if has_header and lines[0].removeprefix(_HEADER).lstrip(": ").split(" ")[0] != "0.2":
        raise ConfigError(f"{path}: the header is {quoted(lines[0])}, and only version 0.2 is understood.")
    header_lines = 1 if has_header else 0
    merges = lines[header_lines:] if lines != [""] else []
    rules = merge_rules(ids, merges, lambda index: f"{path}, line {index + 1 + header_lines}")
    # These files do not mark special tokens. A well-known marker that no merge can make is one.
    made = set(rules[:, 2].tolist())
    added = {name: AddedToken(name, ids[name]) for name in _MARKERS if name in ids and ids[name] not in made}
    added |= {token.content: token for token in with_stated_ids(label, tokens)}
    pattern, nfc, prefix_space = splitting_of(label)
    return ByteBpeEngine(label, tokens, rules, list(added.values()), pattern, add_prefix_space=prefix_space, nfc=nfc)


def splitting_of(label: TokenizerLabel) -> tuple[Pattern, bool, bool]:
    """Gives a pair's pattern, whether the text is brought into NFC, and whether it gets a space before it."""
    name = label.folder.get("tokenizer_class", "GPT2Tokenizer")
    if (known := _CLASSES.get(stem_of(name))) is None:
        raise ConfigError(
            f"{label.name} is for the class {quoted(name)}, and tokenbeam does not know how that splits text.",
            advice=[SAVE_AS_JSON],
        )
    pattern, nfc = known
    prefix_space = bool(label.settings.get("add_prefix_space"))
    if prefix_space and pattern is not Pattern.GPT2:
        raise ConfigError(f"{label.name} sets add_prefix_space for {name}, which needs a tokenizer.json.")
    return pattern, nfc, prefix_space


def from_ranks(files: TokenizerFiles) -> ByteBpeEngine:
    label, file = files.label, files["ranks"]
    if files.pattern is None:
        advice = Advice.of(f"It needs {{}}: a regex, or one of {listed(FAMILIES)}", Option("pattern"))
        raise ConfigError(f"{file.path} is a tiktoken file.", advice=[advice])
    tokens, pre_tokenizer = _ranked_tokens(_read_ranks(file), file.path), tiktoken_pre_tokenizer(files.pattern)
    added = with_stated_ids(label, tokens)
    for family in FAMILIES.values():
        if not added and family.pattern == pre_tokenizer and family.ranks == len(tokens):
            added = [AddedToken(name, number) for name, number in family.special_tokens.items()]
    return ByteBpeEngine(label, tokens, None, added, pre_tokenizer, whole_words_first=True)


def _read_ranks(file: TokenizerFile) -> dict[bytes, int]:
    """Reads tiktoken's format: on each line a token in base64, and its rank."""
    ids = {}
    for number, line in enumerate(file.text().splitlines(), 1):
        if not line.strip():
            continue
        try:
            encoded, rank = line.split()
            ids[base64.b64decode(encoded, validate=True)] = int(rank)
        except ValueError:
            place = f"{file.path}, line {number}"
            raise ConfigError(f"{place}: expected base64 and a rank, found {quoted(line)}.") from None
    return ids


def _ranked_tokens(ids: dict[bytes, int], path: str) -> list[str | None]:
    for byte in range(256):
        if bytes([byte]) not in ids:
            raise ConfigError(f"{path} has no token for the byte 0x{byte:02x}.")
    if (longest := max(map(len, ids))) > _MAX_TOKEN_BYTES:
        raise ConfigError(f"{path}: a token may have {_MAX_TOKEN_BYTES} bytes, not {longest:,}.")
    return tokens_by_id({spell(token): number for token, number in ids.items()}, path)


def is_tekken(document: JsonDocument) -> bool:
    return "model" not in document.whole and document.whole.keys() >= {"config", "vocab"}


def from_tekken(document: JsonDocument) -> ByteBpeEngine:
    """Reads Mistral's tekken.json: a rank file whose ids start after those of its special tokens."""
    config, special = document.whole["config"], document.whole.get("special_tokens")
    size, first_id = config["default_vocab_size"], config["default_num_special_tokens"]
    names = [token["token_str"] for token in special] if special else _EARLY_SPECIAL_TOKENS.split()
    entries = document.whole["vocab"][: size - first_id]
    ranks = [entry["rank"] for entry in entries]
    if not len(names) <= first_id <= size <= MAX_ID or ranks != list(range(size - first_id)):
        raise ConfigError(f"{document.path}: the vocabulary does not have the sizes and ranks that its config states.")
    ids = {base64.b64decode(entry["token_bytes"], validate=True): first_id + entry["rank"] for entry in entries}
    tokens, pre_tokenizer = _ranked_tokens(ids, document.path), tiktoken_pre_tokenizer(config["pattern"])
    names += [f"<SPECIAL_{number}>" for number in range(len(names), first_id)]
    added = [AddedToken(name, number) for number, name in enumerate(names)]
    return ByteBpeEngine(document.label, tokens, None, added, pre_tokenizer, whole_words_first=True)
