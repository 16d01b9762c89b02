"""Chats: ChatEncode beside `transformers`, and the whole command."""

import importlib.util
import itertools
import json
import random
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from transforms import ChatEncode
from transforms.data.columns import make_table
from transforms.data.json.columns import scan_lines

from .measuring import (
    TOKENBEAM,
    Cost,
    cost_of_all_processes,
    cpu_seconds,
    into_page_cache,
    median_cost,
    parts_of,
    texts_of,
)

_ROW_LENGTH = 4096
_BATCH_CHATS = 2500  # about the 8 MiB of a job's batches
_PEER_BATCH = 1000


def chat_lines(corpus: str, count: int) -> Iterator[bytes]:
    """One to four exchanges of real text, a third of them after a system prompt. About 2.7 kB on average."""
    rng, text = random.Random(0), " ".join(itertools.islice(texts_of(*parts_of(corpus)), 5000))

    def passage(usual_length: int) -> str:
        start = text.index(" ", rng.randrange(len(text) - 10_000))
        return text[start : start + min(round(rng.lognormvariate(0, 0.7) * usual_length) + 20, 3000)].strip() + "."

    for _ in range(count):
        messages = [{"role": "system", "content": passage(100)}] if rng.random() < 1 / 3 else []
        for _ in range(rng.randint(1, 4)):
            messages += [{"role": "user", "content": passage(180)}, {"role": "assistant", "content": passage(600)}]
        yield json.dumps({"messages": messages}).encode() + b"\n"


def _template(name: str) -> Path:
    package = importlib.util.find_spec("trl")
    assert package and package.origin
    return Path(package.origin).parent / "chat_templates" / f"{name}.jinja"


def _ours(tokenizer: str, template: Path, lines: list[bytes]) -> Any:
    operation = ChatEncode(tokenizer, template=template).part()
    batches = [b"".join(lines[start : start + _BATCH_CHATS]) for start in range(0, len(lines), _BATCH_CHATS)]

    def work() -> list[Any]:
        scans = (scan_lines(batch, None, 1 << 28) for batch in batches)
        return [operation.compute({}, make_table(it.columns, it.line_count)).columns for it in scans]

    return work


def _peer(tokenizer: str, template: Path, lines: list[bytes], batch: int, masks: bool = True) -> Any:
    from transformers import PreTrainedTokenizerFast

    loaded, source = PreTrainedTokenizerFast.from_pretrained(tokenizer), template.read_text()

    def work() -> list[Any]:
        results = []
        for start in range(0, len(lines), batch):
            chats = [json.loads(line)["messages"] for line in lines[start : start + batch]]
            encoded = loaded.apply_chat_template(chats, chat_template=source, return_assistant_tokens_mask=masks)
            results.append(dict(encoded))
        return results

    return work


def _rows(parts: list[Any], name: str) -> list[list[int]]:
    return [row for part in parts for row in (part[name] if isinstance(part[name], list) else part[name].to_pylist())]


def one_core(corpus: str, models: Sequence[str], chats: int, rounds: int) -> None:
    """The peer gives masks only for a template with tags, so it gets TRL's twin, one by one or in batches."""
    lines = list(chat_lines(corpus, chats))
    for tokenizer, name in (model.split("=") for model in models):
        stock, twin = _template(name), _template(f"{name}_training")
        peers = [_peer(tokenizer, twin, lines, batch) for batch in (1, _PEER_BATCH)]
        on_stock, on_twin = _ours(tokenizer, stock, lines), _ours(tokenizer, twin, lines)
        expected, found = peers[1](), on_twin()
        is_equal = (
            _rows(found, "input_ids") == _rows(expected, "input_ids")
            and _rows(found, "loss_mask") == _rows(expected, "assistant_masks")
            and _rows(on_stock(), "input_ids") == _rows(_peer(tokenizer, stock, lines, 100, False)(), "input_ids")
        )
        tokens = sum(map(len, _rows(found, "input_ids")))
        del expected, found
        times = [[cpu_seconds(work, 1) for work in (on_stock, on_twin, *peers)] for _ in range(rounds)]
        stock_seconds, twin_seconds, *peer_seconds = map(statistics.median, zip(*times, strict=True))
        best = min(peer_seconds)
        print(f"{name}: {tokens / chats:,.0f} tokens a chat, {'equal output' if is_equal else 'OTHER OUTPUT'}")
        print(f"  transformers, on the twin: {chats / best:,.0f} chats a second")
        for label, seconds in (("the stock template", stock_seconds), ("the twin", twin_seconds)):
            print(f"  tokenbeam, on {label}: {chats / seconds:,.0f} chats a second, {best / seconds:.1f} times as fast")


def whole_job(corpus: str, model: str, chats: int, workers: Sequence[int], rounds: int) -> None:
    tokenizer, name = model.split("=")
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "chats.jsonl"), Path(folder, "out")
        with source.open("wb") as file:
            file.writelines(chat_lines(corpus, chats))
        into_page_cache(source)
        costs: dict[int, list[Cost]] = {count: [] for count in workers}
        hashes = set()
        for count in list(workers) * rounds:
            shutil.rmtree(output, ignore_errors=True)
            flags = ["--tokenizer", tokenizer, "--template", _template(name), "--pack", _ROW_LENGTH, "--workers", count]
            costs[count].append(
                cost_of_all_processes(*TOKENBEAM, "tokenize", source, "--chat", *flags, "--output", output)
            )
            manifest = json.loads((output / "manifest.json").read_text())
            hashes.add(tuple(file["sha256"] for file in manifest["files"]))
    tokens, rows = (sum(file[key] for file in manifest["files"]) for key in ("tokens", "rows"))
    print(f"{chats:,} chats, {tokens:,} tokens, {'same bytes' if len(hashes) == 1 else 'OTHER BYTES'}")
    print(f"  {1 - tokens / (rows * _ROW_LENGTH):.4%} of {rows:,} rows is empty")
    medians = {count: median_cost(costs[count]) for count in workers}
    for count, cost in medians.items():
        print(f"  {count} workers: {cost}, {medians[workers[0]].seconds / cost.seconds:.2f} times as fast")
