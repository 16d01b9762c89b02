"""Says which tokenizer a job uses, and what its user should know of it."""

from collections.abc import Collection, Iterable

from transforms.errors import Advice
from transforms.job import TokenizerInfo

from .terminal import print_status
from .wording import as_flag, in_yaml


def choices_of(tokenizer: TokenizerInfo, is_for_chats: bool) -> str:
    """Such as: from tokenizer.json, no BOS, EOS </s> (2)."""
    markers = {"BOS": (tokenizer.bos_token, tokenizer.bos), "EOS": (tokenizer.eos_token, tokenizer.eos)}
    parts = [f"from {tokenizer.file}"] if tokenizer.file else []
    if is_for_chats and tokenizer.bos is tokenizer.eos is None:
        return ", ".join([*parts, "BOS and EOS as the template writes them"])
    for role, (name, number) in markers.items():
        parts.append(f"no {role}" if number is None else f"{role} {name} ({number})" if name else f"{role} {number}")
    return ", ".join(parts)


def print_remarks(tokenizer: TokenizerInfo, remarks: Iterable[Advice], flags: Collection[str]) -> None:
    for remark in remarks:
        print_status(f"{tokenizer.name}: {remark.worded(lambda it: as_flag(it, flags) or in_yaml(it))}.")
