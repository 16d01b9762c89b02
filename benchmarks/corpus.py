"""What the steps that build a corpus cost: beside a plain job, and beside datatrove."""

import collections
import functools
import itertools
import json
import random
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

import transforms
from transforms.tokenization.file_choice import find_files

from .jobs import tokenize
from .measuring import TOKENBEAM, Cost, command_cost, into_page_cache, median_cost, parts_of, texts_of
from .peer_scripts import similarities_of_drops

#: A file's name, and a line from 1.
Document = tuple[str, int]

_PLANTED = 50
#: datatrove gives this as the threshold of its 14 bands of 8 hashes.
_PEER_THRESHOLD = 0.72


def write_evals(corpus: str, count: int, path: Path) -> Path:
    """Questions of 70 words on average, drawn from the corpus's words. A few are passages of it, in upper case."""
    rng = random.Random(0)
    documents = (text.split() for part in parts_of(corpus) for text in itertools.islice(texts_of(part), 200))
    starts = [words[:1000] for words in documents if len(words) > 100]
    vocabulary = [word for words in starts for word in words if word.isalpha()]
    questions = [" ".join(rng.choices(vocabulary, k=round(rng.lognormvariate(4.07, 0.6)))) for _ in range(count)]
    for words in rng.sample(starts, min(_PLANTED, len(starts))):
        questions[rng.randrange(count)] = " ".join(words[len(words) // 2 :][:50]).upper()
    records = ({"question": f"{question}?", "answer": rng.choice(vocabulary)} for question in questions)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def _reformat(dataset: Path, output: Path) -> Cost:
    shutil.rmtree(output, ignore_errors=True)
    return command_cost(*TOKENBEAM, "tokenize", dataset, "--output", output, "--format", "llmc")


def _kept_by_us(output: Path) -> list[Document]:
    dataset = transforms.open_dataset(output)
    return [(Path(it["file"]).name, it["position"]) for it in map(dataset.source, range(len(dataset)))]


def _compare_with_plain(plain: Path, cleaned: Path) -> str:
    rows = {document: row for row, document in enumerate(_kept_by_us(plain))}
    all_ids, kept = transforms.open_dataset(plain), _kept_by_us(cleaned)
    pairs = zip(kept, transforms.open_dataset(cleaned), strict=True)
    same = all(ids.tobytes() == all_ids[rows[document]].tobytes() for document, ids in pairs)
    return f"{len(rows) - len(kept):,} of {len(rows):,} documents dropped, {'same ids' if same else 'OTHER IDS'}"


def steps(corpus: str, items: int, tokenizer: str, rounds: int) -> None:
    path = find_files(tokenizer).paths["json"]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        evals, plain = write_evals(corpus, items, scratch / "evals.jsonl"), scratch / "plain"
        jobs = {
            "plain": lambda output: tokenize(corpus, path, output),
            "dedup": lambda output: tokenize(corpus, path, output, "--dedup"),
            "near-dedup": lambda output: tokenize(corpus, path, output, "--near-dedup"),
            "decontaminate": lambda output: tokenize(corpus, path, output, "--decontaminate", evals),
            "reformat": functools.partial(_reformat, plain),
        }
        costs = [{name: job(scratch / name) for name, job in jobs.items()} for _ in range(rounds)]
        checks = {name: _compare_with_plain(plain, scratch / name) for name in jobs if name != "plain"}
    medians = {name: median_cost(it[name] for it in costs) for name in jobs}
    base = medians.pop("plain")
    print(f"{Path(corpus).name}, plain: {base}")
    for name, cost in medians.items():
        ratios = f"{cost.seconds / base.seconds:.2f} times the time, {cost.megabytes / base.megabytes:.2f} the memory"
        print(f"{Path(corpus).name}, {name}: {cost}; {ratios}; {checks[name]}")


def _run_peer(work: str, corpus: str, tokenizer: str, output: Path, *more: object) -> Cost:
    shutil.rmtree(output, ignore_errors=True)
    into_page_cache(corpus)
    script = Path(__file__).with_name("peer_scripts.py")
    return command_cost(sys.executable, script, f"datatrove-{work}", corpus, tokenizer, output, *more)


def _from_peer_id(identifier: str) -> Document:
    name, _, line = identifier.rpartition("/")
    return name, int(line) + 1


def _differences(corpus: str, ours: Path, theirs: Path, evals: Path | None) -> Iterator[tuple[str, str]]:
    """For each document that only one side keeps: why, and its place with the words that matched."""
    we_keep = set(_kept_by_us(ours))
    they_keep = {_from_peer_id(line) for file in theirs.glob("*.kept") for line in file.read_text().splitlines()}
    dropped = (json.loads(line) for file in theirs.glob("dropped/*") for line in file.read_bytes().splitlines())
    their_words = {_from_peer_id(it["id"]): it["metadata"]["contaminated_ngram"] for it in dropped}
    operation = transforms.Decontaminate(evals).part() if evals else None
    for part in parts_of(corpus):
        for line, text in enumerate(texts_of(part), 1):
            document, place = (part.name, line), f"{part.name}, line {line}"
            if (document in we_keep) == (document in they_keep):
                continue
            if not text:
                yield "datatrove skips empty text", place
            elif document in their_words:
                yield "only datatrove's rule for words gives a match", f"{place}: {their_words[document]!r}"
            elif operation and (found := operation.compute({"text": pa.array([text])}, pa.table({})).matches):
                yield "only tokenbeam's rule for words gives a match", f"{place}: {found[0]['words']!r}"
            else:
                yield "NO KNOWN CAUSE", place


def _print_differences(differences: Iterator[tuple[str, str]]) -> None:
    by_cause = collections.defaultdict(list)
    for cause, example in differences:
        by_cause[cause].append(example)
    if not by_cause:
        print("  both keep the same documents")
    for cause, examples in by_cause.items():
        print(f"  {len(examples):,} documents differ: {cause}", *examples[:5], sep="\n    ")


def _print_drops(corpus: str, ours: Path, theirs: Path, words: str) -> None:
    """The two tools have different thresholds and words, so each is held to its own."""
    lines = (line for file in ours.glob("duplicates/*") for line in file.read_bytes().splitlines())
    own = [json.loads(line)["matched"]["similarity"] for line in lines]
    others = similarities_of_drops(parts_of(corpus), theirs, words)
    for name, found, threshold in [("tokenbeam", own, 0.8), ("datatrove", others, _PEER_THRESHOLD)]:
        below, least = sum(similarity < threshold for similarity in found), min(found, default=1)
        print(f"  {name} drops {len(found):,}, and {below:,} are below its {threshold}; the least is {least:.3f}")


def cleaning(
    corpus: str, works: Sequence[str], items: int, tokenizer: str, rounds: int, peer_rounds: int | None, words: str
) -> None:
    path = find_files(tokenizer).paths["json"]
    for work in works:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
            evals = write_evals(corpus, items, Path(scratch, "evals.jsonl")) if work == "decontaminate" else None
            arguments = [evals] if evals else []
            for_peer = [words] if work == "near-dedup" else arguments
            our_costs, cleaning_costs, whole_costs = [], [], []
            for number in range(rounds):
                our_costs.append(tokenize(corpus, path, ours, f"--{work}", *arguments))
                if number < (peer_rounds or rounds):
                    cleaning_costs.append(_run_peer(work, corpus, "-", theirs, *for_peer))
                    whole_costs.append(_run_peer(work, corpus, path, theirs, *for_peer))
            us = median_cost(our_costs)
            print(f"{Path(corpus).name}, {work}: tokenbeam {us}, tokenizing included")
            for name, costs in {"with tokenizing": whole_costs, "without tokenizing": cleaning_costs}.items():
                them = median_cost(costs)
                print(f"  datatrove {name} {them}; {them.seconds / us.seconds:.2f} times as fast")
            if work == "near-dedup":
                _print_drops(corpus, ours, theirs, words)
            else:
                _print_differences(_differences(corpus, ours, theirs, evals))
