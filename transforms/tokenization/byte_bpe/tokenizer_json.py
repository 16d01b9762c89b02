"""Reads byte-level BPE from a tokenizer.json."""

from ..json_file.parts import JsonDocument, Part, require_plain_bpe
from ..spec import NotCompiled
from ..splitting.automaton import Behaviour
from ..splitting.phases import Phase, Stage, compile_phase
from ..splitting.syntax import OneOf, literal, named_set, parse
from ..vocabulary import TEXT_BYTES, tokens_by_id
from .patterns import COMPILED, REGEXES, Pattern
from .spec import SPELLING, ByteBpeSpec, spell


def read_byte_bpe(document: JsonDocument) -> ByteBpeSpec:
    model, ids = document.model, document.model["vocab"]
    require_plain_bpe(model)
    for normalizer in document.normalizers:
        if normalizer["type"] != "NFC":
            raise NotCompiled(f"the normalizer {normalizer['type']}")
    pre_tokenizer, add_prefix_space = read_pre_tokenizer(document.pre_tokenizers)
    return ByteBpeSpec(
        document.label,
        tokens_by_id(ids, document.path),
        document.merge_rules(),
        document.added_to(ids),
        pre_tokenizer,
        add_prefix_space=add_prefix_space,
        whole_words_first=bool(model.get("ignore_merges")),
        nfc=bool(document.normalizers),
        unknown=_unknown(model),
    )


def _unknown(model: Part) -> int | None:
    """These options matter only if some byte has no token."""
    if all(spell(bytes([byte])) in model["vocab"] for byte in TEXT_BYTES):
        return None
    if model.get("byte_fallback"):
        raise NotCompiled("the BPE option byte_fallback")
    if model.get("unk_token") is None:
        return None
    if model.get("fuse_unk"):
        raise NotCompiled("the BPE option fuse_unk")
    return model["vocab"][model["unk_token"]]


def read_pre_tokenizer(parts: list[Part]) -> tuple[Pattern | list[Phase], bool]:
    """Also whether the whole text gets a space before it."""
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
    return COMPILED.get(only["pattern"].get("Regex")) if keeps_matches else None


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
