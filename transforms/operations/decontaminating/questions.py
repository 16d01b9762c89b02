"""Sorts the strings of an evaluation record into questions, their choices, and other passages."""

import enum
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Kind(enum.IntEnum):
    """TextKind in text_kinds.h. A record's strings get the first two and CHOICE, and their length decides the rest."""

    PASSAGE = 0
    QUESTION = 1
    STEM = 2
    CHOICE = 3
    UNUSED = 4
    TOO_SHORT = 5


class Text(NamedTuple):
    text: str
    column: str
    kind: Kind


class Remarks(dict[str, Any]):
    """Fields that need hold no question, such as the licence beside a file's list of records."""


#: The fields of a record by their names, the cells of a row that has no names, or a line of a text file.
Record = dict[str, Any] | list[tuple[str, str]] | str

_QUESTION_NAMES = "question|query|prompt|problem|stem|input|instruction|goal|sentence|premise|hypothesis|claim"
_QUESTION = re.compile(rf"(.*/)?(q|ctx|text|content|(\w*[_ ])?({_QUESTION_NAMES})s?[_ ]?(text|stem|\d)?)")
_CHOICES = re.compile(
    r"[a-j]|\d+|(op|sol|ans|answer)[_ ]?([a-j]|\d+)|answers|mc\d_targets|target_scores"
    r"|.*(choice|option|alternative|candidate|distractor|(?<![a-z])ending|correct.answer).*"
)
# Any other list of strings is taken for the choices of a question that has none by name.
_NO_CHOICES = ("answer", "aliases", "tags", "keywords")
_LABEL = r"(?:\(?[A-Ja-j][.):]|\(?\d[.)](?=\s)|[-*•](?=\s))"
_LEADING_LABEL = re.compile(rf"^\s*{_LABEL}(?=.*\w)")
# Such as "1. ", "(b) ", "Q7 " or "**Question 2:** ", which a quotation need not have.
_ITEM_NUMBER = re.compile(
    r"^\W{0,9}(?:(?:(?:q|question|problem|exercise) ?#?\d*|\d{1,6}|[a-j])[.):\]]|q\d+)[*_]*\s+(?=\S)", re.IGNORECASE
)
_UP_TO_A_QUESTION_MARK = re.compile(r"(?:\S+\s+){7}[^?؟]*[?؟]")  # of eight words or more
_LABELLED_LINE = re.compile(rf"\n[ \t]*(?={_LABEL})")
# Of choices in one string: as lines, or as Python and NumPy print a list.
_BETWEEN_CHOICES = re.compile(r"""\n|['"](?:,\s*|\s+)['"]""")


@functools.lru_cache(maxsize=4096)
def names_a_question(name: str) -> bool:
    return bool(_QUESTION.fullmatch(name.lower())) and not _CHOICES.fullmatch(name.lower().rpartition("/")[0])


@functools.lru_cache(maxsize=4096)
def names_choices(name: str) -> bool:
    return bool(_CHOICES.fullmatch(name.lower())) and not names_a_question(name)


def has_several_words(text: str) -> bool:
    """Tells prose from an id, a label or a URL."""
    return " " in text.strip() or not text.isascii()


def texts_of(record: Record) -> list[Text]:
    """Gives every string of the record, with each question's choices right after it.

    A question is a field that is named like one, or that asks. In a record without any, each string of prose is one.
    """
    if isinstance(record, str):
        return _texts_of_line(record)
    if isinstance(record, list):
        start = min(range(len(record)), key=lambda at: (not _asks(record[at][1]), not has_several_words(record[at][1])))
        cells = [Text(cell, column, Kind.PASSAGE) for column, cell in record]
        return [*cells[:start], *_with_choices(cells[start], cells[start + 1 :])]
    for is_question in (_is_named_or_asks, _is_prose):
        texts = list(_texts_in(record, None, is_question))
        if isinstance(record, Remarks) or any(text.kind == Kind.QUESTION for text in texts):
            return texts
    prose = [text._replace(kind=Kind.QUESTION) if has_several_words(text.text) else text for text in texts]
    return prose if prose != texts else [*(text._replace(kind=Kind.QUESTION) for text in texts[:1]), *texts[1:]]


