r"""Turns a pattern into two automata, which together find its matches without ever going back.

A pattern is a graph of nodes. Some take a character, and some choose among ways, preferring the first. A regex engine
tries a way, and goes back if it fails. Here the text is first read from its end. That *backward* automaton notes, for
each character, which nodes could take it and still reach the end of the pattern. The *forward* automaton then reads
those notes, and at each choice goes the first way that is known to succeed.

Take \s+(?!\S)|\s+ on two spaces and a letter. Call the first option's node A and the second's B.

    character    space   space   x
    backward     A, B    B       none       A cannot take the second space: a non-space follows it
    forward      A       B       no match   A comes first, and its match ends after one space

So the words are " ", " " and "x", and the time is linear in the text whatever the pattern is.
"""

import enum
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .pattern_syntax import END, EVERY_CHARACTER, Choice, Expression, InTurn, LookAhead, OneOf, Repeat
from .unicode_tables import CODE_POINTS
from .vocabulary import NotCompiled

#: The first two classes: a character's later bytes, and a character that an earlier stage has removed.
_RESERVED_CLASSES = 2

_MAX_NODES = 600
_MAX_CLASSES = 128  # a symbol is a byte
_MAX_PLACES = 128  # a forward state is a byte
_MAX_ENTRIES = 1 << 16  # a backward state is 16 bits: the start of its row
_DONE, _FAILS = -1, -2  # where a node leads, if not to one that takes a character
_BETWEEN_MATCHES = -3
_EVERY_SYMBOL = 0, 255
_COMMON = 1 << ord("e") | 1 << ord(" ")

#: A SplitPhase of core/splitter.h.
Phase = dict[str, Any]
T = TypeVar("T", bound=Hashable)


def _too_large() -> NotCompiled:
    return NotCompiled("a pattern whose automaton would be too large")


class Behaviour(enum.Enum):
    """What `Split` does with the delimiters, which are the matches unless it inverts."""

    ISOLATED = "Isolated"
    REMOVED = "Removed"
    MERGED_WITH_PREVIOUS = "MergedWithPrevious"
    MERGED_WITH_NEXT = "MergedWithNext"
    CONTIGUOUS = "Contiguous"

    def cuts(self, after_delimiter: bool, before_delimiter: bool) -> bool:
        if self is Behaviour.MERGED_WITH_PREVIOUS:
            return after_delimiter or not before_delimiter
        if self is Behaviour.MERGED_WITH_NEXT:
            return before_delimiter or not after_delimiter
        return self is not Behaviour.CONTIGUOUS or after_delimiter != before_delimiter


class _Take(NamedTuple):
    characters: int
    then: int


class _Look(NamedTuple):
    body: int
    negated: bool
    then: int


