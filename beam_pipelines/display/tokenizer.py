"""Says which tokenizer a job uses and what its user should know of it, and shows a dataset's ids as text."""

from collections.abc import Collection, Iterable

from transforms.errors import Advice, ConfigError
from transforms.job import TokenizerInfo, load_as_used
from transforms.tokenization import Tokenizer, load_tokenizer

from .terminal import print_status
from .wording import as_flag, in_yaml


def choices_of(tokenizer: TokenizerInfo, is_for_chats: bool) -> str:
    """Words a tokenizer's file and markers, such as: from tokenizer.json, no BOS, EOS </s> (2)."""
    markers = {"BOS": (tokenizer.bos_token, tokenizer.bos), "EOS": (tokenizer.eos_token, tokenizer.eos)}
    parts = [f"from {tokenizer.file}"] if tokenizer.file else []
    if is_for_chats and tokenizer.bos is tokenizer.eos is None:
        return ", ".join([*parts, "BOS and EOS as the template writes them"])
    for role, (name, number) in markers.items():
        parts.append(f"no {role}" if number is None else f"{role} {name} ({number})" if name else f"{role} {number}")
    return ", ".join(parts)


def print_remarks(tokenizer: TokenizerInfo, remarks: Iterable[Advice], flags: Collection[str]) -> None:
    for remark in remarks:
        print_status(f"{tokenizer.name}: {remark.worded(lambda option: as_flag(option, flags) or in_yaml(option))}.")


def decoder_for(used: TokenizerInfo | None, override: str | None) -> Tokenizer | None:
    """Loads the tokenizer that the user named, or else the one that a job used. Gives None if that has gone."""
    location = override or (used.location if used else None)
    if not location:
        return None
    try:
        if used:
            tokenizer = load_as_used(location, used.pattern, used.sha256, (used.bos_token, used.eos_token))
        else:
            tokenizer = load_tokenizer(location)
    except ConfigError as error:
        if override:
            raise
        print_status(f"Showing ids, not text. {error.reason} Name it with --tokenizer.")
        return None
    if used and tokenizer.sha256 != used.sha256:
        print_status(f"The files of {tokenizer.name} are not those that the job used, so the text may be wrong.")
    return tokenizer


def decoded(decoder: Tokenizer | None, ids: list[int]) -> str:
    """Gives the text of ids, or without a decoder their numbers."""
    if decoder is None:
        return "".join(f"{number} " for number in ids)
    try:
        return decoder.decode(ids)
    except ValueError as error:
        raise ConfigError(f"The dataset cannot be decoded: {error}. Name its tokenizer with --tokenizer.") from None
