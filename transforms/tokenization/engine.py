"""What encodes text: the part that all kinds of tokenizer share."""

import abc
import enum
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..data.problems import Problem, Problems
from ..errors import Advice, ConfigError, Option, did_you_mean, listed, quoted
from .core import _core
from .files import TokenizerLabel
from .framing import END_MARKERS, START_MARKERS, Framing, Marker, SpecialTokens, ends_a_turn
from .vocabulary import AddedToken, with_added


class Kind(enum.Enum):
    BYTE_BPE = "byte-level BPE"
    SENTENCEPIECE = "SentencePiece"
    OTHER = "other"


class Encoded(NamedTuple):
    ids: pa.Array
    truncated: int
    #: Why the tokenizer has no ids for a text, by its row. Only a file without a usable unknown token has such texts.
    failures: Mapping[int, str] = {}

    def problems(self) -> Problems:
        kind = "the tokenizer cannot encode the text"
        return {row: Problem(kind, f"{kind}: {reason}") for row, reason in self.failures.items()}


def list_array(offsets: NDArray[np.int64], values: pa.Array, texts: pa.Array) -> pa.Array:
    """Makes lists that are null where the text is."""
    mask = texts.is_null() if texts.null_count else None
    if len(values) < 2**31:
        return pa.ListArray.from_arrays(offsets.astype(np.int32), values, mask=mask)
    return pa.LargeListArray.from_arrays(offsets, values, mask=mask)


def count_in(texts: pa.Array, counter: _core.MarkerCounter) -> NDArray[np.int64]:
    counts = np.empty(len(texts), np.int64)
    counter.count(texts, counts)
    return counts