class _Graph:
    """The nodes of a pattern. A set of nodes has a bit for each."""

    def __init__(self, pattern: Expression) -> None:
        if _may_be_empty(pattern):
            raise NotCompiled("a pattern that can match nothing")
        self._nodes: list[_Take | _Look | list[int]] = []
        self.start = self._add(pattern, _DONE)
        self.takers = {n: node for n, node in enumerate(self._nodes) if isinstance(node, _Take)}
        self._known: dict[int, dict[int, int]] = {}

    def _new(self, node: _Take | _Look | list[int]) -> int:
        if len(self._nodes) >= _MAX_NODES:
            raise _too_large()
        self._nodes.append(node)
        return len(self._nodes) - 1

    def _add(self, expression: Expression, then: int) -> int:
        if isinstance(expression, OneOf):
            return self._new(_Take(expression.characters, then))
        if isinstance(expression, LookAhead):
            return self._new(_Look(self._add(expression.body, _DONE), expression.negated, then))
        if isinstance(expression, Choice):
            return self._new([self._add(option, then) for option in expression.options])
        if isinstance(expression, Repeat):
            return self._add_repeat(expression, then)
        for part in reversed(expression.parts):
            then = self._add(part, then)
        return then

    def _add_repeat(self, repeat: Repeat, then: int) -> int:
        body, least, most, lazy = repeat
        if _may_be_empty(body) and (least, most) != (0, 1):
            raise NotCompiled("a pattern that repeats what can match nothing")
        order, start = -1 if lazy else 1, then
        if most is None:
            ways: list[int] = []
            start = self._new(ways)
            once = self._add(body, start)
            ways += [once, then][::order]
            start, least = (once, least - 1) if least else (start, 0)
        for _ in range(least, most or 0):
            start = self._new([self._add(body, start), then][::order])
        for _ in range(least):
            start = self._add(body, start)
        return start

    def taking(self, characters: int) -> int:
        return sum(1 << n for n, node in self.takers.items() if node.characters & characters)

    def follow(self, number: int, succeeding: int) -> int:
        """Gives the node that takes the next character, from those that could and still succeed."""
        if number == _DONE:
            return _DONE
        known = self._known.setdefault(succeeding, {})
        if number not in known:
            node = self._nodes[number]
            if isinstance(node, _Take):
                known[number] = number if succeeding >> number & 1 else _FAILS
            elif isinstance(node, _Look):
                holds = (self.follow(node.body, succeeding) == _FAILS) == node.negated
                known[number] = self.follow(node.then, succeeding) if holds else _FAILS
            else:
                ends = (self.follow(way, succeeding) for way in node)
                known[number] = next((end for end in ends if end != _FAILS), _FAILS)
        return known[number]

    def leading_to(self, succeeding: int) -> int:
        return sum(1 << n for n, node in self.takers.items() if self.follow(node.then, succeeding) != _FAILS)


def _may_be_empty(expression: Expression) -> bool:
    if isinstance(expression, InTurn):
        return all(map(_may_be_empty, expression.parts))
    if isinstance(expression, Choice):
        return any(map(_may_be_empty, expression.options))
    if isinstance(expression, Repeat):
        return not expression.least or _may_be_empty(expression.body)
    return isinstance(expression, LookAhead)


class _States(Generic[T]):
    """States, numbered as they are met."""

    def __init__(self, first: T, most: int) -> None:
        self.all, self._numbers, self._most = [first], {first: 0}, most

    def number(self, state: T) -> int:
        if state not in self._numbers:
            if len(self.all) >= self._most:
                raise _too_large()
            self._numbers[state] = len(self.all)
            self.all.append(state)
        return self._numbers[state]

    def rows(self, row_of: Callable[[T], list[int]]) -> list[list[int]]:
        return [row_of(state) for state in self.all]  # the list grows on the way


class _Note(NamedTuple):
    """A backward state."""

    succeeding: int
    starts_word: bool = False  # an earlier stage has cut here
    is_inside: bool = False  # of a character


def _stage_tables(graph: _Graph, classes: Sequence[int], behaviour: Behaviour, invert: bool) -> dict[str, Any]:
    """Makes a SplitStage of core/splitter.h. The characters of a class are alike to every node."""
    notes, backward = _backward(graph, classes)
    places = _States(_BETWEEN_MATCHES, _MAX_PLACES)

    def next_state(place: int, note: _Note) -> int:
        if note.is_inside:
            return 2 * places.number(place)
        was_in_match = place != _BETWEEN_MATCHES
        if was_in_match and not note.starts_word and (node := graph.follow(place, note.succeeding)) >= 0:
            return 2 * places.number(graph.takers[node].then)
        is_in_match = (node := graph.follow(graph.start, note.succeeding)) >= 0
        cuts = (was_in_match or is_in_match) and behaviour.cuts(was_in_match != invert, is_in_match != invert)
        return 2 * places.number(graph.takers[node].then if is_in_match else _BETWEEN_MATCHES) + cuts

    forward = np.array(places.rows(lambda place: [next_state(place, note) for note in notes])).T.repeat(2, axis=1)
    width = max(len(backward[0]), forward.shape[1])
    if len(notes) * width > _MAX_ENTRIES:
        raise _too_large()
    removes = [behaviour is Behaviour.REMOVED and (place != _BETWEEN_MATCHES) != invert for place in places.all]
    matches_all = all(graph.follow(graph.start, note.succeeding) >= 0 for note in notes if not note.is_inside)
    does_remove = any(removes) and not (invert and matches_all)
    return {
        "symbols": _EVERY_SYMBOL if does_remove else _symbols_in_matches(graph, classes),
        "backward": _widened(np.array(backward) * width, width, np.uint16),
        "forward": _widened(forward, width, np.uint8),
        "removes": bytes(np.repeat(removes, 2)) if does_remove else b"",
    }


