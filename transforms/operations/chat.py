"""Chats to the ids of a model's own template, with a loss mask."""

import collections
import dataclasses
import hashlib
import re
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..chat.encoding import ChatTokenizer, EncodedChats
from ..chat.fields import Fields
from ..chat.layouts import read_chat
from ..chat.messages import BadChat, Chat, all_text_of, question_of
from ..chat.records import records_in, without_surrogates
from ..chat.rendering import RenderedChat, Renderer, RenderSettings, too_many_rows
from ..chat.sandbox import MAX_CHARACTERS
from ..chat.typed_markers import markers_to_keep_as_text, odd_markers
from ..data.masks import LOSS_MASK, MASK_TYPE, fit, trained_counts
from ..data.problems import Problem, Problems
from ..data.provenance import QUESTION
from ..data.tokens import ChatInfo, LossMask, TokenColumns, TokenizerInfo, TooLong
from ..errors import Advice
from ..storage.shipping import ShippedFile
from ..tokenization.shipping import ShippedTokenizer
from .operation import Operation, Outcome

IDS = "input_ids"

_CHATS_AT_ONCE = 512  # as Python objects, they take ten times the room
_MAX_RENDERERS = 16
_NO_ROW = RenderedChat("", [], [], {})
_UNDESIRABLE = "marked as undesirable"
_TOO_DEEP = Problem("malformed chat", "it is nested too deeply")
_TRAINS_NOTHING = Problem("trains nothing", "it has no turn of the assistant to train on")

# These outlive bundles and DoFns, as engines do.
_tokenizers: dict[str, ChatTokenizer] = {}
_lock = threading.Lock()
_per_thread = threading.local()


def chat_tokenizer(shipped: ShippedTokenizer) -> ChatTokenizer:
    with _lock:
        if shipped.sha256 not in _tokenizers:
            _tokenizers.clear()
            _tokenizers[shipped.sha256] = ChatTokenizer(shipped)
        return _tokenizers[shipped.sha256]


def renderer_for(tokenizer: ChatTokenizer, settings: RenderSettings) -> tuple[Renderer, re.Pattern[str]]:
    """Gives this thread's renderer, and a pattern of the markers that stay text where a chat has them."""
    made, key = vars(_per_thread), f"{tokenizer.engine.label.sha256} {settings}"
    if key not in made:
        if len(made) >= _MAX_RENDERERS:
            made.clear()
        renderer = Renderer(settings, odd_markers(tokenizer.added))
        made[key] = renderer, markers_to_keep_as_text(tokenizer.added, renderer.habits().sample)
    return made[key]


