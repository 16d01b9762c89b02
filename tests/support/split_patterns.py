"""The pre-tokenizers of well-known models, and generated ones."""

from tests.support.vocabularies import byte_level, split
from transforms.tokenization.pre_tokenizers import REGEXES, Pattern

BEHAVIOURS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]

_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"


def _cased(upper, lower, ending=""):
    return rf"[^\r\n\p{{L}}\p{{N}}]?{upper}*{lower}+{ending}|[^\r\n\p{{L}}\p{{N}}]?{upper}+{lower}*{ending}"


_KIMI_WORDS = _cased(rf"[{_UPPER}&&[^\p{{Han}}]]", rf"[{_LOWER}&&[^\p{{Han}}]]", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?")
KIMI = rf"[\p{{Han}}]+|{_KIMI_WORDS}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
TEKKEN = _cased(f"[{_UPPER}]", f"[{_LOWER}]") + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES

FAMILIES = {
    "deepseek": [
        split(r"\p{N}{1,3}"),
        split("[一-龥\u3040-ゟ゠-ヿ]+"),
        split(
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
            r"| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES
        ),
        byte_level(False),
    ],
    "falcon": [
        {"type": "Punctuation", "behavior": "Contiguous"},
        byte_level(),
        {"type": "Digits", "individual_digits": False},
        split("[0-9][0-9][0-9]"),
    ],
    "bloom": [split(" ?[^(\\s|[.,!?…。，、।۔،])]+"), byte_level(False)],
    "kimi": [split(KIMI), byte_level(False)],
    "glm": [split(REGEXES[Pattern.LLAMA3]), byte_level(False)],
    "tekken": [split(TEKKEN), byte_level(False)],
    "changed qwen": [split(REGEXES[Pattern.QWEN].replace(r"\p{N}|", r"\p{N}{1,2}|")), byte_level(False)],
}

_ESCAPES = r"\s \S \d \w \W \n \. . \p{L} \p{N} \p{Lu} \P{L} \p{M} \p{P} \p{S} \p{Han} \x{301}"
_SETS = r"[a-m] [^a\s] [\r\n] [0-9] [一-龥] [^\s\p{L}\p{N}] [\p{L}&&[^a-z]] (?i:'t|d) [!-/]"
_ATOMS = [*"as'/! 7中é", *_ESCAPES.split(), *_SETS.split()]
_REPEATS = ["", "", "", "+", "+", "*", "?", "{2}", "{1,3}", "{2,}", "+?", "*?", "??", "++", "?+"]


def random_pattern(rng, depth=2):
    def part():
        if depth and rng.random() < 0.15:
            return f"(?:{random_pattern(rng, depth - 1)}){rng.choice(['', '?', '+', '{1,2}'])}"
        return rng.choice(_ATOMS) + rng.choice(_REPEATS)

    def option():
        parts = [rng.choice(_ATOMS) + rng.choice(["", "+"]), *(part() for _ in range(rng.randrange(3)))]
        rng.shuffle(parts)
        endings = ["$", f"(?!{rng.choice(_ATOMS)})", f"(?={rng.choice(_ATOMS)}{part()})"]
        return "".join(parts) + (rng.choice(endings) if rng.random() < 0.25 else "")

    return "|".join(option() for _ in range(rng.randint(1, 2 + depth)))


def random_steps(rng):
    def step():
        behaviour = rng.choice(["Isolated", *BEHAVIOURS])
        return rng.choice(
            [
                *[split(random_pattern(rng), behaviour, rng.random() < 0.25)] * 4,
                split(rng.choice([" ", "'s", ".", "中"]), behaviour, rng.random() < 0.25, kind="String"),
                {"type": "Digits", "individual_digits": rng.random() < 0.5},
                {"type": "Punctuation", "behavior": behaviour},
            ]
        )

    before, after = ([step() for _ in range(rng.choice(counts))] for counts in ([1, 1, 2, 3], [0, 0, 0, 1]))
    return [*before, byte_level(rng.random() < 0.3, rng.random() < 0.2), *after]
