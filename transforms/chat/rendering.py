"""From a chat to its text, and the stretches of that text which are trained."""

import dataclasses
import datetime
import functools
import json
import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from .forms import in_form_taken, in_other_form
from .losses import count_losses, is_plainly_whole, mentions_any, oddities
from .marking import Anchor, locate, uncertain
from .messages import ASSISTANT, Chat, Message
from .probing import Habits
from .sandbox import Rendered, Template, TemplateRefusal
from .templates import DEFAULT, FOR_TOOLS, Templates
from .turns import UNKNOWN, Span, Turns
from .typed_markers import StandIns, has_typed

TrainOn = Literal["assistant", "last", "all"]

_REMEMBERED_HABITS = 256


@dataclasses.dataclass(frozen=True)
class RenderSettings:
    templates: Templates
    #: The special tokens by role, and the user's own.
    variables: Mapping[str, Any]
    date: datetime.datetime
    train_on: TrainOn = "assistant"


class RenderedChat(NamedTuple):
    text: str
    #: The start and the end of each trained stretch, in one list.
    edges: list[int]
    #: Where markers stand that must stay text.
    typed: list[tuple[int, int]]
    notes: Mapping[str, int]


class Renderer:
    """For one thread at a time."""

    def __init__(self, settings: RenderSettings, odd_markers: Collection[str] = ()) -> None:
        self._settings, self._odd_markers = settings, odd_markers
        self.templates = {name: Template(it, settings.date) for name, it in settings.templates.sources.items()}
        self._habits = functools.lru_cache(_REMEMBERED_HABITS)(self._probe)

    def habits(self, name: str = DEFAULT, variables: Mapping[str, Any] | None = None) -> Habits:
        return self._habits(name, json.dumps(variables, default=str) if variables else "{}")

    def _probe(self, name: str, variables: str) -> Habits:
        given = {**self._settings.variables, **json.loads(variables)}

        def render(messages: list[Message], tools: list[Any] | None, prompt: bool) -> str:
            return self._render(name, given, messages, tools, prompt).text

        return Habits(render, given.get("eos_token"), self._odd_markers, needs_tools=name == FOR_TOOLS)

    def _render(
        self, name: str, variables: Mapping[str, Any], messages: list[Message], tools: Any, prompt: bool = False
    ) -> Rendered:
        given = {"documents": None, **variables, "messages": messages, "tools": tools, "add_generation_prompt": prompt}
        return self.templates[name].render(given)

    def render(self, chat: Chat, markers: re.Pattern[str] | None) -> RenderedChat:
        """`markers` matches those that stay text where the chat has them."""
        if markers is None or not has_typed(chat, markers):
            return self._render_chat(chat)
        stand_ins = StandIns(chat, markers)
        rendered = self._render_chat(stand_ins.chat)
        text, edges, typed = stand_ins.restore(rendered.text, rendered.edges)
        return RenderedChat(text, edges, typed, {**rendered.notes, "markers_in_text": len(typed)})

    def _render_chat(self, chat: Chat) -> RenderedChat:
        name = FOR_TOOLS if chat.tools and FOR_TOOLS in self.templates else DEFAULT
        habits = self.habits(name, chat.variables)
        render = functools.partial(self._render, name, {**self._settings.variables, **chat.variables}, tools=chat.tools)
        messages = [in_form_taken(message, place, habits) for place, message in enumerate(chat.messages)]
        try:
            text, tagged = render(messages)
        except TemplateRefusal as refusal:
            messages, (text, tagged) = in_other_form(messages, habits, render, refusal)
        template, trains_all = self.templates[name], self._settings.train_on == "all"
        trains_some = not trains_all and (bool(chat.untrained) or self._settings.train_on == "last")
        needs_places = trains_some or not (trains_all or template.has_tags) or not is_plainly_whole(messages, text)
        located = locate(messages, text, lambda marked: render(marked).text) if needs_places else None
        notes = {}
        if trains_all:
            spans = [Span(0, len(text), UNKNOWN)]
        elif template.has_tags:
            spans = _tagged_spans(text, tagged)
        elif located:
            turns = Turns(text, located, habits, lambda some: render(some, prompt=True).text)
            spans, notes = turns.spans, {"turns_without_end_marker": turns.without_end_marker}
        else:
            raise uncertain("what the template writes depends on the messages' text in a way that cannot be followed")
        if located:
            notes |= count_losses(messages, text, located, spans)
        for note in (*oddities(messages, text, habits), *(f"unread_{name}" for name in chat.unread)):
            notes[note] = notes.get(note, 0) + 1
        if chat.tools and not ("tools" in template.names and mentions_any(chat.tools, text)):
            notes["dropped_tool_definitions"] = 1
        if trains_some:
            spans = self._chosen(chat, spans, located.anchors if located else [])
        return RenderedChat(text, [edge for span in spans for edge in span[:2]], [], notes)

    def _chosen(self, chat: Chat, spans: list[Span], anchors: list[Anchor]) -> list[Span]:
        answers = [place for place, message in enumerate(chat.messages) if message["role"] == ASSISTANT]
        wanted = set(answers[-1:] if self._settings.train_on == "last" else answers) - chat.untrained
        if len(wanted) == len(answers):
            return spans
        return [span for span in spans if _is_wanted(span, wanted, answers, anchors)]


def _tagged_spans(text: str, tagged: list[tuple[int, str]]) -> list[Span]:
    if not all(text.startswith(enclosed, start) for start, enclosed in tagged):
        raise uncertain("the template's generation tags stand in a macro or a set block")
    return [Span(start, start + len(enclosed), UNKNOWN) for start, enclosed in tagged]


def _is_wanted(span: Span, wanted: set[int], answers: list[int], anchors: list[Anchor]) -> bool:
    """A tag does not say whose it is, but the anchors in and around it do."""
    if span.message != UNKNOWN:
        return span.message in wanted
    owners = {it.message for it in anchors if it.start < span.end and it.end > span.start} & set(answers)
    if not owners:
        earliest = max((it.message for it in anchors if it.end <= span.start), default=0)
        latest = min((it.message for it in anchors if it.start >= span.end), default=answers[-1])
        owners = {place for place in answers if earliest <= place <= latest}
    if not owners or (owners & wanted and owners - wanted):
        raise uncertain("it is not clear which message a generation tag belongs to")
    return bool(owners & wanted)
