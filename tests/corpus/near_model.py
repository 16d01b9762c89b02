"""What near-deduplication promises, checked by comparing every pair. It knows the words of ASCII text alone."""

import collections
import json
import random
import re
from typing import NamedTuple

import numpy as np

from tests.support.corpora import prose


def runs_of(text):
    words = re.findall("[a-z0-9]+", re.sub("['`]", "", text.lower()))
    return set(zip(*(words[start:] for start in range(5)), strict=False))


def similarity(text, other):
    runs, others = runs_of(text), runs_of(other)
    return 1 if text == other else len(runs & others) / max(len(runs | others), 1)


def passages(count, length=200):
    """Real text, in parts that do not overlap."""
    words = prose().encode("ascii", "ignore").decode().split()
    assert len(words) >= count * length
    return [" ".join(words[start : start + length]) for start in range(0, count * length, length)]


def made_up(rng, length):
    return " ".join(f"w{rng.getrandbits(30):x}" for _ in range(length))


def edited(text, rng, edits=1):
    words = text.split()
    for _ in range(edits):
        at = rng.randrange(len(words))
        words[at : at + rng.randrange(2)] = made_up(rng, rng.randrange(2)).split() or [rng.choice(words)]
    return " ".join(words)


def copy_at(text, least, rng):
    """Gives a copy with new words at one end, as many as keep its similarity at `least` or more."""
    more = made_up(rng, int(len(runs_of(text)) * (1 / least - 1) - 1e-9))
    return rng.choice([f"{more} {text}", f"{text} {more}"])


def chain(count, step, length=200):
    """Each has the words of the one before, moved on by `step`."""
    words = made_up(random.Random(0), count * step + length).split()
    return [" ".join(words[n * step :][:length]) for n in range(count)]


def lines_of(folder):
    return [json.loads(line) for path in sorted(folder.glob("duplicates/*")) for line in path.read_bytes().splitlines()]


class Audit(NamedTuple):
    dropped: dict  # the number of each, with that of its kept document
    nearest: np.ndarray  # each document's highest similarity to an earlier one that is kept

    def recall(self, low, high=1):
        """Gives the share of such documents that is dropped, and their number."""
        found = np.flatnonzero((self.nearest >= low) & (self.nearest <= high)).tolist()
        return sum(number in self.dropped for number in found) / max(len(found), 1), len(found)


def audit(folder, texts, threshold=0.8):
    """Checks each drop of a job that read the texts from one file, and holds none out."""
    lines = lines_of(folder)
    dropped = {line["position"] - 1: line["matched"]["position"] - 1 for line in lines}
    assert len(dropped) == len(lines)
    for line, (number, kept) in zip(lines, dropped.items(), strict=True):
        assert kept < number and kept not in dropped
        assert threshold <= line["matched"]["similarity"] == similarity(texts[number], texts[kept])
    holders, sizes, nearest = collections.defaultdict(list), np.zeros(len(texts)), np.zeros(len(texts))
    for number, text in enumerate(texts):
        runs = runs_of(text)
        sizes[number] = len(runs)
        others, shared = np.unique([other for run in runs for other in holders.get(run, ())], return_counts=True)
        if len(others):
            nearest[number] = (shared / (len(runs) + sizes[others] - shared)).max()
        for run in () if number in dropped else runs:
            holders[run].append(number)
    return Audit(dropped, nearest)


def crawl(rng):
    """Real passages with edited copies of them and of their copies, and a chain, in random order."""
    texts = passages(60, 120)
    for _ in range(200):
        texts.append(edited(rng.choice(texts), rng, rng.randrange(4)))
    texts += chain(60, 5, 120)
    return rng.sample(texts, len(texts))
