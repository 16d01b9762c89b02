"""The rules of Gopher, C4 and FineWeb. The benchmarks compare their verdicts with datatrove's on real pages."""

import random
import re
from pathlib import Path

import pytest

from tests.cleaning.conftest import applied, reasons, values
from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, write
from tests.support.crawls import CHINESE, GERMAN, WORDS, article, lines
from transforms import ConfigError, FilterQuality
from transforms.operations.quality.rules import RULES, thresholds_of

GOOD = article()
RARE = [word for word in WORDS if len(word) > 4]


def broken_rule(text, rules="fineweb", **options):
    return next(
        (reason.partition(":")[0] for reason in reasons(applied(FilterQuality(rules, **options), [text]))), None
    )


def only(rule, rules="fineweb", **thresholds):
    """Turns off every other rule that drops documents."""
    return {name: None for name in thresholds_of(rules) if RULES[name].reason and name != rule} | thresholds


def repeating(length):
    """Gives a text in which a run of that many words comes often, between words that all differ."""
    return " ".join(f"{' '.join(RARE[:length])} {RARE[-1]}{'abcdefgh'[n]}" for n in range(8))


BREAKING = {
    "min_words": " ".join(GOOD.split()[:49]),
    "max_words": "the river " * 50_001,
    "min_word_length": "to be " * 30,
    "max_word_length": "incomprehensibilities " * 60,
    "max_hashes": GOOD + " #a" * 30,
    "max_ellipses": GOOD + " so… and..." * 15,
    "max_bullet_lines": "\n".join(f" {'-•'[n % 2]} {line}" for n, line in enumerate(lines())),
    "max_ellipsis_lines": "\n".join(line + ".. " * (n < 4) for n, line in enumerate(lines())),
    "min_alphabetic_words": GOOD + " 1234" * 31,
    "min_stop_words": " ".join(RARE * 2) + " the the The With",
    "max_repeated_paragraphs": "\n\n".join(lines() + ["Again"] * 7),
    "max_repeated_paragraph_text": "\n\n".join([*lines(), article(1, 5), article(1, 5)]),
    "max_repeated_lines": "\n".join(lines() + ["Again"] * 7),
    "max_repeated_line_text": "\n".join(lines() + lines()[:4]),
    **{f"max_top_{n}_gram": repeating(n) for n in (2, 3, 4)},
    **{f"max_repeated_{n}_grams": repeating(n) for n in range(5, 11)},
    "no_lorem_ipsum": f"{GOOD}\nAnd then LOREM ipsum follows.",
    "no_curly_bracket": f"{GOOD}\nAnd then a {{ follows.",
    "min_sentences": "One, by Mr. Smith of the U.S. Navy. Two cost 3.5 dollars!\nThree is here?\nAnd (four.)",
    "min_punctuated_lines": "\n".join(line.rstrip(".") for line in lines()) + ".",
    "max_short_lines": "\n".join(lines(count=4) + [f"Line {n} is short." for n in range(9)]),
    "max_duplicate_text": "\n".join([*lines(), "Read more here.", "Read more here."]),
    "max_line_breaks": "\n".join(f"Number {n} goes" for n in range(20)),
}


@pytest.mark.parametrize("rule", BREAKING)
def test_each_rule_drops_what_breaks_it_under_its_own_name(rule):
    assert broken_rule(BREAKING[rule], thresholds=only(rule)) == rule
    assert broken_rule(BREAKING[rule], thresholds=only(None)) is None
    assert broken_rule(BREAKING[rule]) is not None


def test_every_rule_that_drops_is_tried_above():
    assert {name for name, rule in RULES.items() if rule.reason} == {*BREAKING, "min_letters"}


@pytest.mark.parametrize("rules", ["gopher", "c4", "fineweb"])
def test_good_text_stays_as_it_is_and_no_text_goes(rules):
    batch = applied(FilterQuality(rules), [GOOD, "", " \n", None])
    assert (values(batch), reasons(batch)) == ([GOOD], {"no text": 3})
    assert broken_rule("\r\n\r\n".join(lines()), rules) is None


def test_a_threshold_is_the_last_value_that_passes():
    fifty = " ".join(GOOD.split()[:50])
    assert broken_rule(fifty, "gopher") is None
    batch = applied(FilterQuality("gopher", {"min_words": 51}), [fifty])
    assert reasons(batch) == {"min_words: fewer than 51 words": 1}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('"Well," she said (twice).', 10),
        ("don't it's we’ll", 6),
        ("well-known 1990-95 and/or", 9),
        ("$5 10% 3.14 1,000", 6),
        ("https://a.org/x-y/z ann@a.org a.org", 3),
        ("wait...what end.Next", 6),
        ("Dr. U.S. e.g. NASA.", 5),
        ("a😀b\u00a0c", 4),
    ],
)
def test_each_mark_of_punctuation_is_a_word(text, words):
    limits = [only("max_hashes", "gopher", max_hashes=1 / (words + 1) + change) for change in (1e-9, -1e-9)]
    assert [broken_rule(f"# {text}", "gopher", thresholds=limit) for limit in limits] == [None, "max_hashes"]


