"""Finds the tokenizer with which a dataset's ids can be shown as text."""

from transforms.dataset import FinishedDataset
from transforms.errors import ConfigError
from transforms.job import load_as_used
from transforms.tokenization import Tokenizer, load_tokenizer

from ..display.terminal import print_status


def decoder_for(dataset: FinishedDataset, override: str | None) -> Tokenizer | None:
    used = dataset.manifest.tokenizer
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
