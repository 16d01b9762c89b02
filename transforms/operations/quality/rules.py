"""The rules, with their published thresholds. Their order is that of `Rule` in judge.h, in which they are tried."""

import enum
import math
from collections.abc import Mapping
from typing import NamedTuple

Threshold = float | bool | None


class Needs(enum.IntEnum):
    """What a text must be for a rule to mean something."""

    NOTHING = 0
    SPACES = 1  # between its words, which Chinese, Japanese and Thai lack
    ENGLISH = 2
    NO_SPACES = 3


class Rule(NamedTuple):
    family: str
    threshold: Threshold
    needs: Needs
    #: Why a document is dropped, with a place for the threshold. None for a rule that drops no documents.
    reason: str | None = None


_SPACES, _ENGLISH, _ANY = Needs.SPACES, Needs.ENGLISH, Needs.NOTHING
_TOP_RUNS = {2: 0.2, 3: 0.18, 4: 0.16}
_REPEATED_RUNS = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}

RULES = {
    "min_letters": Rule("gopher", 100, Needs.NO_SPACES, "fewer than {} letters"),
    "min_words": Rule("gopher", 50, _SPACES, "fewer than {} words"),
    "max_words": Rule("gopher", 100_000, _ANY, "more than {} words"),
    "min_word_length": Rule("gopher", 3, _ENGLISH, "the mean word has fewer than {} characters"),
    "max_word_length": Rule("gopher", 10, _ENGLISH, "the mean word has more than {} characters"),
    "max_hashes": Rule("gopher", 0.1, _SPACES, "more than {} hash signs for each word"),
    "max_ellipses": Rule("gopher", 0.1, _SPACES, "more than {} ellipses for each word"),
    "max_bullet_lines": Rule("gopher", 0.9, _ANY, "over {} of the lines start with a bullet"),
    "max_ellipsis_lines": Rule("gopher", 0.3, _ANY, "over {} of the lines end with an ellipsis"),
    "min_alphabetic_words": Rule("gopher", 0.8, _SPACES, "under {} of the words have a letter"),
    "min_stop_words": Rule("gopher", 2, _ENGLISH, "fewer than {} of the commonest English words"),
    "max_repeated_paragraphs": Rule("gopher", 0.3, _ANY, "over {} of the paragraphs are repeats"),
    "max_repeated_paragraph_text": Rule("gopher", 0.2, _ANY, "over {} of the text is in repeated paragraphs"),
    "max_repeated_lines": Rule("gopher", 0.3, _ANY, "over {} of the lines are repeats"),
    "max_repeated_line_text": Rule("gopher", 0.2, _ANY, "over {} of the text is in repeated lines"),
    **{
        f"max_top_{n}_gram": Rule("gopher", share, _SPACES, f"over {{}} of the text is one run of {n} words")
        for n, share in _TOP_RUNS.items()
    },
    **{
        f"max_repeated_{n}_grams": Rule("gopher", share, _SPACES, f"over {{}} of the text is repeats of {n} words")
        for n, share in _REPEATED_RUNS.items()
    },
    "line_max_word_length": Rule("c4", 1000, _SPACES),
    "remove_citations": Rule("c4", True, _ANY),
    "line_needs_punctuation": Rule("c4", True, _SPACES),
    "line_min_words": Rule("c4", 3, _SPACES),
    "no_lorem_ipsum": Rule("c4", True, _ANY, "it has lorem ipsum"),
    "remove_javascript_lines": Rule("c4", True, _ANY),
    "no_curly_bracket": Rule("c4", True, _ANY, "it has a curly bracket"),
    "remove_policy_lines": Rule("c4", True, _ANY),
    "min_sentences": Rule("c4", 5, _SPACES, "fewer than {} sentences"),
    "min_punctuated_lines": Rule("fineweb", 0.12, _SPACES, "under {} of the lines end as a sentence does"),
    "short_line_length": Rule("fineweb", 30, _SPACES),
    "max_short_lines": Rule("fineweb", 0.67, _SPACES, "over {} of the lines are short"),
    "max_duplicate_text": Rule("fineweb", 0.01, _ANY, "over {} of the cleaned text is in repeated lines"),
    "max_line_breaks": Rule("fineweb", 0.3, _SPACES, "more than {} line breaks for each word"),
}

#: The families of rules in each set.
RULE_SETS = {"gopher": ("gopher",), "c4": ("c4",), "fineweb": ("gopher", "c4", "fineweb")}


def thresholds_of(rule_set: str) -> dict[str, Threshold]:
    published = {name: rule.threshold for name, rule in RULES.items() if rule.family in RULE_SETS[rule_set]}
    published["min_letters"] = RULES["min_letters"].threshold  # it stands in for the counts of words and sentences
    return published | ({"line_needs_punctuation": False} if rule_set == "fineweb" else {})


def limits_of(thresholds: Mapping[str, Threshold], *meaningful: Needs) -> list[float]:
    """Gives a number for every rule. That of a rule which is off is NaN, which no comparison holds for."""
    limits = []
    for name, rule in RULES.items():
        threshold = thresholds.get(name) if rule.needs in meaningful else None
        is_off = threshold is False or (rule.threshold is True and not threshold)
        limits.append(math.nan if threshold is None or is_off else float(threshold))
    return limits
