"""Writes small datasets in every format from made-up text, to be kept as a release wrote them.

With that release installed: python tests/release/write_datasets.py /data/example
Then copy that folder to tests/release/datasets/VERSION.
"""

import io
import json
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

FIRST_FORMATS = ["megatron", "datatrove", "llmc", "bin", "parquet", "jsonl"]
LATER_FORMATS = ["olmo", "mds", "trl", "megatron_bridge", "webdataset"]
_STORIES = ["in/stories.jsonl", "--on-error", "reject"]
_ARRANGING = ["--split", "val=0.2", "--shuffle", "7", "--pack", "32", "--shard-tokens", "500"]
_SOURCES = ["--source", "stories=in/stories.jsonl", "--source", "captions=in/captions.tar", "--on-error", "reject"]
_MIXING = ["--mix", "stories=3", "--mix", "captions=1", "--max-repeats", "2", "--shuffle", "1"]
_CLEANING = ["--dedup", "--decontaminate", "in/evaluation.jsonl", "--split", "val=0.2"]
_CHATS = ["in/chats.jsonl", "--chat", "--template", "in/template.jinja", "--pack", "128"]
#: Release 0.1.0 could run only the first three. Of 0.2.0's datasets, "mixed" and "chats" have format version 2.
JOBS = {
    "plain": [*_STORIES, "--format", *FIRST_FORMATS],
    "arranged": [*_STORIES, *_ARRANGING, "--format", *FIRST_FORMATS],
    "archive": ["in/captions.tar", "--format", "megatron"],
    "later": [*_STORIES, "--format", *LATER_FORMATS],
    "mixed": [*_SOURCES, *_CLEANING, *_MIXING, "--format", *FIRST_FORMATS, *LATER_FORMATS],
    "chats": [*_CHATS, "--format", "trl", "megatron_bridge", "olmo", "mds", "parquet", "jsonl", "webdataset"],
    "reread": ["plain", "--shuffle", "3", "--format", "megatron"],
}
_TEMPLATE = "{% for it in messages %}{{ it.role }}: {{ it.content }}<|endoftext|>{% endfor %}"
_TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"
_WORDS = ["the", "river", "stone", "then", "naïve", "東京", "42"]
_MERGES = [["t", "h"], ["th", "e"], ["Ġ", "the"], ["e", "r"], ["o", "n"]]


def arguments(job, output):
    return ["tokenize", *JOBS[job], "--tokenizer", "tokenizer.json", "--output", str(output)]


def _write_inputs():
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, list(map(tuple, _MERGES))))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save("tokenizer.json", pretty=False)

    rng = random.Random(0)
    texts = [f"Story {n}: " + " ".join(rng.choices(_WORDS, k=rng.randrange(1, 12))) for n in range(24)]
    lines = [json.dumps({"text": text}).encode() for text in texts]
    lines[5:5] = [b"{broken", b'{"text": 7}', b'{"text": "caf\xe9"}', b'{"text": null}']
    Path("in").mkdir()
    Path("in/stories.jsonl").write_bytes(b"\n".join([*lines, b""]))
    Path("in/evaluation.jsonl").write_text(json.dumps({"question": max(texts, key=lambda text: len(text.split()))}))
    Path("in/template.jinja").write_text(_TEMPLATE)
    chats = [{"prompt": f"Tell story {n}.", "completion": text} for n, text in enumerate(texts[:6])]
    Path("in/chats.jsonl").write_text("".join(f"{json.dumps(chat)}\n" for chat in chats))
    with tarfile.open("in/captions.tar", "w") as archive:
        for n, text in enumerate(texts[:4]):
            member = tarfile.TarInfo(f"picture-{n}.txt")
            caption = (f"A picture. {text}" if n else text).encode()
            member.size = len(caption)
            archive.addfile(member, io.BytesIO(caption))


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    _write_inputs()
    for name in JOBS:
        subprocess.run([sys.executable, "-m", "beam_pipelines", *arguments(name, name)], check=True)
