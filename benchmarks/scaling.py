"""How the whole command's cost follows the workers and the options."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .jobs import digest_of, tokenize
from .measuring import TOKENBEAM, command_cost, median_cost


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
        costs, digests = {name: [] for name in ("import apache_beam", *cases)}, {}
        for number in range(rounds):
            costs["import apache_beam"].append(command_cost(sys.executable, "-c", "import apache_beam"))
            for name, (source, *flags) in cases.items():
                costs[name].append(tokenize(source, tokenizer, out, *flags))
                if "worker" in name and not number:
                    digests[name] = digest_of(out.glob("megatron-*"))
        tokens = json.loads((out / "manifest.json").read_text())["counts"]["tokens"]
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
    print(f"shuffled and packed: {cost['shuffled and packed'].seconds / whole.seconds:.2f} times the plain job")
    print(f"plan estimates {estimate:,} tokens of {tokens:,}: {estimate / tokens - 1:+.1%}")


def _estimate(corpus: str, tokenizer: str, scratch: Path) -> int:
    flags = [corpus, "--tokenizer", tokenizer, "--output", scratch / "unused", "--print-config"]
    (scratch / "plan.yaml").write_bytes(subprocess.check_output([*TOKENBEAM, "tokenize", *flags]))
    report = subprocess.check_output([*TOKENBEAM, "plan", scratch / "plan.yaml"], text=True)
    return int(re.findall(r"^  tokens ([\d,]+)$", report, re.MULTILINE)[-1].replace(",", ""))