@dataclasses.dataclass
class _Found:
    """What the records gave, apart from the texts of their rows. An object for each would keep Python collecting."""

    #: For each record, how many rows it has.
    copies: list[int] = dataclasses.field(default_factory=list)
    #: The rest go by row.
    questions: list[int | None] = dataclasses.field(default_factory=list)
    texts: list[str | None] = dataclasses.field(default_factory=list)
    notes: dict[int, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    problems: Problems = dataclasses.field(default_factory=Problems)
    undesirable: set[int] = dataclasses.field(default_factory=set)

    def add(self, rows: Sequence[RenderedChat], question: int | None, text: str | None) -> None:
        self.copies.append(len(rows))
        for row in rows:
            if row.notes:
                self.notes[len(self.questions)] = row.notes
            self.questions.append(question)
            self.texts.append(text)


@dataclasses.dataclass
class EncodeChats(Operation):
    step = "ChatEncode"
    runs_python = True
    may_add_rows = True

    tokenizer: ShippedTokenizer
    settings: RenderSettings
    chat_info: ChatInfo
    tokenizer_info: TokenizerInfo | None = None
    fields: Fields = dataclasses.field(default_factory=Fields)
    text_output: str | None = None
    max_length: int | None = None
    too_long: TooLong = "fail"
    match_special: bool = False
    on_error: str = "fail"
    remarks: Sequence[Advice] = ()

    @property
    def inputs(self) -> None:
        return None

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        types = {IDS: pa.list_(pa.int32()), LOSS_MASK: MASK_TYPE, QUESTION: pa.int64()}
        return types | ({self.text_output: pa.string()} if self.text_output else {})

    @property
    def required_columns(self) -> list[str]:
        return [name for _, name in self.fields.named]

    @property
    def tokens(self) -> TokenColumns:
        mask = LossMask(LOSS_MASK, self.settings.train_on == "all", self.too_long)
        return TokenColumns(IDS, (LOSS_MASK,), self.tokenizer_info, mask, self.chat_info)

    @property
    def shipped_files(self) -> list[ShippedFile]:
        return [self.tokenizer.file]

    def setup(self, shipping_folders: Sequence[str]) -> None:
        self.tokenizer = self.tokenizer.also_in(shipping_folders)

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        tokenizer, outcome = chat_tokenizer(self.tokenizer), Outcome({})
        parts, found = list[EncodedChats](), _Found()
        for start in range(0, table.num_rows or 1, _CHATS_AT_ONCE):
            first_row = len(found.questions)
            parts.append(tokenizer.encode(self._render(table.slice(start, _CHATS_AT_ONCE), tokenizer, found)))
            outcome.problems |= {first_row + row: problem for row, problem in parts[-1].problems.items()}
        if len(found.questions) > len(found.copies):
            outcome.copies = np.array(found.copies)
        ids, mask = _as_columns(parts, tokenizer.engine.id_type)
        _set_aside_untrained(outcome, found, mask)
        notes, too_long = collections.Counter[str](), Problems()
        if self.max_length:
            ids, mask, too_long, notes["truncated_rows"] = fit(ids, mask, self.max_length, self.too_long)
            too_long = {row: problem for row, problem in too_long.items() if row not in outcome.problems}
            (outcome.undecided if self.too_long == "fail" else outcome.unfit).update(too_long)
        for row, own_notes in found.notes.items():
            if row not in outcome.problems and row not in too_long:
                notes.update(own_notes)
        questions = pa.array(found.questions, pa.int64())
        outcome.columns, outcome.notes = {IDS: ids, LOSS_MASK: mask, QUESTION: questions}, dict(notes)
        if self.text_output:
            outcome.columns[self.text_output] = pa.array(found.texts, pa.string())
        return outcome

    def _render(self, table: pa.Table, tokenizer: ChatTokenizer, found: _Found) -> list[RenderedChat]:
        """Gives the rows of some records, and adds the rest to `found`. One without a chat gets an empty row."""
        renderer, markers = renderer_for(tokenizer, self.settings)
        every_row = []
        for number, record in enumerate(records_in(table, self.fields)):
            rows, question, text = [_NO_ROW], None, None
            try:
                if chat := read_chat(record, self.fields, lambda number=number: _names_in(table, number)):  # type: ignore[misc]
                    rows = list(map(_mended, renderer.render(chat, None if self.match_special else markers)))
                    text = without_surrogates(all_text_of(chat))[0] if self.text_output else None
                    if text and len(rows) > 1 and len(text) * len(rows) > MAX_CHARACTERS:
                        raise too_many_rows()
                    question = _question_hash(chat)
                else:
                    found.undesirable.add(len(found.questions))
            except (BadChat, RecursionError) as error:
                rows, text = [_NO_ROW], None
                found.problems[len(found.questions)] = error.problem if isinstance(error, BadChat) else _TOO_DEEP
            found.add(rows, question, text)
            every_row += rows
        return every_row


def _set_aside_untrained(outcome: Outcome, found: _Found, mask: pa.Array) -> None:
    """Gives each row that trains nothing its reason, to be filtered or to be bad."""
    for row in np.flatnonzero(trained_counts(mask) == 0).tolist():
        if row not in found.undesirable:
            outcome.problems[row] = found.problems.get(row) or outcome.problems.get(row, _TRAINS_NOTHING)
    if found.undesirable:
        outcome.dropped = {_UNDESIRABLE: np.array(sorted(found.undesirable))}


def _mended(row: RenderedChat) -> RenderedChat:
    if row.text.isascii() or not (mended := without_surrogates(row.text))[1]:
        return row
    return row._replace(text=mended[0], notes={**row.notes, "replaced_surrogates": mended[1]})


def _question_hash(chat: Chat) -> int:
    digest = hashlib.sha256(question_of(chat).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)


def _names_in(table: pa.Table, row: int) -> list[str]:
    return [name for name in table.column_names if table[name][row].is_valid]


def _as_columns(parts: Sequence[EncodedChats], id_type: pa.DataType) -> tuple[pa.Array, pa.Array]:
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])).astype(np.int32)
    ids = np.concatenate([part.ids for part in parts], dtype=str(id_type), casting="unsafe")
    mask = np.concatenate([part.mask for part in parts])
    return pa.ListArray.from_arrays(offsets, ids), pa.ListArray.from_arrays(offsets, mask)
