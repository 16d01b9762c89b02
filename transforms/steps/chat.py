"""ChatEncode."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import jinja2

from ..chat.encoding import ChatTokenizer
from ..chat.fields import Fields
from ..chat.layouts import RESERVED_VARIABLES
from ..chat.messages import BadChat
from ..chat.omissions import Droppable
from ..chat.probing import Habits
from ..chat.rendering import Renderer, RenderSettings, TrainOn
from ..chat.templates import ChatModel
from ..data.documents import Json
from ..data.masks import LOSS_MASK
from ..data.provenance import QUESTION
from ..data.tokens import ChatInfo, TooLong
from ..errors import Advice, ConfigError, Option, did_you_mean, quoted
from ..job.spec import StepSpec
from ..operations.chat import IDS, EncodeChats, chat_tokenizer, renderer_for
from ..operations.operation import Operation
from ..tokenization.framing import SpecialTokens
from ..tokenization.locations import made_from_files
from .arguments import OnError, Path, as_recorded
from .column_step import ColumnStep
from .encode import describe_tokenizer, location_of

#: Fixed, so that a job gives the same ids on any day.
DEFAULT_DATE = "2025-01-01"


class ChatEncode(ColumnStep):
    """Adds `input_ids`, as the model's chat template gives them, and `loss_mask`, with a 1 for each trained id.

    A row holds `messages`, or a prompt with its completion. A chat becomes one row for each turn if the template would
    drop earlier reasoning. A chat that is malformed, or of which the template would lose anything else, fails the job
    or is rejected. So does a chat that is too long, as `too_long` says. `question_hash` decides a chat's split.

    >>> rows | ChatEncode("HuggingFaceTB/SmolLM2-135M-Instruct")
    """

    options_outside_identity = ("tokenizer", "template")

    tokenizer: Path | Sequence[Any]
    column: str | None = None
    _: KW_ONLY
    fields: dict[str, str | list[str]] | None = None
    template: Path | None = None
    allow_dropped: Droppable | Sequence[Droppable] | None = None
    train_on: TrainOn = "assistant"
    max_length: int | None = None
    too_long: TooLong = "fail"
    date: str | datetime.date | None = None
    variables: dict[str, Any] | None = None
    special_tokens: SpecialTokens = "text"
    pattern: str | None = None
    text_column: str | None = None
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_length is not None and not 2 <= self.max_length < 2**31:
            raise ConfigError(f"max_length must be from 2 to {2**31 - 1:,}, not {self.max_length:,}.", "max_length")
        try:
            self._date = datetime.datetime.fromisoformat(str(self.date or DEFAULT_DATE))
        except ValueError:
            raise ConfigError(f"date is written as {DEFAULT_DATE}, not as {quoted(str(self.date))}.", "date") from None
        self._fields = Fields.of(self.column, self.fields or {})
        if self.text_column in (IDS, LOSS_MASK, QUESTION, ""):
            raise ConfigError(f"text_column cannot be {quoted(self.text_column)}.", "text_column")
        self.date = self.date and str(self.date)
        # As JSON, so that a date that YAML parsed is text again and a template gets no other objects.
        self.variables = self.variables and json.loads(json.dumps(self.variables, default=str))
        for name in (self.variables or {}).keys() & RESERVED_VARIABLES:
            raise ConfigError(f"variables cannot set {name}, which comes from each record.", "variables")

    def part(self) -> Operation:
        return self._encode

    def recorded_options(self) -> Json:
        path = self._encode.settings.templates.path
        return (
            super().recorded_options()
            | {"tokenizer": location_of(self.tokenizer)}
            | ({"template": as_recorded(path)} if path else {})
        )

    def describe(self) -> StepSpec:
        spec, settings = super().describe(), self._encode.settings
        rendering = {"template": settings.templates.sha256, "variables": dict(settings.variables)}
        return dataclasses.replace(spec, deciding_options={**(spec.deciding_options or {}), **rendering})

    @functools.cached_property
    def _encode(self) -> EncodeChats:
        model = made_from_files(self.tokenizer, self.pattern, ChatModel, with_templates=True)
        templates, tokenizer, engine = model.templates(self.template), chat_tokenizer(model.tokenizer), model.engine
        framing = engine.framing(None, None, None, "match")
        variables = model.special_tokens | (self.variables or {})
        allowed = [self.allow_dropped] if isinstance(self.allow_dropped, str) else self.allow_dropped or ()
        settings = RenderSettings(templates, variables, self._date, self.train_on, frozenset(allowed))
        renderer = _tried_renderer(settings, tokenizer)
        names = {name for template in renderer.templates.values() for name in template.names}
        for unused in sorted((self.variables or {}).keys() - names):
            hint = did_you_mean(unused, names)
            raise ConfigError(f"The template does not read the variable {quoted(unused)}.{hint}", "variables")
        stop_token = _stop_token(renderer.habits(), settings, tokenizer)
        date = str(self.date or DEFAULT_DATE) if "strftime_now" in names else None
        return EncodeChats(
            model.tokenizer,
            settings,
            ChatInfo(templates.origin, templates.sha256, self.train_on, date, stop_token, has_questions=True),
            tokenizer_info=describe_tokenizer(self.tokenizer, self.pattern, engine, framing),
            fields=self._fields,
            text_output=self.text_column,
            max_length=self.max_length,
            too_long=self.too_long,
            match_special=self.special_tokens == "match",
            on_error=self.on_error,
            remarks=engine.remarks(),
        )


def _stop_token(habits: Habits, settings: RenderSettings, tokenizer: ChatTokenizer) -> str | None:
    """Gives the token that ends a turn, unless the tokenizer's EOS does. Raises ConfigError if no token can."""
    origin, advice = settings.templates.origin, [Advice.of("Give the model's own with {}", Option("template"))]
    for stop in habits.stops:
        if stop not in tokenizer.added and stop not in tokenizer.engine.tokens:
            found = f"The chat template {origin} ends a turn with {stop}, which is no token of this tokenizer"
            raise ConfigError(f"{found}, so it is another model's.", "template", advice=advice)
    if not habits.last_stop:
        found = f"The chat template {origin} ends a turn with no token, and the tokenizer has no EOS"
        raise ConfigError(f"{found}, so the model would never learn to stop.", "template", advice=advice)
    return None if settings.variables.get("eos_token") == habits.last_stop else habits.last_stop


def _tried_renderer(settings: RenderSettings, tokenizer: ChatTokenizer) -> Renderer:
    origin = settings.templates.origin
    try:
        return renderer_for(tokenizer, settings)[0]
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(
            f"The chat template {origin} is broken at line {error.lineno}: {error.message}", "template"
        ) from None
    except BadChat as bad:
        advice = Advice.of("If it needs variables, give them with {}", Option("variables"))
        message = f"The chat template {origin} fails on a simple chat: {bad.problem.reason}."
        raise ConfigError(message, "template", advice=[advice]) from None
