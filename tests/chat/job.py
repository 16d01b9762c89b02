"""Two sources of chats with duplicates and bad records, and the command that uses every step on them."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.corpora import jsonl, sentences, write

from .conftest import SMOL

ROW_LENGTH = 256
FORMATS = ["trl", "megatron_bridge", "olmo", "mds", "webdataset", "parquet", "jsonl"]


def turns(texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def write_sources(folder):
    """Writes both sources, and gives the messages of each good record."""
    rng = random.Random(0)
    talks = [turns(sentences(2 * rng.randint(1, 3), seed, longest=8)) for seed in range(150)]
    tasks = [sentences(2, 1000 + seed, longest=8) for seed in range(60)]
    lines = [{"messages": messages} for messages in [*talks, *talks[:10], turns(tasks[0])]]
    lines[20:20] = [{"messages": [{"role": "robot", "content": "Hi"}]}, {"messages": turns(["word " * 300, "Yes"])}]
    write(folder / "talks.jsonl", jsonl(lines))
    rows = [{"instruction": asked, "input": "", "output": answered} for asked, answered in tasks]
    pq.write_table(pa.Table.from_pylist(rows), folder / "tasks.parquet", row_group_size=25)
    return [*talks, *map(turns, tasks)]


def command(output, *more):
    sources = ["--source", "talks=talks.jsonl", "--source", "tasks=tasks.parquet", "--on-error", "reject"]
    steps = ["--dedup", "--split", "val=0.2", "--mix", "talks=0.7", "--mix", "tasks=0.3", "--max-repeats", 3]
    writing = [
        "--shuffle",
        7,
        "--pack",
        ROW_LENGTH,
        "--too-long",
        "reject",
        "--shard-tokens",
        8000,
        "--format",
        *FORMATS,
    ]
    flags = ["--chat", "--tokenizer", SMOL, "--max-reject-rate", 0.1, "--output", output]
    return list(map(str, ["tokenize", *sources, *steps, *writing, *flags, *more]))
