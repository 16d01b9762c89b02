"""Tells a file's split from the words of its path, such as `test` in `data/test-00000.parquet`."""

import re
from typing import NamedTuple

from ..dataset.folder import TRAIN
from ..inputs.cards import CardSplit, split_in_card

#: The words that the `datasets` library knows, each with our name for its split.
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_WORD = re.compile(r"[^-._ 0-9/=]+")


def words_of(path: str) -> list[str]:
    return _WORD.findall(path.lower())


def splits_among(words: list[str]) -> list[str]:
    """Gives each split that the words name, once and in their order."""
    return list(dict.fromkeys(_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD))


class SplitNames(NamedTuple):
    """How to tell the split of each file of one reader. It holds no list of files, since it travels to the workers."""

    shared_words: int = 0  # at the start of every path, which say nothing
    outermost_only: bool = False  # a folder names the split, and a file's own name is the title of a document
    of_all: str | None = None  # if given, the split of every file
    card: tuple[CardSplit, ...] = ()  # which decides for the files that it lists
    has_train: bool = True  # some file goes there

    def named_by(self, path: str) -> list[str]:
        if self.card and (name := split_in_card(self.card, path)):
            return self._split_of_card(name)
        if self.of_all:
            return [self.of_all]
        return splits_among(words_of(path)[self.shared_words :])[: 1 if self.outermost_only else None]

    def split_of(self, path: str) -> str:
        return next((split for split in self.named_by(path) if split != TRAIN), TRAIN)

    def _split_of_card(self, name: str) -> list[str]:
        """Beside a train, a split with a name of its own is held out under that name."""
        if known := splits_among(words_of(name)):
            return known
        has_train = any(TRAIN in splits_among(words_of(split.name)) for split in self.card)
        return [re.sub(r"^(?=_|rejects$)|\W", "x", name, flags=re.ASCII)] if has_train else []
