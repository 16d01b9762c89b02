"""The CPU time of a job that only one core can do: all that is outside its tasks, and each round's longest task.

The job has one worker, and runs in a process that times its tasks.
"""

import atexit
import collections
import importlib.abc
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

#: For each round, the CPU time of the process at the start and the end of each task.
_tasks: dict[str, list[tuple[float, float]]] = collections.defaultdict(list)


def run(corpus: str, tokenizer: str) -> None:
    from .measuring import ten_copies  # not at the top, since the timed process would load Arrow too early

    with tempfile.TemporaryDirectory() as scratch:
        source, report = ten_copies(corpus, Path(scratch, "in")), Path(scratch, "report")
        job = ["tokenize", source, "--tokenizer", tokenizer, "--output", Path(scratch, "out"), "--workers=1"]
        subprocess.run([sys.executable, "-m", __name__, report, *job], capture_output=True, check=True)
        total, tasks = json.loads(report.read_text())
    parts, reached = {}, 0.0
    for name, spans in tasks.items():
        seconds = [end - start for start, end in spans]
        parts[f"before {name}"] = spans[0][0] - reached
        parts[f"between the {len(spans):,} tasks"] = spans[-1][1] - spans[0][0] - sum(seconds)
        parts[f"the longest task of {name}"], reached = max(seconds), spans[-1][1]
    parts["finishing"] = total - reached
    print(f"{sum(parts.values()):.2f} s of {total:.1f} s is serial: {sum(parts.values()) / total:.1%}")
    for name, part in parts.items():
        print(f"  {name}: {part:.2f} s")


def _timing_read(read: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    def timed(*arguments: Any) -> Iterator[Any]:
        started = time.process_time()
        yield from read(*arguments)  # each batch is encoded and staged before the next is read
        _tasks["reading"].append((started, time.process_time()))

    return timed


def _timing_perform(perform: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        started, result = time.process_time(), perform(*arguments)
        _tasks["writing"].append((started, time.process_time()))
        return result

    return timed


class _TimingOnImport(importlib.abc.MetaPathFinder):
    """Leaves the importing to the command, which does it in a way that starts sooner."""

    def __init__(self) -> None:
        self._left = {
            "transforms.job.reading": ("read", _timing_read),
            "transforms.job.rounds": ("perform", _timing_perform),
        }

    def find_spec(self, name: str, *_: Any) -> Any:
        if name not in self._left:
            return None
        function, timing = self._left.pop(name)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_wrap(module: Any) -> None:
            execute(module)
            setattr(module, function, timing(getattr(module, function)))

        spec.loader.exec_module = execute_and_wrap
        return spec


if __name__ == "__main__":
    from beam_pipelines.__main__ import main

    report_path = Path(sys.argv.pop(1))
    atexit.register(lambda: report_path.write_text(json.dumps([time.process_time(), _tasks])))
    sys.meta_path.insert(0, _TimingOnImport())
    main()
