"""A generated corpus of three sources, and what a job should make of it, in plain Python."""

import collections
import hashlib
import json
import random
import re
from fractions import Fraction
from typing import NamedTuple

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, parquet, sentences, write
from tests.support.pipelines import manifest_of
from tests.support.vocabularies import loaded
from transforms import open_dataset

WEIGHTS = {"web": 0.6, "code": 0.3, "books": 0.1}
MIN_TOKENS, MAX_REPEATS, HELD_OUT = 50, 3, 0.1
QUESTION = "which of these rivers runs through the most countries before it finally reaches the sea"
FLAGS = [
    *("--source", "web=web/", "--source", "code=code/", "--source", "books=books/", "--column", "code=content"),
    *("--min-tokens", MIN_TOKENS, "--dedup", "--decontaminate", "evals/", "--max-repeats", MAX_REPEATS),
    *(word for name, weight in WEIGHTS.items() for word in ("--mix", f"{name}={weight}")),
    *("--split", f"val={HELD_OUT}", "--shuffle", 7, "--shard-tokens", 6000),
]


class Document(NamedTuple):
    source: str
    file: str
    position: int
    text: str

    @property
    def place(self):
        return self.file, self.position

    @property
    def ids(self):
        return loaded(SMALL_TOKENIZER).encode(self.text, eos=True)


def write_corpus(folder, seed=0):
    """Texts repeat within batches, files and sources."""
    rng = random.Random(seed)
    pool = sentences(260, seed, longest=30)
    pool[::40] = [f"{text} {QUESTION.upper().replace(' ', ',  ')}?" for text in pool[::40]]
    files = {"web/a.jsonl": 110, "web/b.jsonl": 60, "code/a.parquet": 70, "books/a.jsonl": 20}
    documents = []
    for name, count in files.items():
        texts = [text for text in rng.choices(pool, k=count) for _ in range(rng.choice([1, 1, 1, 2]))]
        write(folder / name, parquet(content=texts) if name.endswith("parquet") else jsonl(texts))
        documents += [Document(name.partition("/")[0], str(folder / name), *it) for it in enumerate(texts, 1)]
    write(folder / "evals/quiz.jsonl", jsonl([{"question": QUESTION, "answer": "the Danube"}]))
    return documents


class Expected(NamedTuple):
    reasons: collections.Counter  # by source and reason
    duplicates: dict
    contaminated: list
    train: list
    val: list


def before_the_mix(documents):
    expected, first_with = Expected(collections.Counter(), {}, [], [], []), {}
    for document in documents:
        if QUESTION in " ".join(re.findall(r"\w+", document.text.lower())):
            expected.contaminated.append(document.place)
            expected.reasons[document.source, "Decontaminate"] += 1
        elif len(document.ids) < MIN_TOKENS:
            expected.reasons[document.source, "FilterLength"] += 1
        elif first_with.setdefault(document.text, document) is not document:
            expected.duplicates[document.place] = first_with[document.text].place
            expected.reasons[document.source, "duplicate"] += 1
        else:
            point = int.from_bytes(hashlib.sha256(document.text.encode()).digest()[:8], "big") / 2**64
            (expected.val if point < HELD_OUT else expected.train).append(document)
    return expected


def written(folder, split=None):
    dataset = open_dataset(folder, split)
    return [(tuple(dataset.source(n).values()), dataset[n].tolist()) for n in range(len(dataset))]


def listed(folder, kind):
    lines = [line for path in sorted(folder.glob(f"{kind}/*")) for line in path.read_bytes().splitlines()]
    return [
        ((it["file"], it["position"]), (it["matched"]["file"], it["matched"]["position"]))
        for it in map(json.loads, lines)
    ]


def check(folder, documents):
    expected, manifest = before_the_mix(documents), manifest_of(folder)
    assert sorted(written(folder, "val")) == sorted((it.place, it.ids) for it in expected.val) != []
    assert listed(folder, "duplicates") == list(expected.duplicates.items()) != []
    assert [place for place, _ in listed(folder, "contaminated")] == expected.contaminated != []

    train, by_place = written(folder, "train"), {it.place: it for it in expected.train}
    assert all(ids == by_place[place].ids for place, ids in train)
    copies = collections.Counter(place for place, _ in train)
    supplies = {name: sum(len(it.ids) for it in expected.train if it.source == name) for name in WEIGHTS}
    total = min(MAX_REPEATS * supplies[name] / Fraction(str(weight)) for name, weight in WEIGHTS.items())
    assert [row["name"] for row in manifest["sources"]] == list(WEIGHTS)
    for row in manifest["sources"]:
        name, own = row["name"], [it for it in expected.train if it.source == row["name"]]
        target, tokens = round(total * Fraction(str(WEIGHTS[name]))), sum(copies[it.place] * len(it.ids) for it in own)
        assert 0 <= tokens - target < max(len(it.ids) for it in own)
        assert {copies[it.place] for it in own} <= {target // supplies[name], -(-target // supplies[name])}
        reasons = {reason: count for (source, reason), count in expected.reasons.items() if source == name}
        reasons["not drawn for the mix"] = sum(not copies[it.place] for it in own)
        found = {it["reason" if it["step"] in ("dedup", "mix") else "step"]: it["records"] for it in row["reasons"]}
        assert found == {reason: count for reason, count in reasons.items() if count}
        assert row["read"] == sum(it.source == name for it in documents)
        assert row["repeated"] == sum(max(copies[it.place] - 1, 0) for it in own)
        assert row["read"] + row["repeated"] == row["written"] + row["filtered"] + row["rejected"]
        assert (row["train_tokens"], row["epochs"]) == (tokens, tokens / supplies[name])
        assert row["share"] == tokens / sum(len(ids) for _, ids in train)
