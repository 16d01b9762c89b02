"""From a chat to the text of its rows, and the stretches of each text which are trained.

What `_Rows` does with a chat of placeholders, shapes.py takes to hold for real texts. So any new check of what a plain
message says needs a condition there.
"""

import collections
import dataclasses
import datetime
import functools
import json
import re
from collections.abc import Collection, Mapping, Set
from typing import Any, Literal, NamedTuple

from ..errors import Advice, Option
from .conditions import require
from .forms import in_form_taken, in_other_form
from .marking import Located, locate, uncertain
from .messages import ASSISTANT, END_THINK, NOT_TRAINED, THINK, USER, BadChat, Chat, Message, text_of
from .omissions import Loss, frame_of, is_plainly_whole, lost_calls, lost_settings, lost_texts, refuse_unless_allowed
from .probing import Habits
from .sandbox import MAX_CHARACTERS, OTHER_TEMPLATE, Rendered, Template, TemplateRefusal
from .shapes import Row, Shapes
from .templates import DEFAULT, FOR_TOOLS, Templates
from .turns import UNKNOWN, Span, Turns, in_part, spans_of
from .typed_markers import StandIns, has_typed

TrainOn = Literal["assistant", "last", "all"]
_REMEMBERED_HABITS = 256
#: What some templates write only while its turn is the last.
_ONLY_AT_THE_END = ("reasoning", "text_beside_tool_calls")
_TRAIN_ON_ANSWERS = Advice.of(
    "Leave out {}, or give the key of the mark in {}", Option("train_on", "all"), Option("fields", "ignore=KEY")
)


@dataclasses.dataclass(frozen=True)
class RenderSettings:
    templates: Templates
    #: The special tokens by role, and the user's own.
    variables: Mapping[str, Any]
    date: datetime.datetime
    train_on: TrainOn = "assistant"
    allow_dropped: frozenset[str] = frozenset()


class RenderedChat(NamedTuple):
    text: str
    #: The start and the end of each trained stretch, in one list.
    edges: list[int]
    #: Where markers stand that must stay text.
    typed: list[tuple[int, int]]
    notes: Mapping[str, int]


class Renderer:
    """A job's compiled templates, for one thread at a time."""

    def __init__(self, settings: RenderSettings, odd_markers: Collection[str] = ()) -> None:
        self._settings, self._odd_markers = settings, odd_markers
        self.templates = {name: Template(source, settings.date) for name, source in settings.templates.sources.items()}
        self._habits = functools.lru_cache(_REMEMBERED_HABITS)(self._probe)
        self._shapes = Shapes(settings.templates.sources[DEFAULT], settings.date, self._traced_row)

    def habits(self, name: str = DEFAULT, variables: Mapping[str, Any] | None = None) -> Habits:
        return self._habits(name, json.dumps(variables, default=str) if variables else "{}")

    def _probe(self, name: str, variables: str) -> Habits:
        given, template = {**self._settings.variables, **json.loads(variables)}, self.templates[name]

        def render(messages: list[Message], tools: list[Any] | None, prompt: bool) -> str:
            return template.render(given, messages=messages, tools=tools, add_generation_prompt=prompt).text

        return Habits(render, template.strings, given.get("eos_token"), self._odd_markers, name == FOR_TOOLS)

    def render(self, chat: Chat, markers: re.Pattern[str] | None) -> list[RenderedChat]:
        """Gives the chat's rows. `markers` matches those that stay text where the chat has them."""
        if filled := self._shapes.fill(chat, markers):
            return [RenderedChat(*filled, [], {})]
        name = FOR_TOOLS if chat.tools and FOR_TOOLS in self.templates else DEFAULT
        template, habits = self.templates[name], self.habits(name, chat.variables)
        chat = in_form_taken(chat, habits)
        if markers is None or not has_typed(chat, markers):
            return _Rows(chat, template, habits, self._settings).make()
        stand_ins, rows = StandIns(chat, markers), []
        for row in _Rows(stand_ins.chat, template, habits, self._settings).make():
            text, edges, typed = stand_ins.restore(row.text, row.edges)
            rows.append(RenderedChat(text, edges, typed, {**row.notes, "markers_in_text": len(typed)}))
        return rows

    def _traced_row(self, chat: Chat, template: Template) -> Row:
        row, *others = _Rows(in_form_taken(chat, self.habits()), template, self.habits(), self._settings).make()
        require(not others and not row.notes)
        return row.text, row.edges