class Engine(abc.ABC):
    """A loaded tokenizer. Threads may share it, since each call borrows a word cache of its own."""

    def __init__(
        self, label: TokenizerLabel, tokens: Sequence[str | None], added: Sequence[AddedToken], kind: Kind
    ) -> None:
        self.label, self.kind, self.implementation = label, kind, "compiled"
        self.why_slow: str | None = None
        #: As the vocabulary spells them, by id.
        self.tokens = with_added(tokens, added)
        #: Those that are cut out of a text before the model sees it.
        self.added_tokens = added
        self.id_type = pa.uint16() if len(self.tokens) <= 2**16 else pa.uint32()
        #: The id that stands for text which the model cannot spell, if there is one.
        self.unknown: int | None = None
        self.uses_vector_code = True
        self._special = {token.content: token.id for token in added if token.special}
        self._model: _core.Model
        self._idle_encoders: list[_core.Encoder] = []
        self._require_stated_ids(lambda token: not token["special"])

    def _require_stated_ids(self, is_used: Callable[[Mapping[str, Any]], bool]) -> None:
        """Refuses a config that gives a token another id than the vocabulary does, if the job uses that token."""
        for token in filter(is_used, self.label.folder_tokens()):
            name, stated = token["content"], token["id"]
            if self.tokens[stated : stated + 1] != [name]:
                found = self.tokens.index(name) if name in self.tokens else "none"
                raise ConfigError(
                    f"The files of {self.label.name} disagree: the added token {quoted(name)} is said to have the id "
                    f"{stated}, and the vocabulary gives it {found}."
                )

    @abc.abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    def texts(self, ids: pa.Array, cuts: NDArray[np.int64]) -> tuple[NDArray[np.int64], pa.Buffer]:
        """Decodes the ids between each cut and the next, as offsets and bytes. A special token becomes a space."""
        every, special, texts = ids.to_numpy(), set(self._special.values()), []
        for start, end in itertools.pairwise(cuts):
            runs = itertools.groupby(every[start:end].tolist(), special.__contains__)
            texts.append("".join(" " if is_special else self.decode(list(run)) for is_special, run in runs))
        _, offsets, content = pa.array(texts, pa.large_string()).buffers()
        return np.frombuffer(offsets, np.int64, len(cuts)), content

    def encode(self, texts: pa.Array, framing: Framing) -> Encoded:
        try:
            encoder = self._idle_encoders.pop()
        except IndexError:
            encoder = _core.Encoder(self._model, wide=self.id_type == pa.uint32(), vector=self.uses_vector_code)
        offsets = np.empty(len(texts) + 1, np.int64)
        buffer, truncated = encoder.encode(texts, offsets, **vars(framing))
        self._idle_encoders.append(encoder)  # not after a failure, which may have left its cache half updated
        values = pa.Array.from_buffers(self.id_type, int(offsets[-1]), [None, buffer])
        return Encoded(list_array(offsets, values, texts), truncated)

    def forget_words(self) -> None:
        """Frees the word caches that no call is using."""
        self._idle_encoders.clear()

    @functools.cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.tokens, pa.string())

    def pieces(self, texts: pa.Array, ids: pa.Array, framing: Framing) -> pa.Array:
        return list_array(ids.offsets.to_numpy(), pc.take(self._spellings, ids.values), texts)

    def framing(self, bos: Marker, eos: Marker, max_length: int | None, special_tokens: SpecialTokens) -> Framing:
        if special_tokens not in ("text", "match"):
            raise ConfigError(f'special_tokens is "text" or "match", not {special_tokens!r}.')
        first, last = self._marker("bos", bos), self._marker("eos", eos)
        markers = (self.name_of(first), self.name_of(last))
        self._require_stated_ids(lambda token: special_tokens == "match" or token["content"] in markers)
        framing = Framing(first, last, max_length and min(max_length, 2**40), special_tokens == "match")
        if max_length is not None and max_length <= framing.marker_count:
            raise ConfigError(f"max_length={max_length} leaves no room for any text.")
        return framing

    def document_markers(self, bos: Marker, eos: Marker) -> tuple[Marker, Marker]:
        """Gives the BOS and EOS with which a job frames documents as the model's own were framed.

        With an EOS, a BOS that is not given follows the model. `eos=True` is never the end of a chat's turn.
        """
        if bos is None and eos:
            bos = self.adds_bos
        if eos is not True or not ends_a_turn(turn_end := self.name_of(self._marker("eos", eos)) or ""):
            return bos, eos
        if len(ends := [name for name in END_MARKERS if name in self._special]) != 1:
            raise ConfigError(
                f"The EOS of {self.label.name} is {turn_end}, which ends a chat's turn, and its files do not say which "
                f"token ends a document. Its special tokens: {listed(ends or self._special)}.",
                "eos",
                advice=[Advice.of("Name one with {}", Option("eos", "NAME"))],
            )
        return bos, ends[0]

    @property
    def adds_bos(self) -> bool:
        """Whether the model's own files put a BOS before a text."""
        stated = self.label.settings.get("add_bos_token")
        return stated if isinstance(stated, bool) else self._has_bos_by_default()

    def _has_bos_by_default(self) -> bool:
        is_converted = self.label.file_name.endswith(".model")  # then it has no post-processor that could say
        return "bos" in self.label.processor_adds or (is_converted and START_MARKERS[0] in self._special)

    def remarks(self) -> list[Advice]:
        """Gives what a user should know before a job runs."""
        return [Advice(f"{self.why_slow}. The ids are the same")] if self.why_slow else []

    def name_of(self, token: int | None) -> str | None:
        return None if token is None else self.tokens[token]

    @property
    def _typed_markers(self) -> list[str]:
        """The special tokens, longest first, and the marker that parts the documents of many a corpus."""
        return sorted({*self._special, END_MARKERS[0]}, key=len, reverse=True)

    @functools.cached_property
    def _marker_counter(self) -> _core.MarkerCounter:
        return _core.MarkerCounter([name.encode() for name in self._typed_markers])

    def count_markers(self, texts: pa.Array) -> NDArray[np.int64]:
        """Counts the special tokens that are typed in each text."""
        return count_in(texts, self._marker_counter)

    @functools.cached_property
    def marker_pattern(self) -> re.Pattern[str]:
        """A pattern that matches what `count_markers` counts."""
        return re.compile("|".join(map(re.escape, self._typed_markers)))

    def count_dropped(self, texts: pa.Array) -> int:
        """Counts the bytes or characters that get no id at all, not even that of the unknown token."""
        return 0

    def _own_marker(self, role: str) -> int | None:
        """Gives the id that the model file itself has for "bos" or "eos"."""
        return None

    def _marker(self, role: str, wanted: Marker) -> int | None:
        if wanted is None or wanted is False:
            return None
        if isinstance(wanted, str):
            if wanted not in self._special and wanted not in self.tokens:
                hint = did_you_mean(wanted, self._special) or f" Its special tokens: {listed(self._special)}."
                raise ConfigError(f"{role}={quoted(wanted)} is not a token of {self.label.name}.{hint}")
            return self._special[wanted] if wanted in self._special else self.tokens.index(wanted)
        if (own := self._own_marker(role)) is not None:
            return own
        if (configured := self.label.configured_token(role)) is not None:
            return self._marker(role, configured)
        if 0 <= (added := self.label.processor_adds.get(role, -1)) < len(self.tokens):
            return added
        known = [name for name in (START_MARKERS if role == "bos" else END_MARKERS) if name in self._special]
        if role == "bos" and not known and END_MARKERS[0] in self._special:
            known = [END_MARKERS[0]]  # GPT-2 uses one marker for both
        if len(known) != 1:
            raise ConfigError(
                f"{role}=True, but {self.label.name} has {'several possible' if known else 'no'} {role.upper()} "
                f"token{'s' if known else ''}. Name one, from: {listed(known or self._special)}."
            )
        return self._special[known[0]]
