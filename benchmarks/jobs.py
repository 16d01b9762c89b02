"""The whole command beside a peer's script."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from transforms.tokenization.file_choice import find_files

from .measuring import TOKENBEAM, Cost, command_cost, into_page_cache, median_cost, repack, ten_copies


def tokenize(source: str | Path, tokenizer: str, output: Path, *flags: object) -> Cost:
    shutil.rmtree(output, ignore_errors=True)
    into_page_cache(source)
    return command_cost(*TOKENBEAM, "tokenize", source, "--tokenizer", tokenizer, "--output", output, *flags)


def digest_of(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def beside_peers(
    corpus: str, peers: list[str], layout: str, tokenizer: str, rounds: int, peer_rounds: int | None, uneven_too: bool
) -> None:
    path, flags = find_files(tokenizer).paths["json"], ["--no-eos"] if peers[0].startswith("gigatoken") else []
    variants = {"tokenbeam": flags} | ({"with uneven shards": [*flags, "--uneven-shards"]} if uneven_too else {})
    costs, digests = {name: [] for name in (*variants, *peers)}, {}
    with tempfile.TemporaryDirectory() as scratch:
        # All write to one place, so that each run starts just after the output of the one before has been removed.
        source, output = repack(corpus, layout, Path(scratch, "in")), Path(scratch, "out")
        for number in range(rounds):
            for name, its_flags in variants.items():
                costs[name].append(tokenize(source, path, output, *its_flags))
                digests[name] = digests.get(name) or digest_of(output.glob("*.bin"))
            for peer in peers if number < (peer_rounds or rounds) else ():
                shutil.rmtree(output)
                into_page_cache(source)
                script = Path(__file__).with_name("peer_scripts.py")
                costs[peer].append(command_cost(sys.executable, script, peer, source, path, output))
                digests[peer] = digests.get(peer) or digest_of(output.glob("*.ds"))
    medians = {name: median_cost(found) for name, found in costs.items()}
    print(f"{Path(corpus).name} as {layout}, {'same ids' if len(set(digests.values())) == 1 else 'OTHER IDS'}")
    for name, cost in medians.items():
        ratios = [f"{cost.seconds / medians[peer].seconds:.2f} times {peer}'s" for peer in peers if name in variants]
        print(f"  {name}: {'; '.join([str(cost), *ratios])}")


def one_file(corpus: str, tokenizer: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources, output = [repack(corpus, it, Path(scratch, it)) for it in ("zstd", "one-zstd")], Path(scratch, "out")
        costs, digests = {source: [] for source in sources}, {}
        for source in sources * rounds:
            costs[source].append(tokenize(source, tokenizer, output))
            digests[source] = digests.get(source) or digest_of(output.glob("*.bin"))
    many, one = map(median_cost, costs.values())
    ids = "same ids" if len(set(digests.values())) == 1 else "OTHER IDS"
    print(f"many files {many}; one file {one}: {one.seconds / many.seconds:.2f} times the time, {ids}")


def tenfold(corpus: str, tokenizer: str, rounds: int) -> None:
    """The larger input is copies of the same files, so both have the same longest record."""
    with tempfile.TemporaryDirectory() as scratch:
        copies, output = ten_copies(corpus, Path(scratch, "copies")), Path(scratch, "out")
        costs = [[tokenize(source, tokenizer, output) for source in (corpus, copies)] for _ in range(rounds)]
    once, ten = map(median_cost, zip(*costs, strict=True))
    print(f"once {once}; ten times {ten}: {ten.megabytes / once.megabytes:.2f} times the memory")
