"""Learns from a few made-up chats how a template opens and ends the assistant's turns, and which content it takes."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from ..tokenization.framing import TURN_ENDS
from .marking import agreement
from .messages import (
    ASSISTANT,
    END_THINK,
    SYSTEM,
    SYSTEM_ROLES,
    THINK,
    TOOL_ROLES,
    USER,
    BadChat,
    Message,
    as_parts,
    with_reasoning,
)

#: Takes messages, tools and whether to add the generation prompt.
Render = Callable[[list[Message], list[Any] | None, bool], str]

#: What looks like a marker, whether or not the tokenizer has it as a token.
MARKER = r"<[^<>\s]+>|\[[A-Z_/]+\]"
_ATOM = re.compile(rf"{MARKER}|\w+|.", re.DOTALL)
_ASKED, _ANSWER, _ASKED_AGAIN, _ANSWER_AGAIN, _ARGUMENT, _RESULT, _RULES = (f"Probe{key}Text" for key in "ABCDEFG")
_PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Looks up.", "parameters": _PARAMETERS}}]
_CALL_ID = "call00001"
_ARGUMENT_FORMS = {"key": _ARGUMENT}, json.dumps({"key": _ARGUMENT})
_NUMBER = 90817
#: A result of each type that JSON has besides strings and bools.
_RESULTS = {dict: {"key": _NUMBER}, list: [{"key": _NUMBER}], int: _NUMBER, float: _NUMBER + 0.5}
_AS_PYTHON_PRINTS_IT = "{'key': "

RESULT, END_RESULT = "<tool_response>", "</tool_response>"


class Opening(NamedTuple):
    """What the generation prompt puts after a message's content."""

    header: str  # which every turn of the assistant starts with
    prefill: str  # which a finished turn may lack, such as the tag that opens reasoning


def agreed_length(opening: str, text: str, at: int = 0) -> int:
    """Counts how much of the opening stands at that place. A marker or a word counts only whole."""
    if text.startswith(opening, at):
        return len(opening)
    return next(atom.start() for atom in _ATOM.finditer(opening) if not text.startswith(atom[0], at + atom.start()))


def _after(text: str, word: str, until: str | None = None) -> str:
    if word not in text:
        raise BadChat("the template drops content", "the template leaves out the messages of a simple chat")
    tail = text.rpartition(word)[2]
    return tail.partition(until)[0] if until else tail


