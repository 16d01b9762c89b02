"""Chooses how byte-level BPE splits text: by a pattern that the core has, by automata, or by the `regex` library."""

import enum
import functools
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from ..errors import ConfigError, did_you_mean, listed, quoted
from .automaton import Behaviour, Phase, Stage, compile_phase
from .json_file import Part
from .pattern_syntax import SHORTHANDS, OneOf, literal, named_set, parse
from .unicode_tables import CODE_POINTS, members
from .vocabulary import SPELLING, NotCompiled


class Pattern(enum.IntEnum):
    """A pattern that the core has code for. It mirrors Pattern in core/characters.h."""

    GPT2 = 0
    GPT2_LONE_DIGITS = 1
    LLAMA3 = 2
    CL100K = 3
    QWEN = 4
    O200K = 5


_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEADER = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s+(?!\S)|\s+"

REGEXES = {
    Pattern.GPT2: rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|{_SPACES}",
    Pattern.LLAMA3: rf"{_CONTRACTIONS}|{_LEADER}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|\s*[\r\n]+|{_SPACES}",
    Pattern.QWEN: rf"{_CONTRACTIONS}|{_LEADER}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|\s*[\r\n]+|{_SPACES}",
    Pattern.O200K: (
        rf"{_LEADER}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEADER}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
        rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|\s*[\r\n]+|{_SPACES}"
    ),
}
_COMPILED = {regex: pattern for pattern, regex in REGEXES.items()}

# Possessive quantifiers and $ mean something else in tokenizer.json, so this spelling holds for rank files alone.
TIKTOKEN_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


class Family(NamedTuple):
    """A family of rank files. A file with its number of ranks gets its special tokens, having none of its own."""

    pattern: Pattern
    ranks: int
    special_tokens: dict[str, int]


FAMILIES = {
    "gpt2": Family(Pattern.GPT2, 50256, {"<|endoftext|>": 50256}),
    "cl100k": Family(Pattern.CL100K, 100256, {"<|endoftext|>": 100257, "<|endofprompt|>": 100276}),
    "llama3": Family(
        Pattern.LLAMA3, 128000, {"<|begin_of_text|>": 128000, "<|end_of_text|>": 128001, "<|eot_id|>": 128009}
    ),
    "qwen": Family(Pattern.QWEN, 151643, {"<|endoftext|>": 151643, "<|im_start|>": 151644, "<|im_end|>": 151645}),
    "o200k": Family(Pattern.O200K, 199998, {"<|endoftext|>": 199999, "<|endofprompt|>": 200018}),
}

_TOKEN = regex.compile(r"\\[pP]\{[^}]*\}|\\[pP].|\\x\{\w+\}|\\.|\[:|\[\^?|\(\?[a-z-]+[:)]|.", regex.DOTALL)
_WORKER_SPELLING = {"space": r"\s", "word": r"\w"}
_SAME_IN_ALL_ENGINES = "rntfvxuA"


def _ranges(chosen: NDArray[np.bool_]) -> str:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return "".join(rf"\U{first:08x}-\U{end - 1:08x}" for first, end in zip(edges[::2], edges[1::2], strict=True))


@functools.cache
def _fixed_class(name: str) -> str | None:
    """Gives `regex`'s own class, corrected where it differs: a full list of ranges would be several times slower."""
    wanted = members(name, "tiktoken")
    if not wanted.any():
        return None
    own = _WORKER_SPELLING.get(name, rf"\p{{{name}}}")
    every_character = np.arange(CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    found = np.zeros(CODE_POINTS, np.bool_)
    for match in regex.finditer(f"{own}+", every_character):
        found[match.start() : match.end()] = True
    surplus = _ranges(found & ~wanted)
    return f"[{f'[{own}--[{surplus}]]' if surplus else own}{_ranges(wanted & ~found)}]"


def _translate_token(token: str, in_set: bool) -> str | None:
    """Spells a part of a pattern for `regex`. Gives None for a construct on which the engines differ."""
    if token.startswith("\\") and token[1:2].isalpha():
        letter = token[1]
        if letter.lower() in "psdw":
            name = token[2:].strip("{}") if letter in "pP" else SHORTHANDS[letter.lower()]
            fixed = _fixed_class(name.lstrip("^"))
            is_negated = letter.isupper() != name.startswith("^")
            return f"[^{fixed}]" if fixed and is_negated else fixed
        if token.startswith("\\x{"):
            return rf"\U{token[3:-1]:0>8}"
        if letter == "z":
            return r"\Z"
        return token if letter in _SAME_IN_ALL_ENGINES else None
    if token in (r"\<", r"\>") or (token == "[:" and in_set):
        return None
    if in_set:
        return f"\\{token}" if token in "|~" else token
    if token.startswith("(?") and set(token[2:-1]) - {"i", "-"}:
        return None
    return r"\Z" if token == "$" else token


def _compile(pattern: str) -> regex.Pattern:
    parts, depth, tokens = [], 0, ["", *_TOKEN.findall(pattern), ""]
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        part = _translate_token(token, depth > 0)
        is_range_from_set = depth > 0 and (before, token) == ("]", "-") and after not in ("]", "-")
        if part is None or is_range_from_set:
            raise ConfigError(f"the pattern uses {token}, which cannot be reproduced exactly: {quoted(pattern)}")
        if token.startswith("["):
            depth += 1
        elif token == "]" and depth > 0:
            depth -= 1
        parts.append(part)
    try:
        return regex.compile("(?-f)" + "".join(parts), regex.V1)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"the pattern {quoted(pattern)} is not a valid regex: {error}") from None


