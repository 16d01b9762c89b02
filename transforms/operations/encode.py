"""Text to the ids or pieces of a real tokenizer."""

import dataclasses
import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.measure import list_lengths
from ..data.text_checks import MILLION, TextCounts
from ..data.tokens import TokenColumns, TokenizerInfo
from ..errors import Advice
from ..storage.shipping import ShippedFile
from ..tokenization.engine import Engine, list_array
from ..tokenization.framing import Framing
from ..tokenization.shipping import ShippedTokenizer
from .operation import Operation, Outcome, text_column

EncodeOutput = Literal["ids", "pieces", "both"]

PIECES = "pieces"
# What Python's str.strip removes. Arrow's own idea of white space differs.
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


@dataclasses.dataclass
class EncodeText(Operation):
    step: str
    tokenizer: ShippedTokenizer
    framing: Framing
    tokenizer_info: TokenizerInfo | None = None
    column: str = "text"
    output_column: str = "input_ids"
    output: EncodeOutput = "ids"
    strip: bool = False
    on_error: str = "fail"
    declines_eos: bool = False
    #: "bos" and "eos", as far as the user has left their tokens to the model, and as far as the user asked for them.
    open_markers: frozenset[str] = frozenset()
    wanted_markers: frozenset[str] = frozenset()
    checks_markers: bool = False
    max_unknown: float = 1
    remarks: Sequence[Advice] = ()

    @property
    def inputs(self) -> list[str]:
        return [self.column]

    @property
    def output_types(self) -> dict[str, pa.DataType]:
        types = {}
        if self.output != "pieces":
            types[self.output_column] = pa.list_(pa.int32())
        if self.output != "ids":
            types[PIECES] = pa.list_(pa.string())
        return types

    @property
    def tokens(self) -> TokenColumns | None:
        return None if self.output == "pieces" else TokenColumns(self.output_column, tokenizer=self.tokenizer_info)

    @property
    def runs_documents_together(self) -> bool:
        return self.framing.bos is None and self.framing.eos is None and not self.declines_eos

    @property
    def shipped_files(self) -> list[ShippedFile]:
        return [self.tokenizer.file]

    def framed_like(self, earlier: TokenizerInfo) -> Self:
        """Takes the BOS and EOS of a dataset of the same tokenizer, unless the user has chosen others."""
        assert self.tokenizer_info
        markers: dict[str, Any] = {role: getattr(earlier, role) for role in self.open_markers}
        markers = {
            role: token for role, token in markers.items() if token is not None or role not in self.wanted_markers
        }
        names: dict[str, Any] = {
            f"{role}_token": self.tokenizer.load().name_of(token) for role, token in markers.items()
        }
        return dataclasses.replace(
            self,
            framing=dataclasses.replace(self.framing, **markers),
            tokenizer_info=dataclasses.replace(self.tokenizer_info, **markers, **names),
        )

    def setup(self, shipping_folders: Sequence[str]) -> None:
        # It is loaded only when rows come: a job that restarts after it finished has none, and no staging either.
        self.tokenizer = self.tokenizer.also_in(shipping_folders)

    def compute(self, columns: Mapping[str, pa.Array], table: pa.Table) -> Outcome:
        engine = self.tokenizer.load()
        texts, problems = text_column(self.column, columns[self.column], table)
        texts = pc.utf8_trim(texts, _WHITE_SPACE) if self.strip else texts
        ids, truncated, _ = encoded = engine.encode(texts, self.framing)
        problems |= encoded.problems()
        if self.framing.match_special:
            ids = _without_doubled_markers(ids, self.framing, self.open_markers)
        notes, lengths = {"truncated_rows": truncated}, np.maximum(list_lengths(ids) - self.framing.marker_count, 0)
        if self.output != "pieces":
            notes |= self._counts(engine, texts, ids, lengths, len(problems))
        if self.framing.marker_count and np.count_nonzero(lengths) < len(ids) - ids.null_count:
            rows = pa.array(np.arange(len(ids)), mask=lengths == 0)  # BOS and EOS alone are no document
            texts, ids = texts.take(rows), ids.take(rows)

        outcome = Outcome({}, problems, notes)
        if self.output != "pieces":
            outcome.columns[self.output_column] = ids
        if self.output != "ids":
            outcome.columns[PIECES] = engine.pieces(texts, ids, self.framing)
        return outcome

    def _counts(self, engine: Engine, texts: pa.Array, ids: pa.Array, lengths: np.ndarray, bad: int) -> dict[str, int]:
        """Gives the notes for the manifest, and those for the writer's checks."""
        unknown = dropped = engine.count_dropped(texts)
        if engine.unknown is not None:
            unknown += int(np.count_nonzero(ids.values.to_numpy() == engine.unknown))
            unknown -= (len(ids) - ids.null_count) * [self.framing.bos, self.framing.eos].count(engine.unknown)
        documents, tokens = int(np.count_nonzero(lengths)), int(lengths.sum()) + dropped
        allowed = round(self.max_unknown * MILLION) * tokens
        counts = TextCounts(documents, 0 if dropped else len(ids) - documents - bad, tokens, unknown, allowed)
        markers, example = np.zeros(0, np.int64) if self.framing.match_special else engine.count_markers(texts), None
        if self.checks_markers and markers.any():
            example = statistics.mode(engine.marker_pattern.findall(texts[int(markers.argmax())].as_py()))
            counts = counts._replace(
                markers=int(markers.sum()),
                documents_with_markers=int(np.count_nonzero(markers)),
                tokens_with_markers=int(lengths[markers > 0].sum()),
            )
        return {
            "markers_in_text": int(markers.sum()),
            "unknown_tokens": unknown,
            **counts.as_notes(self.column, example),
        }


def _without_doubled_markers(ids: pa.Array, framing: Framing, roles: Collection[str]) -> pa.Array:
    """Takes the added BOS or EOS off each row whose text has its own there, as text from a chat template has."""
    values, offsets = ids.values.to_numpy(), ids.offsets.to_numpy()
    has_text, doubled = np.diff(offsets) > framing.marker_count, [np.zeros(0, np.int64)]
    for role, added, inward in (("bos", offsets[:-1][has_text], 1), ("eos", offsets[1:][has_text] - 1, -1)):
        if role in roles and getattr(framing, role) is not None:
            doubled.append(added[values[added + inward] == values[added]])
    places = np.sort(np.concatenate(doubled))
    return list_array(offsets - places.searchsorted(offsets), pa.array(np.delete(values, places)), ids)
