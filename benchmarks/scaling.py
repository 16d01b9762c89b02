"""How the whole command's cost follows the workers and the options."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .jobs import digest_of, tokenize
from .measuring import TOKENBEAM, Cost, command_cost, cost_of_all_processes, into_page_cache, median_cost, ten_copies

PAIR = "two separate jobs of one worker"


def run(corpus: str, tokenizer: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ten_lines, out = Path(scratch, "ten.jsonl"), Path(scratch, "out")
        ten_lines.write_text('{"text": "Hello world"}\n' * 10)
        cases = {
            "ten lines": [ten_lines],
            "shuffled and packed": [corpus, "--shuffle", 1, "--pack", 4096],
            "one worker": [corpus, "--workers", 1],
            "two workers": [corpus, "--workers", 2],
        }
        costs, digests = {name: [] for name in ("import apache_beam", *cases, PAIR)}, {}
        for number in range(rounds):
            costs["import apache_beam"].append(command_cost(sys.executable, "-c", "import apache_beam"))
            for name, (source, *flags) in cases.items():
                costs[name].append(tokenize(source, tokenizer, out, *flags))
                if "worker" in name and not number:
                    digests[name] = digest_of(out.glob("megatron-*"))
            costs[PAIR].append(_two_jobs_at_once(corpus, tokenizer, out))
        tokens = json.loads((out / "first/manifest.json").read_text())["counts"]["tokens"]
        estimate = _estimate(corpus, tokenizer, Path(scratch))
    cost = {name: median_cost(found) for name, found in costs.items()}
    for name, found in cost.items():
        print(f"{name}: {found}")
    start, whole = cost["ten lines"].seconds, cost["two workers"]
    same = "same files" if len(set(digests.values())) == 1 else "OTHER FILES"
    print(
        f"two workers against one, start-up aside: "
        f"{(cost['one worker'].seconds - start) / (whole.seconds - start):.2f}, {same}"
    )
    gain = 2 * (cost["one worker"].seconds - start) / (cost[PAIR].seconds - start)
    print(f"{PAIR} against one, start-up aside: {gain:.2f}")
    print(f"shuffled and packed: {cost['shuffled and packed'].seconds / whole.seconds:.2f} times the plain job")
    print(f"plan estimates {estimate:,} tokens of {tokens:,}: {estimate / tokens - 1:+.1%}")


def shuffling(corpus: str, tokenizer: str, rounds: int) -> None:
    """The two jobs take turns, so each finds the disk as the other left it."""
    with tempfile.TemporaryDirectory() as scratch:
        output, both = Path(scratch, "out"), ([], ["--shuffle", 1, "--pack", 4096])
        costs = [[tokenize(corpus, tokenizer, output, *flags) for flags in both] for _ in range(rounds)]
    plain, shuffled = map(median_cost, zip(*costs, strict=True))
    print(f"plain {plain}; shuffled and packed {shuffled}: {shuffled.seconds / plain.seconds:.2f} times the time")


def many_workers(corpus: str, tokenizer: str, workers: int) -> None:
    """The ten copies are large enough for the workers to be processes."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out")
        for source in (Path(corpus), ten_copies(corpus, Path(scratch, "ten copies"))):
            costs, hashes = [], set()
            for count in (2, workers):
                shutil.rmtree(output, ignore_errors=True)
                into_page_cache(source)
                flags = ["--tokenizer", tokenizer, "--output", output, "--workers", count]
                costs.append(f"{count} workers {cost_of_all_processes(*TOKENBEAM, 'tokenize', source, *flags)}")
                manifest = json.loads((output / "manifest.json").read_text())
                hashes.add(tuple(file["sha256"] for file in manifest["files"] + manifest["indexes"]))
            print(f"{source.name}: {'; '.join(costs)}; {'same bytes' if len(hashes) == 1 else 'OTHER BYTES'}")


def _two_jobs_at_once(corpus: str, tokenizer: str, output: Path) -> Cost:
    shutil.rmtree(output)
    job = [*TOKENBEAM, "tokenize", corpus, "--tokenizer", tokenizer, "--workers", "1", "--output"]
    first, second = (shlex.join([*job, str(output / name)]) for name in ("first", "second"))
    return command_cost("sh", "-c", f"{first} & {second} && wait $!")


def _estimate(corpus: str, tokenizer: str, scratch: Path) -> int:
    flags = [corpus, "--tokenizer", tokenizer, "--output", scratch / "unused", "--print-config"]
    (scratch / "plan.yaml").write_bytes(subprocess.check_output([*TOKENBEAM, "tokenize", *flags]))
    report = subprocess.check_output([*TOKENBEAM, "plan", scratch / "plan.yaml"], text=True)
    return int(re.findall(r"^  tokens ([\d,]+)$", report, re.MULTILINE)[-1].replace(",", ""))