class Habits:
    """The ways of one template with one set of variables. Raises BadChat if it cannot render the simplest chat."""

    def __init__(
        self, render: Render, strings: Collection[str], eos: str | None, odd_markers: Collection[str], needs_tools: bool
    ) -> None:
        """Probes it. `strings` are those in its code, and `odd_markers` special tokens that look like none."""
        self._render, self._known_ends, self.strings = render, {*TURN_ENDS, eos}, strings
        self._marker = re.compile("|".join([*map(re.escape, sorted(odd_markers, key=len, reverse=True)), MARKER]))
        self._usual_tools = _TOOLS if needs_tools else None
        # Each is asked for many messages, and renders a chat to find out.
        self.forms_for, self.writes_result = functools.cache(self._forms_for), functools.cache(self._writes_result)
        self.writes_every_part = functools.cache(self._writes_every_part)
        self.writes_reasoning = functools.cache(self._writes_reasoning)
        self._find_simple_chat()
        asked, answer = self._say(USER, _ASKED), self._say(ASSISTANT, _ANSWER)
        one_turn = self._text([asked, answer])
        #: A chat of two turns, which shows the markers that give a chat its structure.
        self.sample = one_turn
        again = self._say(USER, _ASKED_AGAIN), self._say(ASSISTANT, _ANSWER_AGAIN)
        with contextlib.suppress(BadChat):
            self.sample = self._text([asked, answer, *again])
        last, middle = _after(one_turn, _ANSWER), self.sample.partition(_ANSWER)[2].partition(_ASKED_AGAIN)[0]
        #: Whether a turn is ended only by the marker that opens the next one.
        self.ends_with_next_role = not self._marker.search(last)
        self.stops = self._plain_stops(middle, last)
        #: What stops the model after a chat's last answer, and after a call. Empty if nothing can.
        self.last_stop = next((stop for stop in self.stops if stop in last), [*self.stops, eos or ""][0])
        self._stop_after_calls = self.last_stop
        turns = [_after(one_turn, _ASKED), _after(self.sample, _ASKED)]
        #: By the role of the message before the turn.
        self.openings = {USER: self._opening([asked], _ASKED, turns)}
        with contextlib.suppress(BadChat):
            self._probe_tools(asked, answer, turns)
        self.stop = re.compile("|".join(map(re.escape, self.stops)) or "(?!)")
        unanswered = self._text_with()
        #: The header alone, without what ends the message before it.
        self.header = self._bare_header(_after(unanswered, _ASKED)) if _ASKED in unanswered else ""

    def _find_simple_chat(self) -> None:
        first_failure = None
        for self._uses_parts, needs_system in ((False, False), (True, False), (False, True)):
            self._preamble = [self._say("system", _RULES)] if needs_system else []
            try:
                _after(_after(self._text([self._say(USER, _ASKED), self._say(ASSISTANT, _ANSWER)]), _ASKED), _ANSWER)
            except BadChat as failure:
                first_failure = first_failure or failure
            else:
                return
        assert first_failure
        raise first_failure

    def _say(self, role: str, text: str) -> Message:
        return {"role": role, "content": as_parts(text) if self._uses_parts else text}

    def _text(self, messages: list[Message], tools: list[Any] | None = None, prompt: bool = False) -> str:
        return self._render([*self._preamble, *messages], tools or self._usual_tools, prompt)

    def _text_with(self, *messages: Message, tools: list[Any] | None = None) -> str:
        """Renders a question and then the messages. Gives nothing if the template refuses them."""
        try:
            return self._text([self._say(USER, _ASKED), *messages], tools)
        except BadChat:
            return ""

    def _plain_stops(self, middle: str, last: str) -> list[str]:
        """Finds the markers that end an answer, in what follows one in the middle of a chat and at its end."""
        in_middle, in_last = self._marker.findall(middle), self._marker.findall(last)
        in_both = self._marker.findall(last[: agreement(last, middle)])
        stops = (self._known(in_middle) or in_both[-1:] or in_middle)[:1]
        if not set(stops) & set(in_last):
            stops += (self._known(in_last) or in_last[-1:])[:1]
        return stops

    def _known(self, markers: Iterable[str]) -> list[str]:
        return [marker for marker in markers if marker in self._known_ends]

    def _opening(self, messages: list[Message], word: str, turns: list[str], tools: Any = None) -> Opening:
        """Splits the generation prompt by `turns`, which follow the word in chats that go on with an answer."""
        opening = _after(self._text(messages, tools, prompt=True), word)
        shared = min(agreed_length(opening, turn) for turn in turns)
        return Opening(opening[:shared], opening[shared:])

    def _bare_header(self, without_prompt: str) -> str:
        header = self.openings[USER].header
        ends = [found.end() for found in self.stop.finditer(header)]
        return header[ends[-1] if ends else agreed_length(header, without_prompt) :].lstrip()

    def _calling(self, arguments: Any, has_content: bool = True) -> Message:
        calls = [{"id": _CALL_ID, "type": "function", "function": {"name": "look_up", "arguments": arguments}}]
        return self._say(ASSISTANT, "") | {"tool_calls": calls} | ({} if has_content else {"content": None})

    @functools.cached_property
    def _call(self) -> Message:
        """A call in the first form that the template writes out, or else renders at all."""
        calls = [self._calling(form, has_content) for has_content in (True, False) for form in _ARGUMENT_FORMS]
        texts = [self._text_with(call, tools=_TOOLS) for call in calls]
        merits = [(_ARGUMENT in text, bool(text), _AS_PYTHON_PRINTS_IT not in text) for text in texts]
        return calls[merits.index(max(merits))]

    @functools.cached_property
    def arguments_type(self) -> type:
        """The type in which it takes a call's arguments: `dict` or `str`."""
        return type(self._call["tool_calls"][0]["function"]["arguments"])

    @property
    def content_beside_calls(self) -> str | None:
        """The content of a message that only calls. Some of DeepSeek's templates write calls only beside a null."""
        return None if self._call["content"] is None else ""

    def stop_after(self, message: Message) -> str:
        return self._stop_after_calls if "tool_calls" in message else self.last_stop

    def _text_with_result(self, content: Any) -> str:
        """Renders a call with this result, and gives what follows the question."""
        text = self._text_with(self._call, self._result(content), self._say(ASSISTANT, _ANSWER), tools=_TOOLS)
        return _after(text, _ASKED) if _ASKED in text else ""

    def _writes_result(self, kind: type) -> bool:
        """Tells whether it writes a result of that type, and not as Python prints it."""
        text = self._text_with_result(_RESULTS[kind]) if kind in _RESULTS else ""
        return str(_NUMBER) in text and _AS_PYTHON_PRINTS_IT not in text

    @functools.cached_property
    def wraps_results(self) -> bool:
        return RESULT in self._text_with_result(self._say(USER, _RESULT)["content"])

    def _writes_answer(self, answer: Message) -> bool:
        text = self._text_with(answer)
        return _RESULT in text and "'thinking'" not in text and '"thinking"' not in text

    def _writes_reasoning(self, is_inline: bool) -> bool:
        """Tells whether it writes that of a chat's last turn: from the content, or else from a key of its own."""
        return self._writes_answer(self._thinking(is_inline))

    def _thinking(self, is_inline: bool) -> Message:
        if is_inline:
            return self._say(ASSISTANT, f"{THINK}\n{_RESULT}\n{END_THINK}\n\n{_ANSWER}")
        return with_reasoning(self._say(ASSISTANT, _ANSWER), _RESULT)

    @functools.cached_property
    def needs_reasoning_apart(self) -> bool:
        """Whether it writes reasoning from a key, and does not take one in tags for the same."""
        if not self.writes_reasoning(False) and not self.needs_reasoning_as_part:
            return False
        inline, apart = ("".join(self._text_with(self._thinking(is_inline)).split()) for is_inline in (True, False))
        return not inline or inline != apart

    @functools.cached_property
    def writes_call_ids(self) -> bool:
        return _CALL_ID in self._text_with_result(self._say(USER, _RESULT)["content"])

    @functools.cached_property
    def writes_bare_tools(self) -> bool:
        """Whether it takes a function for a tool, without OpenAI's wrapper around it."""
        return "Looks up." in self._text_with(tools=[_TOOLS[0]["function"]])

    @functools.cached_property
    def needs_reasoning_as_part(self) -> bool:
        parts = [{"type": "thinking", "thinking": _RESULT}, *as_parts(_ANSWER)]
        return not self.writes_reasoning(False) and self._writes_answer({"role": ASSISTANT, "content": parts})

    def _result(self, content: Any) -> Message:
        return {"role": "tool", "name": "look_up", "tool_call_id": _CALL_ID, "content": content}

    def _probe_tools(self, asked: Message, answer: Message, turns: list[str]) -> None:
        called = self._text([asked, self._call], _TOOLS)
        if _ARGUMENT not in called:
            return
        self.openings[USER] = self._opening([asked], _ASKED, [*turns, _after(called, _ASKED)])
        last, result = _after(called, _ARGUMENT), self._result(self._say(USER, _RESULT)["content"])
        if not self.ends_with_next_role and not set(self.stops) & set(markers := self._marker.findall(last)):
            self.stops += markers[-1:]
        answered = self._text([asked, self._call, result, answer], _TOOLS)
        middle = answered.partition(_ARGUMENT)[2].partition(_RESULT)[0]
        if self.ends_with_next_role and not any(stop in middle for stop in self.stops):
            self.stops += self._marker.findall(middle[agreed_length(last, middle) :])[:1]
            self._stop_after_calls = self.stops[-1] if self.stops else self.last_stop
        opening = self._opening([asked, self._call, result], _RESULT, [_after(answered, _RESULT)], _TOOLS)
        self.openings |= dict.fromkeys(TOOL_ROLES, opening)

    def _forms_for(self, role: str) -> tuple[bool, bool]:
        """Tells whether it renders that role's content as a string, and as a list of parts."""
        return self._renders(role, _RESULT), self._renders(role, as_parts(_RESULT))

    @functools.cached_property
    def plain_roles(self) -> set[str]:
        """The roles whose messages it takes as they are, if their content is a string."""
        return {role for role in (SYSTEM, USER, ASSISTANT) if self.forms_for(role)[0]}

    def _writes_every_part(self, role: str) -> bool:
        return self._renders(role, as_parts(_ARGUMENT) + as_parts(_RESULT))

    def _renders(self, role: str, content: Any) -> bool:
        asked, answer = self._say(USER, _ASKED), self._say(ASSISTANT, _ANSWER)
        probe = {"role": role, "content": content}
        try:
            if role in SYSTEM_ROLES:
                text = self._render([probe, asked, answer], self._usual_tools, False)
            elif role in TOOL_ROLES:
                text = self._text([asked, self._call, self._result(content) | probe, answer], _TOOLS)
            else:
                text = self._text([probe, answer] if role == USER else [asked, probe])
        except BadChat:
            return False
        # A template that knows no parts may print the list itself.
        return _RESULT in text and not re.search(rf"""text['"]: ?['"]{_RESULT}""", text)
