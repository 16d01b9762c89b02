"""Byte-level BPE written to be read. The tests hold the compiled core to it."""

import itertools

from transforms.tokenization.pre_tokenizers import REGEXES, Pattern, RegexSplitter
from transforms.tokenization.vocabulary import spell

WORDS = RegexSplitter(REGEXES[Pattern.GPT2], "")


def encode(text, ids, ranks):
    return [ids[token] for word in WORDS(text.encode()) for token in merge(list(spell(word)), ranks)]


def merge(tokens, ranks):
    while ranked := [(ranks[pair], at) for at, pair in enumerate(itertools.pairwise(tokens)) if pair in ranks]:
        _, at = min(ranked)
        tokens[at : at + 2] = [tokens[at] + tokens[at + 1]]
    return tokens
