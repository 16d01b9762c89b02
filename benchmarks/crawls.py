"""The quality rules, and the whole way from a crawl to tokens, beside datatrove."""

import gzip
import itertools
import random
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from transforms import FilterQuality
from transforms.inputs.web_pages import NoText, main_text
from transforms.tokenization.file_choice import find_files

from .jobs import tokenize
from .measuring import command_cost, cpu_seconds, into_page_cache, median_cost, parts_of, texts_of
from .peer_scripts import quality_filters

_FILES = 8
_LONGEST_DOCUMENT = 20_000
_FLAGS = ["--language=en", "--quality=fineweb", "--redact=email,ip", "--where=url NOT LIKE '%/tag/%'", "--near-dedup"]
_FLAGS += ["--keep=url", "--shuffle=7", "--format=parquet"]


def _pages(folder: str, main_content: bool) -> Iterator[tuple[bytes, str]]:
    """Gives each page that has text, with that text."""
    for path in sorted(Path(folder).rglob("*.html")):
        try:
            html = path.read_bytes()
            if (text := main_text(html, "", main_content)).strip():
                yield html, text
        except NoText:
            continue


def _verdicts_of_datatrove(texts: list[str], rules: str, stop_words: bool) -> list[str | None]:
    """Gives what is left of each text, or None if it is dropped."""
    from datatrove.data import Document

    filters, documents = quality_filters(rules, stop_words), [Document(text, "") for text in texts]
    return [one.text if all(step.filter(one) is True for step in filters) else None for one in documents]


def quality(pages: str, corpus: str, documents: int, stop_words: bool, rounds: int) -> None:
    texts = [text for _, text in _pages(pages, main_content=True)]
    others = [text for text in texts_of(*parts_of(corpus)) if len(text) < _LONGEST_DOCUMENT]
    print(f"{len(texts):,} pages and {min(documents, len(others)):,} documents")
    texts += random.Random(0).sample(others, min(documents, len(others)))
    _verdicts_of_datatrove(texts[:1], "gopher", stop_words)  # it loads spaCy
    for rules in ("gopher", "c4", "fineweb"):
        started = time.process_time()
        theirs = _verdicts_of_datatrove(texts, rules, stop_words)
        peer_seconds, thresholds = time.process_time() - started, {} if rules == "c4" else {"min_stop_words": None}
        step = FilterQuality(rules, None if stop_words else thresholds)
        ours, speed = _judged(step, texts, rounds)
        same = sum((own is None) == (other is None) for own, other in zip(ours, theirs, strict=True))
        kept = [text for text, own in zip(texts, ours, strict=True) if own is not None]
        changed = sum(None not in pair and pair[0] != pair[1] for pair in zip(ours, theirs, strict=True))
        peer_speed = pa.array(texts).nbytes / peer_seconds / 1e6
        print(f"{rules}: {same:,} of {len(texts):,} verdicts agree ({same / len(texts):.2%})")
        print(f"  {len(kept):,} are kept, and the text of {changed} differs")
        print(f"  {speed:.0f} MB/s, datatrove {peer_speed:.2f}: {speed / peer_speed:.0f} times")
        print(f"  {_judged(step, kept, rounds)[1]:.0f} MB/s on the texts that pass every rule")


def _judged(step: FilterQuality, texts: list[str], rounds: int) -> tuple[list[str | None], float]:
    operation, table = step.part(), pa.table({"text": texts})
    columns = {"text": table["text"].chunk(0)}
    outcome = operation.compute(columns, table)
    left = (outcome.columns or columns)["text"].to_pylist()
    for row in itertools.chain(*outcome.dropped.values()):
        left[row] = None
    return left, table.nbytes / cpu_seconds(lambda: operation.compute(columns, table), rounds) / 1e6


def _record(kind: str, url: str, content_type: str, block: bytes) -> bytes:
    fields = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2025-01-01T00:00:00Z"}
    fields |= {"WARC-Record-ID": f"<{url}>", "Content-Type": content_type, "Content-Length": str(len(block))}
    fields["WARC-Identified-Payload-Type"] = "text/html" if kind == "response" else "text/plain"
    header = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return gzip.compress(f"WARC/1.0\r\n{header}\r\n".encode() + block + b"\r\n\r\n", 6)


