"""Writes the small made-up inputs that the example configs read: python configs/make_samples.py [FOLDER]"""

import csv
import gzip
import io
import json
import random
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

SUBJECTS = ["The ferry", "A heron", "The night train", "An old kiln", "The tide", "A paper lantern"]
VERBS = ["waits by", "drifts past", "leans over", "circles", "returns to", "is lost beyond"]
PLACES = ["the harbour wall", "a field of barley", "the café", "three stone bridges", "the 東京 line", "platform 9"]


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choice(part) for part in (SUBJECTS, VERBS, PLACES)) + "."


def write_documents(folder: Path, rng: random.Random) -> None:
    documents = [
        {"url": f"https://example.com/{n}", "text": " ".join(sentence(rng) for _ in range(rng.randint(1, 40)))}
        for n in range(2000)
    ]
    lines = "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents).encode()
    (folder / "stories.jsonl").write_bytes(lines)
    (folder / "c4-train.00000-of-00001.json.gz").write_bytes(gzip.compress(lines, mtime=0))


def write_captions(folder: Path, rng: random.Random) -> None:
    with tarfile.open(folder / "captions-000.tar", "w") as archive:
        for n in range(200):
            tags = f"quality:{rng.random():.2f},blur:{rng.random():.2f}" if n != 17 else "quality:high"
            fields = {
                "txt": sentence(rng).encode(),
                "json": json.dumps({"tags": tags}).encode(),
                "jpg": rng.randbytes(500),
            }
            for field, content in fields.items():
                member = tarfile.TarInfo(f"{n:06d}.{field}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_clicks(folder: Path, rng: random.Random) -> None:
    def weights() -> str:
        return "\x1d".join(f"{item}:{rng.random():.3f}" for item in rng.sample(range(1000), 5))

    rows = [
        {
            "label": str(n % 2),
            "item_weights": weights(),
            "history": f"{n}\x1d{n + 7}",
            "profile": f"age:{20 + n % 50}\x1dnew:false",
        }
        for n in range(500)
    ]
    rows[41]["item_weights"] = "12:0.5\x1d97:n/a"
    pq.write_table(pa.Table.from_pylist(rows), folder / "clicks.parquet")


def write_letters(folder: Path, rng: random.Random) -> None:
    letters = [" ".join(sentence(rng) for _ in range(rng.randint(3, 12))) for _ in range(100)]
    with open(folder / "letters.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "content"], *([f"{n:03d}", it] for n, it in enumerate(letters))])
    (folder / "quiz.jsonl").write_text(json.dumps({"question": letters[7], "answer": "a heron"}) + "\n")


def write_chats(folder: Path, rng: random.Random) -> None:
    def exchange() -> list[dict[str, str]]:
        answer = " ".join(sentence(rng) for _ in range(rng.randint(1, 4)))
        question = f"What happens at {rng.choice(PLACES)} on day {rng.randint(1, 31)}?"
        return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

    chats = [[message for _ in range(rng.randint(1, 3)) for message in exchange()] for _ in range(300)]
    lines = "".join(json.dumps({"messages": chat}, ensure_ascii=False) + "\n" for chat in chats)
    (folder / "chats.jsonl").write_bytes(lines.encode())


def write_crawl(folder: Path, rng: random.Random) -> None:
    words = [*" ".join(SUBJECTS + VERBS + PLACES[:2]).lower().split(), "and", "with", "that", "was", "when", "there"]
    with gzip.GzipFile(folder / "crawl.warc.gz", "wb", mtime=0) as crawl:
        for n in range(200):
            lines = [" ".join(rng.choices(words, k=15)).capitalize() + "." for _ in range(rng.randint(1, 20))]
            html = "<nav><a href=/>Home</a></nav>" + "".join(f"<p>{line}</p>" for line in lines)
            response = f"HTTP/1.1 {200 if n % 20 else 404} -\r\nContent-Type: text/html\r\n\r\n{html}"
            header = f"WARC/1.1\r\nWARC-Type: response\r\nWARC-Target-URI: https://example.com/{n}\r\n"
            header += f"Content-Type: application/http\r\nContent-Length: {len(response)}\r\n"
            crawl.write(f"{header}\r\n{response}\r\n\r\n".encode())


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out/samples")
    folder.mkdir(parents=True, exist_ok=True)
    for write in (write_documents, write_captions, write_clicks, write_letters, write_chats, write_crawl):
        write(folder, random.Random(0))


if __name__ == "__main__":
    main()