def _symbols_in_matches(graph: _Graph, classes: Sequence[int]) -> tuple[int, int]:
    """Gives the lowest and the highest symbol of a match, if most text has none between them."""
    used = [number for number, characters in enumerate(classes) if graph.taking(characters)]
    if not used or any(characters & _COMMON for characters in classes[used[0] : used[-1] + 1]):
        return _EVERY_SYMBOL
    return 2 * used[0], 2 * used[-1] + 1


def _backward(graph: _Graph, classes: Sequence[int]) -> tuple[list[_Note], list[list[int]]]:
    at_the_end, takers = graph.taking(END), [graph.taking(characters) for characters in classes]
    notes = _States(_Note(at_the_end, is_inside=True), _MAX_ENTRIES // (2 * len(classes)))

    def row(later: _Note) -> list[int]:
        succeeding = at_the_end if later.starts_word else later.succeeding
        possible = graph.leading_to(succeeding)
        ways = itertools.product(takers[_RESERVED_CLASSES:], (False, True))
        found = [notes.number(_Note(possible & taking, starts)) for taking, starts in ways]
        # What was removed is passed over, like the inside of a character. Its first byte keeps the cut before it.
        inside = notes.number(_Note(succeeding, is_inside=True))
        return [inside, inside, inside, notes.number(_Note(at_the_end, is_inside=True)), *found]

    return notes.all, notes.rows(row)


def _widened(rows: np.ndarray, width: int, item: type[np.integer]) -> bytes:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1]))).astype(item).tobytes()


class Stage(NamedTuple):
    pattern: Expression
    behaviour: Behaviour = Behaviour.ISOLATED
    invert: bool = False


def compile_phase(
    stages: Sequence[Stage], prefix_space: bool = False, spelling: Mapping[int, int] | None = None
) -> Phase:
    """Makes the core's tables for some stages. With a `spelling`, the stages see each byte as that character."""
    graphs = [_Graph(stage.pattern) for stage in stages]
    classes = _classes({node.characters for graph in graphs for node in graph.takers.values()})
    # The classes that a stage cares for then stand together, which lets the core skip the text that has none.
    classes.sort(key=lambda characters: [not graph.taking(characters) for graph in graphs])
    classes = [0] * _RESERVED_CLASSES + classes
    symbols = np.zeros(CODE_POINTS, np.uint8)
    for number, characters in enumerate(classes):
        packed = np.frombuffer(characters.to_bytes(CODE_POINTS // 8, "little"), np.uint8)
        symbols += np.unpackbits(packed, bitorder="little") * np.uint8(2 * number)
    return {
        "symbols": (symbols[[spelling[byte] for byte in range(256)]] if spelling else symbols).tobytes(),
        "stages": [_stage_tables(graph, classes, *stage[1:]) for graph, stage in zip(graphs, stages, strict=True)],
        "prefix_space": prefix_space,
    }


def _classes(sets: set[int]) -> list[int]:
    classes = [EVERY_CHARACTER]
    for characters in sorted(sets):
        inside = [whole & characters for whole in classes]
        classes = [side for whole, part in zip(classes, inside, strict=True) for side in (part, whole ^ part) if side]
        if _RESERVED_CLASSES + len(classes) > _MAX_CLASSES:
            raise _too_large()
    return classes
