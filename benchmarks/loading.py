"""Seconds from a tokenizer.json to the ids of a first text, each time in a new process."""

import statistics
import subprocess
import sys

from transforms.tokenization.file_choice import find_files

# What is imported before the clock starts, and what is timed.
CONTENDERS = {
    "tokenbeam": ("from transforms.tokenization import load_tokenizer", "load_tokenizer(path).encode('Hello')"),
    "gigatoken": ("import gigatoken", "gigatoken.Tokenizer(path).encode('Hello')"),
}
# Arrow imports pandas, if that is installed, when it first converts a list.
SCRIPT = """
import sys, time, numpy, pyarrow
pyarrow.array([])
{}
path, started = sys.argv[1], time.perf_counter()
ids = {}
print(time.perf_counter() - started, *map(int, ids))
"""


def run(tokenizer: str, rounds: int) -> None:
    path = find_files(tokenizer).paths["json"]
    seconds, ids = {name: [] for name in CONTENDERS}, set()
    for name in list(CONTENDERS) * rounds:
        taken, *found = subprocess.check_output([sys.executable, "-c", SCRIPT.format(*CONTENDERS[name]), path]).split()
        seconds[name].append(float(taken))
        ids.add(tuple(found))
    ours, theirs = map(statistics.median, seconds.values())
    verdict = f"{ours / theirs:.2f} times the time, {'same ids' if len(ids) == 1 else 'OTHER IDS'}"
    print(f"tokenbeam {ours:.2f} s; gigatoken {theirs:.2f} s: {verdict}")