class _Text(NamedTuple):
    """What the template made of a chat's first messages."""

    messages: list[Message]
    text: str
    tagged: list[tuple[int, str]]
    located: Located | None  # None if nothing needs it
    losses: list[Loss]


class _Rows:
    """The rows of a chat: one, and another for each turn whose reasoning the template drops once a later one follows.

    Such a row ends with that turn, so it has the text that the model saw and wrote then. Each turn is trained in one.
    """

    def __init__(self, chat: Chat, template: Template, habits: Habits, settings: RenderSettings) -> None:
        self._chat, self._template, self._habits = chat, template, habits
        self._allowed, self._trains_all = settings.allow_dropped, settings.train_on == "all"
        self._variables = {**settings.variables, **chat.variables} if chat.variables else settings.variables
        answers = [place for place, message in enumerate(chat.messages) if message["role"] == ASSISTANT]
        wanted = answers[-1:] if settings.train_on == "last" else answers
        if not self._trains_all and (chat.marked or chat.prompt_length):
            wanted = [
                place for place in wanted if place >= chat.prompt_length and chat.marked.get(place) != NOT_TRAINED
            ]
        self._wanted, self._trains_some = set(wanted), bool(chat.marked) or len(wanted) < len(answers)

    def make(self) -> list[RenderedChat]:
        self._check_answers()
        rows: list[RenderedChat] = []
        waiting, text, characters = self._wanted, self._text_of(self._chat.messages), 0
        while text.losses and (end := self._earlier_end(text, waiting)):
            if later := {place for place in waiting if place >= end}:
                rows.append(self._row(text, later, counts_losses=not rows))
            if (characters := characters + len(text.text)) > MAX_CHARACTERS:
                raise too_many_rows()
            waiting, text = waiting - later, self._text_of(self._chat.messages[:end])
        return [self._row(text, waiting, counts_losses=not rows), *reversed(rows)]

    def _render(self, messages: list[Message], prompt: bool = False) -> Rendered:
        tools = self._chat.tools
        return self._template.render(self._variables, messages=messages, tools=tools, add_generation_prompt=prompt)

    def _check_answers(self) -> None:
        messages = self._chat.messages
        if self._trains_all and self._chat.marked:
            reason = f"message {min(self._chat.marked) + 1} is marked as not to be trained, and every token would be"
            raise BadChat("marked as not trained", reason, _TRAIN_ON_ANSWERS)
        for place in self._wanted:
            goes_on = place + 1 < len(messages) and messages[place + 1]["role"] == ASSISTANT
            _require_answer(messages[place], place, goes_on, self._habits)

    def _text_of(self, messages: list[Message]) -> _Text:
        try:
            text, tagged = self._render(messages)
        except TemplateRefusal as refusal:
            messages, (text, tagged) = in_other_form(messages, self._habits, self._render, refusal)
        has_spans = self._trains_all or (self._template.has_tags and not self._trains_some)
        if has_spans and is_plainly_whole(messages, text):
            return _Text(messages, text, tagged, None, [])
        if not (located := locate(messages, text, lambda marked: self._render(marked).text)):
            raise uncertain("what the template writes depends on the messages' text in a way that cannot be followed")
        return _Text(messages, text, tagged, located, lost_texts(messages, text, located))

    def _earlier_end(self, text: _Text, waiting: Set[int]) -> int:
        """Gives how many messages the row before this one has, or 0 if this one can train all that are waiting."""
        messages = text.messages
        lost = [
            loss.message
            for loss in text.losses
            if loss.kind in _ONLY_AT_THE_END and loss.kind not in self._allowed and loss.message in waiting
        ]
        if self._trains_all or not lost or max(lost) == len(messages) - 1:
            return 0
        # A round of calls stays in one row with its answer, unless the template drops something even then.
        question = next((n for n in range(max(lost), len(messages)) if messages[n]["role"] == USER), len(messages))
        end = 1 + max(place for place in waiting if place < question)
        return end if end < len(messages) else max(lost) + 1

    def _row(self, found: _Text, trained: Set[int], counts_losses: bool) -> RenderedChat:
        messages, text, _, located, _ = found
        try:
            spans = self._turns(found)
        except BadChat:  # what the template has dropped is the likelier cause
            self._require_allowed(self._all_losses(found, []), trained)
            raise
        losses = self._all_losses(found, [] if self._trains_all else spans)
        notes: Mapping[str, int] = {}
        if losses:
            self._require_allowed(losses, trained)
            trained = trained - _emptied(messages, located, losses) if located else trained
            allowed = [loss.kind for loss in losses if counts_losses and loss.kind in self._allowed]
            notes = collections.Counter(f"dropped_{kind}" for kind in allowed)
        if self._habits.ends_with_next_role and len(messages) - 1 in trained and spans:
            text += self._habits.stop_after(messages[-1])
            spans[-1] = spans[-1]._replace(end=len(text))
        if located and not self._trains_all and (self._trains_some or len(trained) < len(self._wanted)):
            spans = spans_of(trained, messages, spans, located.anchors)
            for place in sorted(self._chat.marked.keys() & trained):
                spans = in_part(place, messages[place], self._chat.marked[place], text, spans, located.anchors)
        return RenderedChat(text, [edge for span in spans for edge in span[:2]], [], notes)

    def _all_losses(self, found: _Text, turns: list[Span]) -> list[Loss]:
        messages, text, _, located, losses = found
        if located:
            losses = [*lost_calls(messages, text, located, turns), *losses]
        if self._chat.tools or self._chat.variables:
            frame = frame_of(text, messages, located, turns)
            losses = [*losses, *lost_settings(self._chat, frame, self._template.names)]
        return losses

    def _turns(self, found: _Text) -> list[Span]:
        text = found.text
        if self._trains_all:
            return [Span(0, len(text), UNKNOWN)]
        if not self._template.has_tags:
            assert found.located
            return Turns(text, found.located, self._habits, lambda some: self._render(some, prompt=True).text).spans
        if not all(text.startswith(enclosed, start) for start, enclosed in found.tagged):
            raise uncertain("the template's generation tags stand in a macro or a set block")
        return [Span(start, start + len(enclosed), UNKNOWN) for start, enclosed in found.tagged if enclosed]

    def _require_allowed(self, losses: list[Loss], trained: Set[int]) -> None:
        """Refuses the losses, but for what an untrained turn lacks that the model would not be shown again either."""

        def is_harmless(loss: Loss) -> bool:
            if loss.kind not in _ONLY_AT_THE_END or loss.message in trained:
                return False
            is_inline = "reasoning_content" not in self._chat.messages[loss.message]
            is_written_when_last = loss.kind == "reasoning" and self._habits.writes_reasoning(is_inline)
            return loss.message in self._wanted or is_written_when_last

        refuse_unless_allowed([loss for loss in losses if not is_harmless(loss)], self._allowed)