def _texts_of_line(line: str) -> list[Text]:
    """Gives a line's texts. The question may be one of the cells between tabs, or have its answer after it."""
    cells = [cell.strip() for cell in line.split("\t") if cell.strip()]
    if len(cells) == 1 and (asked := _UP_TO_A_QUESTION_MARK.match(_ITEM_NUMBER.sub("", cells[0]))):
        cells = [asked[0]] if asked[0] != _ITEM_NUMBER.sub("", cells[0]) else cells
    if not cells or cells == [line.strip()]:
        return texts_of({"text": line})
    return [*texts_of([("text", cell) for cell in cells]), Text(line, "text", Kind.PASSAGE)]


def _is_named_or_asks(name: str, text: str) -> bool:
    return names_a_question(name) or _asks(text)


def _asks(text: str) -> bool:
    return text.endswith(("?", "？", "؟"))


def _is_prose(name: str, text: str) -> bool:
    return has_several_words(text)


def _texts_in(
    fields: dict[str, Any], outer_column: str | None, is_question: Callable[[str, str], bool]
) -> Iterator[Text]:
    questions: list[Text] = []
    choices: list[Text] = []
    lists: list[Text] = []
    rest: list[Text] = []
    for name, value in fields.items():
        column = outer_column or name
        if isinstance(value, str):
            if names_choices(name):
                parts = _BETWEEN_CHOICES.split(value)
                choices += [Text(part, column, Kind.PASSAGE) for part in parts]
                rest += [Text(value, column, Kind.PASSAGE)] if len(parts) > 1 else []
            elif value.strip():
                (questions if is_question(name, value) else rest).append(Text(value, column, Kind.PASSAGE))
        elif not isinstance(value, list | dict):
            continue
        elif names_choices(name) and not _holds_questions(value):
            choices += [Text(choice, column, Kind.PASSAGE) for choice in _choices_in(value)]
        elif isinstance(value, dict):
            rest += _texts_in(value, column, is_question)
        elif all(isinstance(element, str) for element in value) and not names_a_question(name):
            (rest if name in _NO_CHOICES else lists).extend(Text(element, column, Kind.PASSAGE) for element in value)
        else:
            for part in _parts(name, value, fields):
                rest += _texts_in(part, column, is_question)
    if not questions:
        rest += choices
        rest += [text._replace(kind=Kind.QUESTION) if is_question("", text.text) else text for text in lists]
    elif choices:
        rest += lists
    for question in questions:
        yield from _with_choices(question, choices or lists)
    yield from rest


def _parts(name: str, elements: list[Any], fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives each element as a record. A list of questions may stand beside one that has the choices of each."""
    beside = {
        other: value
        for other, value in fields.items()
        if names_a_question(name) and names_choices(other) and isinstance(value, list) and len(value) == len(elements)
    }
    for place, element in enumerate(elements):
        own_choices = {other: value[place] for other, value in beside.items()}
        yield element if isinstance(element, dict) else {name: element} | own_choices


def _holds_questions(value: list[Any] | dict[str, Any]) -> bool:
    """Tells whether a field such as "multiple_choice" or "1" holds whole items, and not the choices of one."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and any(names_a_question(name) and name not in ("text", "content") for name in first)


def _with_choices(question: Text, choices: list[Text]) -> Iterator[Text]:
    stem, *lines = _LABELLED_LINE.split(question.text)
    if len(lines) > 1 and stem.strip() and not choices:
        yield question  # for the n-grams that span its lines
        question, choices = question._replace(text=stem), [question._replace(text=line) for line in lines]
    yield Text(_ITEM_NUMBER.sub("", question.text), question.column, Kind.QUESTION)
    for choice in choices:
        yield Text(_LEADING_LABEL.sub("", choice.text), choice.column, Kind.CHOICE)


def _choices_in(value: Any) -> Iterable[str]:
    """Gives the strings at any depth, but for labels. An object of scores has the choices as its keys."""
    if isinstance(value, dict):
        if len(value) > 1 and all(isinstance(score, int | float) for score in value.values()):
            return list(value)
        found = ((name, choice) for name, field in value.items() for choice in _choices_in(field))
        return [choice for name, choice in found if name not in ("label", "labels") or len(choice) > 2]
    if isinstance(value, list):
        return [choice for element in value for choice in _choices_in(element)]
    return [value] if isinstance(value, str) else []