def _write_crawl(pages: str, layout: str, copies: int, folder: Path) -> None:
    """A WET file has all the text of each page, as Common Crawl's do."""
    folder.mkdir()
    records, start = [], b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n"
    for number, (html, text) in enumerate(_pages(pages, main_content=False)):
        url = f"https://example.com/{'tag' if number % 50 == 0 else 'page'}/{number}"
        if layout == "warc":
            records.append(_record("response", url, "application/http; msgtype=response", start + html))
        else:
            records.append(_record("conversion", url, "text/plain", text.encode()))
    records *= copies
    random.Random(0).shuffle(records)
    for part in range(_FILES):
        (folder / f"{part}.{'warc' if layout == 'warc' else 'warc.wet'}.gz").write_bytes(
            b"".join(records[part::_FILES])
        )


def whole_job(pages: str, layout: str, copies: int, tokenizer: str, rounds: int, peer_rounds: int) -> None:
    path, script = find_files(tokenizer).paths["json"], Path(__file__).with_name("peer_scripts.py")
    with tempfile.TemporaryDirectory() as scratch:
        source, output, theirs = Path(scratch, "in"), Path(scratch, "out"), []
        _write_crawl(pages, layout, copies, source)
        size = sum(file.stat().st_size for file in source.iterdir())
        ours = median_cost(tokenize(source, path, output, *_FLAGS) for _ in range(rounds))
        kept = set(pq.read_table(list(map(str, output.glob("*.parquet"))))["url"].to_pylist())
        for _ in range(peer_rounds):
            shutil.rmtree(output)
            into_page_cache(source)
            theirs.append(command_cost(sys.executable, script, "datatrove-crawl", source, path, output))
        other = {url for file in output.glob("*.kept") for url in re.findall(r"<(.*)>", file.read_text())}
    peer = median_cost(theirs)
    print(f"{size / 1e6:.0f} MB of {layout}: {ours}; datatrove {peer}: {peer.seconds / ours.seconds:.1f} times as fast")
    print(f"  both keep {len(kept & other):,} pages, only we {len(kept - other)}, and only it {len(other - kept)}")


def where(corpus: str, tokenizer: str, rounds: int) -> None:
    """A condition that keeps every record saves no tokenizing, so it shows all that it costs."""
    jobs = {"plain": [], "keeping all": ["--where=score >= 0"], "keeping half": ["--where=score >= 2.5"]}
    with tempfile.TemporaryDirectory() as scratch:
        source, output, rng = Path(scratch, "in"), Path(scratch, "out"), random.Random(0)
        source.mkdir()
        for part in parts_of(corpus):
            with part.open("rb") as lines, (source / part.name).open("wb") as scored:
                scored.writelines(b'{"score":%.3f,%b' % (5 * rng.random(), line[1:]) for line in lines)
        costs = [[tokenize(source, tokenizer, output, *flags) for flags in jobs.values()] for _ in range(rounds)]
    medians = dict(zip(jobs, map(median_cost, zip(*costs, strict=True)), strict=True))
    for name, cost in medians.items():
        print(f"{name}: {cost}, {cost.seconds / medians['plain'].seconds:.2f} times the plain job")


def worst_pages(tokenizer: str) -> None:
    """Each stands beside one good page, so that the job has something to write."""
    rng, words = random.Random(0), "the river and ferry that waited with morning stone bridge of village".split()  # noqa: SIM905
    good = "".join(f"<p>{' '.join(rng.choices(words, k=15))}." for _ in range(10))
    pages = {
        "a page of 100 MB": "<p>Some words here." * 5_000_000,
        "a page of 15 MB, in short paragraphs": "<p>Some words are here, and some of them are there." * 290_000,
        "HTML nested 100,000 deep": "<div>a " * 100_000 + "</div>" * 100_000,
        "290,000 paragraphs nested 500 deep": "<div>" * 500 + "<p>Some words." * 290_000,
        "15,000 paragraphs nested 500 deep": "<div>" * 500 + "<p>Some words." * 15_000,
        "a page that is one word of 15 MB": "a" * 15_000_000,
    }
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "a.warc.gz"), Path(scratch, "out")
        for name, html in pages.items():
            blocks = (f"HTTP/1.1 200 OK\r\n\r\n{page}".encode() for page in (good, html))
            source.write_bytes(b"".join(_record("response", "a", "application/http", block) for block in blocks))
            print(f"{name}: {tokenize(source, tokenizer, output, *_FLAGS)}", flush=True)
        source, good = Path(scratch, "a.jsonl"), good.replace("<p>", "\\n")
        for name, text in {"one word": "a" * 10**8, "only marks": "! " * (10**8 // 2)}.items():
            source.write_text("".join(f'{{"text":"{one}"}}\n' for one in (good, text)))
            print(f"a text of 100 MB, {name}: {tokenize(source, tokenizer, output, *_FLAGS[1:3])}", flush=True)