class RegexSplitter:
    """A tiktoken pattern that no automaton can run. The core calls it for the text between added tokens."""

    def __init__(self, pattern: str, not_compiled: str) -> None:
        self._pattern, self.not_compiled = _compile(pattern), not_compiled

    def __call__(self, text: bytes) -> list[bytes]:
        """Gives only the matches, as tiktoken does."""
        return [match[0].encode() for match in self._pattern.finditer(text.decode()) if match[0]]


PreTokenizer = Pattern | list[Phase] | RegexSplitter


def tiktoken_pre_tokenizer(pattern: str) -> PreTokenizer:
    if family := FAMILIES.get(pattern.removesuffix("_base")):
        return family.pattern
    if pattern in (hand_written := _COMPILED | {TIKTOKEN_CL100K: Pattern.CL100K}):
        return hand_written[pattern]
    if pattern.replace("-", "").replace(".", "").replace("_", "").isalnum():
        raise ConfigError(
            f"The pattern {quoted(pattern)} is not one of {listed(FAMILIES)}.{did_you_mean(pattern, FAMILIES)}"
        )
    try:
        return [compile_phase([Stage(parse(pattern, "tiktoken"), Behaviour.REMOVED, invert=True)])]
    except NotCompiled as part:
        return RegexSplitter(pattern, str(part))


def read_pre_tokenizer(parts: list[Part]) -> tuple[Pattern | list[Phase], bool]:
    """Gives a tokenizer.json's pre-tokenizer, and whether the whole text gets a space before it."""
    at = [part["type"] for part in parts].index("ByteLevel")
    earlier, later = parts[:at], parts[at + 1 :]
    use_regex, add_prefix_space = parts[at].get("use_regex", True), bool(parts[at]["add_prefix_space"])
    if not later and (pattern := _hand_written(earlier, use_regex, add_prefix_space)) is not None:
        return pattern, add_prefix_space
    stages = [_stage(part) for part in earlier]
    own = [Stage(parse(REGEXES[Pattern.GPT2], "tokenizers"))] if use_regex else []
    if earlier and add_prefix_space:
        phases = [compile_phase(stages), compile_phase(own, prefix_space=True)]
    else:
        phases = [compile_phase(stages + own)]
    if later:
        phases.append(compile_phase([_stage(part) for part in later], spelling=SPELLING))
    return phases, add_prefix_space and not earlier


def _hand_written(earlier: list[Part], use_regex: bool, add_prefix_space: bool) -> Pattern | None:
    if use_regex and not earlier:
        return Pattern.GPT2
    if len(earlier) != 1 or add_prefix_space:
        return None
    only = earlier[0]
    if use_regex:
        return Pattern.GPT2_LONE_DIGITS if only["type"] == "Digits" and only["individual_digits"] else None
    # These patterns match every character, so keeping only the matches is the same as isolating them.
    keeps_matches = (only.get("behavior"), only.get("invert")) in (("Isolated", False), ("Removed", True))
    return _COMPILED.get(only["pattern"].get("Regex")) if keeps_matches else None


def _stage(part: Part) -> Stage:
    match part:
        case {"type": "Digits", "individual_digits": bool(alone)}:
            return Stage(OneOf(named_set("numeric")), Behaviour.ISOLATED if alone else Behaviour.CONTIGUOUS)
        case {"type": "Punctuation"}:
            return Stage(OneOf(named_set("punctuation")), Behaviour(part.get("behavior", "Isolated")))
        case {"type": "Split", "pattern": {"Regex": str(source)}, "invert": bool(invert)}:
            return Stage(parse(source, "tokenizers"), Behaviour(part["behavior"]), invert)
        case {"type": "Split", "pattern": {"String": str(text)}, "invert": bool(invert)}:
            return Stage(literal(text), Behaviour(part["behavior"]), invert)
    raise NotCompiled(f"the pre-tokenizer {part['type']}")
