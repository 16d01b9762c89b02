"""Decides which of a folder's files give its ids, and keeps of the others what has a say."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from ..errors import ConfigError, quoted
from .companions import ROLES, SAVE_AS_JSON, AddedEntry, Companions
from .files import FileFormat, TokenizerFile, TokenizerFiles
from .framing import Marker
from .json_file import JsonParts
from .locations import Found, TokenizerName, locate
from .spm_file import SpmFile, as_json, can_be_json, has_token, other_numbering, prepares_text_otherwise, read_spm_file
from .wordpiece import words_as_json

_CONTENT = re.compile(rb'"content"\s*:\s*("(?:[^"\\]|\\.)*")')
# In their code, these classes shift the ids of their .model, or change the text before it gets there.
_RENUMBERING_CLASSES = re.compile(
    r"xlm.?roberta|camembert|mbart|nllb|m2m.?100|pegasus|barthez|plbart|xglm|seamless|mluke", re.IGNORECASE
)
_NORMALIZING_CLASSES = re.compile(r"albert|xlnet|siglip(?!2)|fnet|cpm", re.IGNORECASE)


class Needs(NamedTuple):
    """What a job asks of a folder's special tokens, which its .model may lack."""

    match_special: bool = False
    markers: frozenset[str] = frozenset()
    #: Text follows markers, where `sentencepiece` and `transformers` put spaces differently.
    as_transformers: bool = False

    @classmethod
    def of(cls, special_tokens: str, markers: Iterable[Marker]) -> Self:
        if special_tokens == "match":  # that takes in every marker
            return cls(match_special=True)
        return cls(markers=frozenset(marker for marker in markers if isinstance(marker, str)))


PLAIN_TEXT = Needs()
CHATS = Needs(match_special=True, as_transformers=True)


def find_files(source: TokenizerName, pattern: str | None = None, needs: Needs = PLAIN_TEXT) -> TokenizerFiles:
    return choose_files(locate(source, pattern), needs)


def choose_files(found: Found, needs: Needs = PLAIN_TEXT) -> TokenizerFiles:
    if found.companions is None:
        return found.files
    files, companions = found.files, Companions(found.companions)
    match files.format:
        case FileFormat.SENTENCEPIECE_MODEL:
            try:
                return _for_model(files, companions, needs)
            except (AttributeError, LookupError, TypeError) as error:
                raise ConfigError(f"{files.paths['numbering']} is not laid out as a vocabulary ({error!r}).") from None
        case FileFormat.TOKENIZER_JSON:
            return _for_json(files, companions)
        case FileFormat.VOCAB_AND_MERGES:
            return _for_pair(files, companions)
        case FileFormat.WORD_LIST:
            return _for_words(files, companions)
    return files.with_folder(companions.summary(companions.added_tokens()))


def _for_json(files: TokenizerFiles, companions: Companions) -> TokenizerFiles:
    added = companions.added_tokens()
    # Parsing the whole file would double the time to load it.
    contents = _CONTENT.findall(files["json"].content) if added else []
    listed = {json.loads(content.decode(errors="replace"), strict=False) for content in contents}
    return files.with_folder(companions.summary(token for token in added if token["content"] not in listed))


def _for_pair(files: TokenizerFiles, companions: Companions) -> TokenizerFiles:
    companions.assume_class_defaults()
    ids = {name: number for name, number in files["vocab"].json_object().items() if type(number) is int and number >= 0}
    summary = companions.summary(companions.added_tokens(ids), tokenizer_class=companions.tokenizer_class())
    return files.with_folder(summary)


def _for_words(files: TokenizerFiles, companions: Companions) -> TokenizerFiles:
    companions.assume_class_defaults()
    converted = words_as_json(files["words"], companions)
    added = companions.added_tokens(converted.json_object()["model"]["vocab"])
    return _as_json_files(files, converted).with_folder(companions.summary(added))


def _for_model(files: TokenizerFiles, companions: Companions, needs: Needs) -> TokenizerFiles:
    """Chooses the .model where it is the whole truth, and else a tokenizer.json: the folder's, or one made of it."""
    model, numbering = read_spm_file(files["model"]), files.get("numbering")
    whole = numbering.json_object() if numbering else {}
    added = companions.added_tokens()
    if numbering and isinstance(whole.get("model"), dict):
        added += whole.get("added_tokens") or []
        if (
            needs.as_transformers
            or _says_more(JsonParts(whole), model, companions, added)
            or _lacking(model, added, needs)
        ):
            return _for_json(_as_json_files(files, numbering), companions)
    else:
        _refuse_what_only_code_knows(files.name, companions, other_numbering(model, whole, added))
        lacking, converts = _lacking(model, added, needs), needs.as_transformers and can_be_json(model)
        if lacking or converts or companions.config.get("add_prefix_space") not in (None, model.add_dummy_space):
            return _converted(files, model, companions, lacking)

    other_roles = _other_roles(model, companions)
    names = needs.markers.difference(model.pieces).union(map(companions.marker, other_roles))
    markers = {token["content"]: token for token in added if token["content"] in names}
    return files.with_folder(companions.summary(markers.values(), other_roles)) if other_roles or markers else files


def _other_roles(model: SpmFile, companions: Companions) -> list[str]:
    return [role for role in ROLES if companions.marker(role) not in (None, model.marker(role))]


def _lacking(model: SpmFile, added: list[AddedEntry], needs: Needs) -> list[AddedEntry]:
    """Gives the tokens that this job could match, and the model would not."""
    return [token for token in added if (needs.match_special or not token["special"]) and not has_token(model, token)]


def _says_more(document: JsonParts, model: SpmFile, companions: Companions, added: list[AddedEntry]) -> bool:
    from_processor = {role: number for role, number in document.processor_adds.items() if not companions.marker(role)}
    return bool(
        other_numbering(model, document.model["vocab"], added)
        or prepares_text_otherwise(model, document)
        or _other_roles(model, companions)
        or any(model.pieces[number : number + 1] != [model.marker(role)] for role, number in from_processor.items())
    )


def _refuse_what_only_code_knows(name: str, companions: Companions, renumbered: str | None) -> None:
    kind = companions.tokenizer_class() or ""
    if renumbered or _RENUMBERING_CLASSES.match(kind):
        fault = f"numbers its tokens differently from its own SentencePiece model ({renumbered or f'it is for {kind}'})"
    elif companions.config.get("do_lower_case"):
        fault = "changes the text before its SentencePiece model gets it (do_lower_case)"
    elif _NORMALIZING_CLASSES.match(kind):
        fault = f"changes the text before its SentencePiece model gets it (it is for {kind})"
    else:
        return
    raise ConfigError(f"{name} {fault}, and has no tokenizer.json.", advice=[SAVE_AS_JSON])


def _converted(
    files: TokenizerFiles, model: SpmFile, companions: Companions, lacking: list[AddedEntry]
) -> TokenizerFiles:
    if not can_be_json(model):
        what = f"the token {quoted(lacking[0]['content'])}" if lacking else "the setting add_prefix_space"
        raise ConfigError(
            f"{files.name} adds {what} to its SentencePiece model, and has no tokenizer.json that says how the two "
            "work together.",
            advice=[SAVE_AS_JSON],
        )
    converted = TokenizerFile(files.paths["model"], as_json(model, companions.config))
    return _as_json_files(files, converted).with_folder(companions.summary(companions.added_tokens()))


def _as_json_files(files: TokenizerFiles, file: TokenizerFile) -> TokenizerFiles:
    kept = {"json": file} | ({"config": config} if (config := files.get("config")) else {})
    return TokenizerFiles(files.name, kept, files.pattern)
