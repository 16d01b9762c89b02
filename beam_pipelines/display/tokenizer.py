"""Says which tokenizer a job uses and what its user should know of it, and shows a dataset's ids as text."""

import itertools
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence

from transforms.errors import Advice, ConfigError
from transforms.job import TokenizerInfo, load_as_used
from transforms.tokenization import Tokenizer, load_tokenizer

from .terminal import as_shown, print_status
from .wording import as_flag, in_yaml

_IN_COLOUR = "\x1b[4;32m", "\x1b[0m"  # underlined too, so that trained white space shows
_PLAIN = "[train]", "[/train]"
_POINTERS = ">>>", "<<<"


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


def print_masked(
    decode: Callable[[list[int]], str], ids: Sequence[int], mask: Sequence[int], pointed: int | None = None
) -> None:
    """Prints ids as `print_text` would their text. The token at the place `pointed` is set between arrows."""
    ids, (opening, closing) = list(ids), _IN_COLOUR if _has_colour() else _PLAIN
    marks = []
    for place, (before, now) in enumerate(itertools.pairwise([0, *mask, 0])):
        if pointed is not None and place == pointed + 1:
            marks.append((place, _POINTERS[1]))
        if before != now:
            marks.append((place, opening if now else closing))
        if place == pointed:
            marks.append((place, _POINTERS[0]))
    texts = text_between(decode, ids, [place for place, _ in marks])
    print("".join(as_shown(text) + mark for text, (_, mark) in zip(texts, [*marks, (0, "")], strict=True)))


def text_between(decode: Callable[[list[int]], str], ids: list[int], places: Sequence[int]) -> list[str]:
    """Decodes ids, and cuts the text at these places among them. A character that is cut goes to the later part.

    A run of ids may decode differently by itself: it can begin within a character, or lose a leading space.
    """
    text = decode(ids)
    cuts = (_agreement(decode(ids[:place]), text) for place in places)
    return [text[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(cuts, max), len(text)])]


def _agreement(start: str, text: str) -> int:
    """Counts the characters that both begin with."""
    return len(start) if text.startswith(start) else len(os.path.commonprefix([start, text]))  # noqa: RUF071


def _has_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