def too_many_rows() -> BadChat:
    advice = Advice.of("To make one row of it, use {}", Option("allow_dropped", "reasoning"))
    return BadChat(
        "too many rows", f"with a row for each turn, it would have over {MAX_CHARACTERS:,} characters", advice
    )


def _require_answer(message: Message, place: int, goes_on: bool, habits: Habits) -> None:
    """Refuses a turn that says nothing. Reasoning alone will do if another message of the assistant's goes on."""
    text = answer = text_of(message)
    if ">" in text and not message.get("reasoning_content"):
        if text.lstrip().startswith(THINK):
            answer = text.rpartition(END_THINK)[2] if END_THINK in text else ""
        elif END_THINK in habits.strings and END_THINK in text:
            before, _, answer = text.rpartition(END_THINK)
            if before.endswith("`"):
                reason = (
                    f"message {place + 1} quotes {END_THINK}, which the template takes for the end of its reasoning"
                )
                raise BadChat("a quoted reasoning tag", reason, OTHER_TEMPLATE)
    if answer.strip() or "tool_calls" in message or "function_calls" in message:
        return
    has_reasoning = bool(message.get("reasoning_content", "").strip() or text.strip())
    if not (goes_on and has_reasoning):
        after = " after its reasoning" if has_reasoning else ""
        reason = f"message {place + 1} has no answer{after}, so it would teach the model to stop without one"
        raise BadChat("empty answer", reason)


def _emptied(messages: list[Message], located: Located, losses: list[Loss]) -> set[int]:
    """Gives the turns that have lost their calls and say nothing else. They would teach the model to stop at once."""
    lost = collections.Counter(loss.message for loss in losses if loss.kind == "tool_calls")
    speaking = {anchor.message for anchor in located.anchors if not anchor.is_reasoning}
    return {place for place in lost.keys() - speaking if lost[place] >= len(messages[place].get("tool_calls", ()))}