def test_c4_removes_lines_and_citations():
    gone = [
        "Two words.",
        "No mark at the end",
        "It trails off...",
        "Please enable JavaScript here.",
        f"A {'x' * 1001} b.",
    ]
    gone += ["Read our Privacy Policy first.", "This site uses cookies, sadly.", "See the terms of use."]
    text = "\n".join([*gone, "  It is so[1][citation needed], see [a].[edit] ", "", *lines()])
    batch = applied(FilterQuality("c4"), [text])
    assert (values(batch), batch.notes["lines_removed_by_quality_rules"]) == (
        [f"It is so, see [a].\n{GOOD}"],
        len(gone),
    )
    as_fineweb = values(applied(FilterQuality("fineweb", only(None)), [text]))
    assert as_fineweb == [f"No mark at the end\nIt trails off...\nIt is so, see [a].\n{GOOD}"]


def test_repetition_is_judged_as_by_datatrove(monkeypatch):
    from datatrove.data import Document
    from datatrove.pipeline.filters import gopher_repetition_filter as reference

    monkeypatch.setattr(reference, "split_into_words", lambda text, language: text.split())
    rng, texts = random.Random(0), []
    for _ in range(400):
        phrases = [" ".join(rng.choices(RARE, k=rng.randint(1, 14))) for _ in range(rng.randint(5, 150))]
        ends = rng.choice([[" "], [" ", " ", "\n"], [" ", "\n", "\n\n"], ["\n\n\n"]])
        texts.append("".join(rng.choice(phrases) + rng.choice(ends) for _ in range(rng.randint(1, 40))))
    theirs = [reference.GopherRepetitionFilter().filter(Document(text, "")) is True for text in texts]
    others = {name: None for name in thresholds_of("gopher") if not re.search("repeated|_top", name)}
    assert values(applied(FilterQuality("gopher", others), texts)) == [
        t for t, ok in zip(texts, theirs, strict=True) if ok
    ]
    assert 100 < sum(theirs) < 300


def test_repeats_are_found_in_a_text_of_very_many_words():
    start = " ".join(f"w{n}" for n in range(270_000))
    thresholds = only("max_repeated_10_grams", "gopher")
    assert broken_rule(f"{start} {start}", "gopher", thresholds=thresholds) == "max_repeated_10_grams"


@pytest.mark.parametrize("unit", ["a", "(", ".", "a.", "'s", "[", "-", "1,", "東"])
def test_one_long_word_is_dropped(unit):
    assert [broken_rule(unit * 300_000, rules) is not None for rules in ("gopher", "c4")] == [True, True]


def shuffled(text, seed, separator=""):
    rng, parts = random.Random(seed), text.split() if separator else list(text)
    return "\n".join(separator.join(rng.choices(parts, k=40)) + text.strip()[-1] for _ in range(8))


@pytest.mark.parametrize(
    ("language", "rules", "text", "separator"),
    [("zh", "gopher", CHINESE, ""), ("zh", "c4", CHINESE, ""), ("de", "fineweb", GERMAN, " ")],
    ids=["chinese", "chinese by c4", "german"],
)
def test_english_rules_do_not_quietly_empty_another_language(tokenize, language, rules, text, separator):
    foreign = [shuffled(text, seed, separator) for seed in range(20)]
    source = write(Path("a.jsonl"), jsonl([*foreign, GOOD, text[:12]]))
    message = tokenize(source, "--quality", rules, status=1)
    assert "They drop 20 of the 21 longer documents" in message and "--language" in message
    tokenize(source, "--quality", rules, "--language", language, out="own")
    tokenize(source, "--quality", rules, "--language", "en", out="english")
    assert (texts_in("own"), texts_in("english")) == (foreign, [GOOD])


def test_nor_one_that_has_much_markup_in_english(tokenize):
    pages = [f".TH {n} the and\n{shuffled(CHINESE, n)}\n" + ".B --with-option=12 \\- \n" * 40 for n in range(9)]
    assert "They drop 9 of the 10" in tokenize(
        write(Path("a.jsonl"), jsonl([*pages, GOOD])), "--quality=gopher", status=1
    )


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        ({"min_word": 3}, 'Did you mean "min_words"'),
        ({"min_sentences": 3}, 'no key "min_sentences"'),
        ({"max_bullet_lines": 90}, "from 0 to 1"),
        ({"min_words": True}, "a number from 0 up"),
        ({"min_words": float("nan")}, "a number from 0 up"),
    ],
)
def test_a_wrong_threshold_is_refused(thresholds, message):
    with pytest.raises(ConfigError, match=message):
        FilterQuality("gopher", thresholds)


def test_thresholds_as_flags(tokenize):
    text = "The {first} of them is here."
    flags = ["--threshold=min_sentences=1", "--threshold=no_curly_bracket=off", "--threshold=remove_citations=0"]
    tokenize(write(Path("a.jsonl"), jsonl([text + "[1]."])), "--quality", "c4", *flags)
    assert texts_in("out") == [text + "[1]."]
