"""From a tokenizer's files to its spec, and from that to its engine."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Sequence

from ..errors import Advice, ConfigError, Option
from .byte_bpe.engine import ByteBpeEngine
from .byte_bpe.merges_file import read_pair
from .byte_bpe.rank_file import read_ranks
from .byte_bpe.tekken import is_tekken, read_tekken
from .byte_bpe.tokenizer_json import read_byte_bpe
from .engine import Engine
from .file_choice import CHATS, Needs, choose_files
from .files.contents import FileFormat, TokenizerFiles
from .files.finding import Found, TokenizerName, locate
from .json_file.library import LibraryEngine, broken_part, read_for_library
from .json_file.parts import JsonDocument
from .metaspace.engine import CharacterBpeEngine, UnigramEngine
from .metaspace.spec import read_character_bpe, read_unigram
from .spec import Kind, NotCompiled
from .spm.engine import SpmEngine
from .spm.spec import read_model
from .tokenizer import Tokenizer
from .wordpiece.engine import WordPieceEngine, read_wordpiece

#: What reading raises for a file that is laid out otherwise than it expects, and the core for what it cannot hold.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def load_tokenizer(tokenizer: TokenizerName, *, pattern: str | None = None) -> Tokenizer:
    """Loads any tokenizer, or raises ConfigError naming the part that is broken or random.

    `tokenizer` is a Hub name (`name@revision` pins it), a folder, a file, a URL, or a pair: a vocabulary and its
    merges, as two paths or as a dict and a list of pairs. `pattern` is for tiktoken files: a family or a regex.

    >>> load_tokenizer("openai-community/gpt2").encode("Hello world")
    [15496, 995]
    """
    found = locate(tokenizer, pattern)
    files = choose_files(found)
    has_others = files.format is FileFormat.SENTENCEPIECE_MODEL and found.companions is not None
    return Tokenizer(build_engine(files), functools.partial(_other_engine, found, files.sha256) if has_others else None)


def load_as_used(
    tokenizer: TokenizerName, pattern: str | None, sha256: str, markers: Sequence[str | None] = ()
) -> Tokenizer:
    """From the files that a job with this BOS and EOS chose, if they are still there."""
    found = locate(tokenizer, pattern)
    files = found.files  # release 0.1.0 took these as they are
    if files.sha256 != sha256 and (files := choose_files(found, Needs.of("text", markers))).sha256 != sha256:
        with contextlib.suppress(ConfigError):
            if (files := choose_files(found, Needs(match_special=True))).sha256 != sha256:
                files = choose_files(found, CHATS)
    return Tokenizer(build_engine(files))


def _other_engine(found: Found, usual_sha256: str, needs: Needs) -> Engine | None:
    files = choose_files(found, needs)
    return None if files.sha256 == usual_sha256 else build_engine(files)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A large vocabulary is half a million small lists, and scanning them again and again doubles the time to load."""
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
    if is_tekken(document):
        return ByteBpeEngine(read_tekken(document))
    try:
        return _compiled_engine(document)
    except (NotCompiled, ConfigError, *_MALFORMED) as obstacle:
        if fault := broken_part(document):
            raise (obstacle if isinstance(obstacle, ConfigError) else fault) from None
        part = str(obstacle) if isinstance(obstacle, NotCompiled) else f"an unusual layout ({obstacle})"
    return LibraryEngine(read_for_library(document, part))


def _compiled_engine(document: JsonDocument) -> Engine:
    if document.kind is Kind.BYTE_BPE:
        return ByteBpeEngine(read_byte_bpe(document))
    if document.model_type == "BPE":
        return CharacterBpeEngine(read_character_bpe(document))
    if document.model_type == "Unigram":
        return UnigramEngine(read_unigram(document))
    if document.model_type == "WordPiece":
        return WordPieceEngine(read_wordpiece(document))
    raise NotCompiled(f"a {document.model_type} model")


_ENGINES: dict[FileFormat, Callable[[TokenizerFiles], Engine]] = {
    FileFormat.SENTENCEPIECE_MODEL: lambda files: SpmEngine(read_model(files)),
    FileFormat.TOKENIZER_JSON: _json_engine,
    FileFormat.RANK_FILE: lambda files: ByteBpeEngine(read_ranks(files)),
    FileFormat.VOCAB_AND_MERGES: lambda files: ByteBpeEngine(read_pair(files)),
}
