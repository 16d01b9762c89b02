"""The public face of an engine."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from ..errors import DataError
from .engine import Engine
from .file_choice import PLAIN_TEXT, Needs
from .framing import Framing, Marker, SpecialTokens


def _ids_of(engine: Engine, texts: pa.Array, framing: Framing) -> pa.Array:
    encoded = engine.encode(texts, framing)
    for row, reason in encoded.failures.items():
        raise DataError(f"{engine.name} cannot encode the text at index {row}: {reason}")
    return encoded.ids


class Tokenizer:
    """Made by `load_tokenizer`. Safe to share between threads: each call borrows a word cache of its own."""

    #: The name that it was loaded by.
    name: str
    #: One more than the highest id, added tokens included.
    vocab_size: int
    #: What does the work: "compiled", "regex" (compiled, but pre-tokenized by a regex) or "library" (its reference).
    engine: str
    #: Of its files, as a manifest has it.
    sha256: str

    def __init__(self, engine: Engine, other_engine: Callable[[Needs], Engine | None] | None = None) -> None:
        """A folder may have special tokens that its .model lacks. `other_engine` then gives one that has them."""
        self.name, self.vocab_size, self.engine = engine.name, len(engine.tokens), engine.implementation
        self.sha256, self._engine, self._other_engine = engine.sha256, engine, other_engine
        self._engines = {PLAIN_TEXT: engine}

    def _engine_for(self, needs: Needs) -> Engine:
        if needs not in self._engines:
            self._engines[needs] = (self._other_engine and self._other_engine(needs)) or self._engine
        return self._engines[needs]

    def encode(
        self, text: str, *, bos: Marker = None, eos: Marker = None, special_tokens: SpecialTokens = "text"
    ) -> list[int]:
        if isinstance(text, list | tuple):
            raise TypeError("encode takes one string. For several, use encode_batch.")
        return self.encode_batch([text], bos=bos, eos=eos, special_tokens=special_tokens)[0].as_py()

    def encode_batch(
        self,
        texts: pa.Array | pa.ChunkedArray | Sequence[str | None],
        *,
        bos: Marker = None,
        eos: Marker = None,
        special_tokens: SpecialTokens = "text",
    ) -> pa.Array:
        """Encodes on the calling thread, without the GIL. Gives an Arrow list array, null where the text is."""
        if isinstance(texts, str):
            raise TypeError("encode_batch takes a list of strings. For one string, use encode.")
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            texts = pa.array(texts, pa.large_string())
        texts = texts.cast(pa.large_string())
        whole = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        engine = self._engine_for(Needs.of(special_tokens, (bos, eos)))
        return _ids_of(engine, whole, engine.framing(bos, eos, None, special_tokens))

    def pieces(self, text: str) -> list[str]:
        """The tokens as the vocabulary spells them."""
        texts = pa.array([text], pa.large_string())
        return self._engine.pieces(texts, _ids_of(self._engine, texts, Framing()), Framing())[0].as_py()

    def decode(self, ids: Iterable[int]) -> str:
        every = ids.to_pylist() if isinstance(ids, pa.Array) else [int(token) for token in ids]
        engine = self._engine_for(Needs(match_special=max(every, default=0) >= self.vocab_size))
        for token in every:
            if not 0 <= token < len(engine.tokens) or engine.tokens[token] is None:
                raise ValueError(f"{token} is not an id of {self.name}")
        return engine.decode(every)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.name}: {self.vocab_size:,} ids, {self.engine}>"
