"""On every stock template: an accepted chat has all of its pieces in the ids, and trains each trainable one once."""

import itertools
import json
import random
import re

from .cases import TOOLS
from .conftest import STOCK, TEMPLATES
from .running import encode
from .test_stock_templates import over

PIECE = re.compile("(?:Train|Show)[0-9]+x")


class RandomChat:
    """A chat in which each text, argument and result is a word of its own, which says whether it is trained."""

    def __init__(self, rng):
        self._rng, self._numbers = rng, itertools.count()
        self._thinks, has_tools = rng.random() < 0.4, rng.random() < 0.4
        messages = [self._said(rng.choice(["system", "developer"]))] if rng.random() < 0.3 else []
        rounds = rng.randint(1, 3)
        for left in reversed(range(rounds)):
            messages.append(self._said("user"))
            for _ in range(rng.choice([0, 1, 1, 2]) if has_tools else 0):
                messages += self._round_of_calls()
            messages.append(self._answer(is_trained=not left or rng.random() < 0.8))
        tools = json.loads(json.dumps(TOOLS).replace("Tells", self._piece(False)))
        self.record = {"messages": messages} | ({"tools": tools} if has_tools else {})

    def _piece(self, is_trained):
        return f"{'Train' if is_trained else 'Show'}{next(self._numbers)}x"

    def _text(self, is_trained):
        return f"A {self._piece(is_trained)}{self._rng.choice(['.', ' é.', ' </s> b.', ' 東京.'])}"

    def _said(self, role):
        return {"role": role, "content": self._text(False)}

    def _thought(self):
        key = self._rng.choice(["reasoning_content", "reasoning", "thinking"])
        return {key: self._text(True)} if self._thinks and self._rng.random() < 0.7 else {}

    def _answer(self, is_trained):
        if not is_trained:
            return self._said("assistant") | self._rng.choice([{"weight": 0}, {"masked": True}, {"loss_scale": 0}])
        marks = self._rng.choice([[True]] * 4 + [[True, True], [False, True], [True, False], [True, False, True]])
        parts = [{"type": "text", "text": f"{self._text(mark)} ", "train": mark} for mark in marks]
        return {"role": "assistant", "content": parts if parts[1:] else self._text(True), **self._thought()}

    def _round_of_calls(self):
        calls, results = [], []
        for _ in range(self._rng.choice([1, 1, 1, 2])):
            arguments, name = {"town": self._piece(True), "isbn": None}, f"call{next(self._numbers):05}"
            function = {"name": "get_weather", "arguments": self._rng.choice([arguments, json.dumps(arguments)])}
            calls.append({"id": name, "type": "function", "function": function})
            text = self._text(False)
            content = self._rng.choice([text, {"sky": text}, [text], f"<tool_response>\n{text}\n</tool_response>"])
            results.append({"role": "tool", "name": "get_weather", "tool_call_id": name, "content": content})
        said = self._rng.choice([None, "", "", self._text(True)])
        return [{"role": "assistant", "content": said, "tool_calls": calls, **self._thought()}, *results]


@over(STOCK)
def test_every_piece_is_there_and_trained_as_its_author_meant(every_marker, name):
    rng = random.Random(name)
    records = [RandomChat(rng).record for _ in range(80)]
    results = encode(every_marker, records, template=TEMPLATES / f"{name}.jinja")
    accepted = [(record, found) for record, found in zip(records, results, strict=True) if not found.problem]
    assert len(accepted) >= 15
    for record, found in accepted:
        pieces = PIECE.findall(json.dumps(record))
        texts, trained = [row.text for row in found.rows], [run for row in found.rows for run in row.trained]
        assert set(PIECE.findall(" ".join(texts))) == set(pieces), record
        assert sorted(PIECE.findall(" ".join(trained))) == sorted(piece for piece in pieces if "Train" in piece), record
        assert not re.search(
            r"isbn|\{'(sky|town)'|\['A |\\\"town|<tool_response>\s*<tool_response>", " ".join(texts)
        ), record
        assert not re.search(r"\bNone\b", " ".join(trained)), record
