"""Chats to the ids of a model's own template, with a loss mask."""

import collections
import dataclasses
import re
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..chat.encoding import ChatTokenizer, EncodedChats
from ..chat.layouts import fields_for, read_chat
from ..chat.messages import BadChat
from ..chat.records import columns_in, records_of, without_surrogates
from ..chat.rendering import RenderedChat, Renderer, RenderSettings
from ..chat.typed_markers import markers_to_keep_as_text, odd_markers
from ..data.masks import LOSS_MASK, MASK_TYPE, fit, trained_counts
from ..data.problems import Problem, Problems
from ..data.tokens import ChatInfo, LossMask, TokenColumns, TokenizerInfo, TooLong
from ..errors import Advice
from ..storage.shipping import ShippedFile
from ..tokenization.shipping import ShippedTokenizer
from .operation import Operation, Outcome

IDS = "input_ids"

_CHATS_AT_ONCE = 512  # as Python objects, they take ten times the room
_BAD = RenderedChat("", [], [], {})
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


@dataclasses.dataclass
class EncodeChats(Operation):
    step = "ChatEncode"
    runs_python = True

    tokenizer: ShippedTokenizer
    settings: RenderSettings
    chat_info: ChatInfo
    tokenizer_info: TokenizerInfo | None = None
    column: str | None = None
    max_length: int | None = None
    too_long: TooLong = "reject"
    match_special: bool = False
    on_error: str = "fail"
    remarks: Sequence[Advice] = ()

    @property
    def inputs(self) -> None:
        return None

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        return {IDS: pa.list_(pa.int32()), LOSS_MASK: MASK_TYPE}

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
        parts, notes_by_row = [], []
        for start in range(0, table.num_rows or 1, _CHATS_AT_ONCE):
            chats = self._render(table, start, tokenizer, outcome.problems)
            parts.append(tokenizer.encode(chats))
            outcome.problems = {start + row: it for row, it in parts[-1].problems.items()} | outcome.problems
            notes_by_row += [chat.notes for chat in chats]
        ids, mask = _as_columns(parts, tokenizer.engine.id_type)
        empty = np.flatnonzero(trained_counts(mask) == 0).tolist()
        outcome.problems = dict.fromkeys(empty, _TRAINS_NOTHING) | outcome.problems
        notes: collections.Counter[str] = collections.Counter()
        if self.max_length:
            ids, mask, outcome.unfit, notes["truncated_rows"] = fit(ids, mask, self.max_length, self.too_long)
        for row, own_notes in enumerate(notes_by_row):
            if any(own_notes.values()) and row not in outcome.problems and row not in outcome.unfit:
                notes.update(own_notes)
        outcome.columns, outcome.notes = {IDS: ids, LOSS_MASK: mask}, dict(notes)
        return outcome

    def _render(self, table: pa.Table, start: int, tokenizer: ChatTokenizer, problems: Problems) -> list[RenderedChat]:
        renderer, markers = self._renderer(tokenizer)
        rows, column, parent = table.slice(start, _CHATS_AT_ONCE), self.column, ""
        if column and column not in table.column_names:  # its neighbours, such as tools, are beside it
            parent, slash, column = column.rpartition("/")
            parent += slash
        chats = []
        for row, record in enumerate(records_of(columns_in(rows, parent, fields_for(column)), rows.num_rows), start):
            try:
                chat = renderer.render(read_chat(record, column, lambda row=row: _names_in(table, row)), markers)  # type: ignore[misc]
            except BadChat as bad:
                chat, problems[row] = _BAD, bad.problem
            if not chat.text.isascii() and (mended := without_surrogates(chat.text))[1]:
                chat = chat._replace(text=mended[0], notes={**chat.notes, "replaced_surrogates": mended[1]})
            chats.append(chat)
        return chats

    def _renderer(self, tokenizer: ChatTokenizer) -> tuple[Renderer, re.Pattern[str] | None]:
        key = self.tokenizer.sha256, self.settings, self.match_special
        if getattr(_per_thread, "key", None) != key:
            renderer = Renderer(self.settings, odd_markers(tokenizer.added))
            markers = None if self.match_special else markers_to_keep_as_text(tokenizer.added, renderer.habits().sample)
            _per_thread.key, _per_thread.made = key, (renderer, markers)
        return _per_thread.made


def _names_in(table: pa.Table, row: int) -> list[str]:
    return [name for name in table.column_names if table[name][row].is_valid]


def _as_columns(parts: Sequence[EncodedChats], id_type: pa.DataType) -> tuple[pa.Array, pa.Array]:
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])).astype(np.int32)
    ids = np.concatenate([part.ids for part in parts], dtype=str(id_type), casting="unsafe")
    mask = np.concatenate([part.mask for part in parts])
    return pa.ListArray.from_arrays(offsets, ids), pa.ListArray.from_arrays(offsets, mask)
