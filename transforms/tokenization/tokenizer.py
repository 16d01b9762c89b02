"""The public `Tokenizer`, and the choice of an engine for a tokenizer's files."""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa

from ..errors import Advice, ConfigError, DataError, Option
from . import byte_bpe
from .engine import Engine, Kind
from .file_choice import CHATS, PLAIN_TEXT, Needs, choose_files
from .files import FileFormat, TokenizerFiles
from .framing import Framing, Marker, SpecialTokens
from .json_file import JsonDocument
from .library import LibraryEngine, broken_part
from .locations import Found, TokenizerName, locate
from .metaspace import CharacterBpeEngine, UnigramEngine
from .spm import SpmEngine
from .vocabulary import NotCompiled
from .wordpiece import WordPieceEngine

#: What reading raises for a file that is laid out otherwise than it expects, and the core for what it cannot hold.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


class Tokenizer:
    """What `load_tokenizer` gives. Threads may share it, since each call borrows a word cache of its own."""

    #: The name that it was loaded by.
    name: str
    #: One more than the highest id, added tokens included.
    vocab_size: int
    #: What does the work: "compiled", "regex" (compiled, but pre-tokenized by a regex) or "library" (its reference).
    engine: str
    #: Of its files, as a manifest has it.
    sha256: str

    def __init__(self, files: TokenizerFiles, folder: Found | None = None) -> None:
        """Builds the engine. `folder` is that of a .model, which may have special tokens that the model lacks."""
        self._files, self._folder, self._engine = files, folder, build_engine(files)
        self.name, self.sha256 = files.name, files.sha256
        self.vocab_size, self.engine = len(self._engine.tokens), self._engine.implementation
        self._engines = {PLAIN_TEXT: self._engine}

    def __reduce__(self) -> tuple[object, ...]:
        return Tokenizer, (self._files, self._folder)

    def _engine_for(self, needs: Needs) -> Engine:
        if needs not in self._engines:
            files = choose_files(self._folder, needs) if self._folder else self._files
            self._engines[needs] = self._engine if files.sha256 == self.sha256 else build_engine(files)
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
        """Gives the tokens as the vocabulary spells them."""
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


def _ids_of(engine: Engine, texts: pa.Array, framing: Framing) -> pa.Array:
    encoded = engine.encode(texts, framing)
    for row, reason in encoded.failures.items():
        raise DataError(f"{engine.label.name} cannot encode the text at index {row}: {reason}")
    return encoded.ids


def load_tokenizer(tokenizer: TokenizerName, *, pattern: str | None = None) -> Tokenizer:
    """Loads any tokenizer, or raises ConfigError naming the part that is broken or random.

    `tokenizer` is a Hub name (`name@revision` pins it), a folder, a file, a URL, or a pair: a vocabulary and its
    merges, as two paths or as a dict and a list of pairs. `pattern` is for tiktoken files: a family or a regex.

    >>> load_tokenizer("openai-community/gpt2").encode("Hello world")
    [15496, 995]
    """
    found = locate(tokenizer, pattern)
    files = choose_files(found)
    return Tokenizer(files, found if files.format is FileFormat.SENTENCEPIECE_MODEL else None)


def load_as_used(
    tokenizer: TokenizerName, pattern: str | None, sha256: str, markers: Sequence[str | None] = ()
) -> Tokenizer:
    return Tokenizer(files_as_used(tokenizer, pattern, sha256, markers))


def files_as_used(
    tokenizer: TokenizerName, pattern: str | None, sha256: str, markers: Sequence[str | None]
) -> TokenizerFiles:
    """Finds the files that a job with this BOS and EOS chose, if they are still there."""
    found = locate(tokenizer, pattern)
    files = found.files  # release 0.1.0 took these as they are
    if files.sha256 != sha256 and (files := choose_files(found, Needs.of("text", markers))).sha256 != sha256:
        with contextlib.suppress(ConfigError):
            if (files := choose_files(found, Needs(match_special=True))).sha256 != sha256:
                files = choose_files(found, CHATS)
    return files


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, whose scans of a large vocabulary would double the time to load it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def build_engine(files: TokenizerFiles) -> Engine:
    if files.pattern is not None and files.format is not FileFormat.RANK_FILE:
        advice = Advice.of("Leave out {}, which is only for tiktoken files", Option("pattern"))
        raise ConfigError(f"{files.name} has its own way of pre-tokenizing.", advice=[advice])
    try:
        with _collector_paused():
            return _ENGINES[files.format](files)
    except ConfigError:
        raise
    except _MALFORMED as error:
        raise ConfigError(f"{files.name} is not a usable tokenizer: {error}") from error


def _json_engine(files: TokenizerFiles) -> Engine:
    document = JsonDocument(files)
    if byte_bpe.is_tekken(document):
        return byte_bpe.from_tekken(document)
    try:
        return _compiled_engine(document)
    except (NotCompiled, ConfigError, *_MALFORMED) as obstacle:
        if fault := broken_part(document):
            raise (obstacle if isinstance(obstacle, ConfigError) else fault) from None
        part = str(obstacle) if isinstance(obstacle, NotCompiled) else f"an unusual layout ({obstacle})"
    return LibraryEngine(document, part)


def _compiled_engine(document: JsonDocument) -> Engine:
    if document.kind is Kind.BYTE_BPE:
        return byte_bpe.from_json(document)
    engines = {"BPE": CharacterBpeEngine, "Unigram": UnigramEngine, "WordPiece": WordPieceEngine}
    if document.model_type not in engines:
        raise NotCompiled(f"a {document.model_type} model")
    return engines[document.model_type](document)


_ENGINES: dict[FileFormat, Callable[[TokenizerFiles], Engine]] = {
    FileFormat.SENTENCEPIECE_MODEL: SpmEngine,
    FileFormat.TOKENIZER_JSON: _json_engine,
    FileFormat.RANK_FILE: byte_bpe.from_ranks,
    FileFormat.VOCAB_AND_MERGES: byte_bpe.from_pair,
}
