"""python -m benchmarks --help"""

import os
from importlib import import_module

import click

# The peers' thread pools read these once, when they are imported.
ONE_THREAD = {"RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}

_corpus = click.argument("corpus", type=click.Path(exists=True, file_okay=False))
_pages = click.argument("pages", type=click.Path(exists=True, file_okay=False))
_tokenizer = click.option("--tokenizer", default="openai-community/gpt2", show_default=True)
_rounds = click.option("--rounds", default=5, show_default=True, help="The median is reported.")
_items = click.option("--items", default=50_000, show_default=True, help="How many evaluation items to generate.")
_PEERS = ["gigatoken", "gigatoken-tuned", "datatrove", "webdataset"]
_CLEANING = ["dedup", "near-dedup", "decontaminate"]


@click.group()
def main() -> None:
    """Each CORPUS is a folder of JSONL files with a "text" field. Run on an otherwise idle machine."""


@main.command()
@click.argument("corpora", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False))
@click.option("--tokenizer", "tokenizers", multiple=True, default=["openai-community/gpt2"], show_default=True)
@click.option("--megabytes", default=200, show_default=True, help="The most text to take from each corpus.")
@_rounds
def core(corpora: list[str], tokenizers: list[str], megabytes: int, rounds: int) -> None:
    """One thread and a cold cache, beside every peer that takes the tokenizer."""
    os.environ.update(ONE_THREAD)
    import_module("benchmarks.core").run(corpora, tokenizers, megabytes, rounds)


@main.command()
@_corpus
@click.option("--peer", "peers", type=click.Choice(_PEERS), multiple=True, default=["gigatoken"])
@click.option("--layout", type=click.Choice(["jsonl", "gzip", "zstd", "parquet", "tar"]), default="jsonl")
@click.option("--uneven-too", is_flag=True, help="Also run it with --uneven-shards.")
@click.option("--peer-rounds", type=int, help="For a slow peer. Default: as --rounds.")
@_tokenizer
@_rounds
def job(**settings: object) -> None:
    """The whole command beside a peer's script, start-up included."""
    import_module("benchmarks.jobs").beside_peers(**settings)


@main.command("one-file")
@_corpus
@_tokenizer
@_rounds
def one_file(**settings: object) -> None:
    """The corpus as one .jsonl.zst against the same as many."""
    import_module("benchmarks.jobs").one_file(**settings)


@main.command()
@_corpus
@_tokenizer
@_rounds
def tenfold(**settings: object) -> None:
    """Memory for the corpus, and for ten copies of it."""
    import_module("benchmarks.jobs").tenfold(**settings)


@main.command()
@_tokenizer
@_rounds
def loading(**settings: object) -> None:
    """The time to load a tokenizer, beside gigatoken."""
    import_module("benchmarks.loading").run(**settings)


@main.command()
@_corpus
@_tokenizer
@_rounds
def scaling(**settings: object) -> None:
    """One worker against two, shuffling and packing, the estimate, and a ten-line job."""
    import_module("benchmarks.scaling").run(**settings)


@main.command()
@_corpus
@_tokenizer
@_rounds
def shuffling(**settings: object) -> None:
    """A job that shuffles and packs, in turns with the plain one."""
    import_module("benchmarks.scaling").shuffling(**settings)


@main.command("many-workers")
@_corpus
@_tokenizer
@click.option("--workers", default=64, show_default=True)
def many_workers(**settings: object) -> None:
    """The time and memory of many workers beside two, on the corpus and on ten copies of it."""
    import_module("benchmarks.scaling").many_workers(**settings)


@main.command()
@_corpus
@_tokenizer
def serial(**settings: object) -> None:
    """The CPU time that more cores cannot share, in a job on ten copies of the corpus."""
    import_module("benchmarks.serial").run(**settings)


@main.command()
@_corpus
@click.option("--model", "models", multiple=True, required=True, metavar="TOKENIZER=TEMPLATE", help="As in TRL: qwen3.")
@click.option("--chats", default=5000, show_default=True, help="How many to make from the corpus.")
@_rounds
def chat(**settings: object) -> None:
    """ChatEncode on one core, beside apply_chat_template with masks."""
    os.environ.update(ONE_THREAD)
    import_module("benchmarks.chats").one_core(**settings)


@main.command("chat-job")
@_corpus
@click.option("--model", required=True, metavar="TOKENIZER=TEMPLATE", help="As in TRL: qwen3.")
@click.option("--chats", default=300_000, show_default=True, help="How many to make from the corpus.")
@click.option("--workers", multiple=True, type=int, default=[1, 2], show_default=True)
@_rounds
def chat_job(**settings: object) -> None:
    """The whole command on chats, packed: its time, the memory of all its processes, and the room left in its rows."""
    import_module("benchmarks.chats").whole_job(**settings)


@main.command()
@_corpus
@_items
@_tokenizer
@_rounds
def steps(**settings: object) -> None:
    """What --dedup, --near-dedup and --decontaminate add to a job, and the cost of changing a dataset's format."""
    import_module("benchmarks.corpus").steps(**settings)


@main.command()
@_corpus
@click.option("--work", "works", type=click.Choice(_CLEANING), multiple=True, default=_CLEANING, show_default=True)
@click.option("--peer-rounds", type=click.IntRange(min=1), help="Default: as --rounds.")
@click.option("--words", type=click.Choice(["tuned", "default"]), default="tuned", help="For datatrove's MinHash.")
@_items
@_tokenizer
@_rounds
def cleaning(**settings: object) -> None:
    """Deduplicating and decontaminating beside datatrove's stages for that, with and without its tokenizing."""
    import_module("benchmarks.corpus").cleaning(**settings)


@main.command()
@_pages
@_corpus
@click.option("--documents", default=1200, show_default=True, help="How many to take from the corpus.")
@click.option("--stop-words/--no-stop-words", default=True, help="Without that rule, all languages meet the others.")
@_rounds
def quality(**settings: object) -> None:
    """The quality rules beside datatrove's: their verdicts, and their speed. PAGES is a folder of HTML files."""
    import_module("benchmarks.crawls").quality(**settings)


@main.command()
@_pages
@click.option("--layout", type=click.Choice(["wet", "warc"]), default="wet")
@click.option("--copies", default=6, show_default=True, help="How often the crawl has each page.")
@click.option("--peer-rounds", default=1, show_default=True)
@_tokenizer
@_rounds
def crawl(**settings: object) -> None:
    """From a crawl to tokens, beside the same pipeline in datatrove. PAGES is a folder of HTML files."""
    import_module("benchmarks.crawls").whole_job(**settings)


@main.command()
@_corpus
@_tokenizer
@_rounds
def where(**settings: object) -> None:
    """What --where on a score adds to a job."""
    import_module("benchmarks.crawls").where(**settings)


@main.command("worst-pages")
@_tokenizer
def worst_pages(**settings: object) -> None:
    """Time and memory for huge pages, deep HTML, and a text that is one word."""
    import_module("benchmarks.crawls").worst_pages(**settings)


@main.command()
@click.argument("evals", type=click.Path(exists=True, file_okay=False))
@click.argument("corpora", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False))
@_rounds
def contamination(**settings: object) -> None:
    """The quoted items that Decontaminate catches, and the documents of the corpora that it drops.

    EVALS has a JSONL file for each benchmark, with a "question" and perhaps a list of "choices" on each line.
    """
    import_module("benchmarks.contamination").run(**settings)


@main.command()
@_corpus
@_tokenizer
def gil(**settings: object) -> None:
    """The share of a job that holds the GIL. Needs py-spy."""
    import_module("benchmarks.gil").run(**settings)


@main.command()
@_corpus
@_rounds
def readers(**settings: object) -> None:
    """Tar samples a second, dirty JSONL, memory against archive size, and many small files."""
    import_module("benchmarks.readers").run(**settings)


@main.command()
@_corpus
@_tokenizer
@_rounds
@click.option("--milliseconds", type=click.IntRange(min=1), default=30, show_default=True, help="For each request.")
def buckets(**settings: object) -> None:
    """A job on SeaweedFS with and without a delay, and its requests and bytes."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    import_module("benchmarks.buckets").run(**settings)


@main.command()
@click.argument("names", metavar="[CASE]...", nargs=-1)
@_tokenizer
def memory(**settings: object) -> None:
    """Peak memory for tiny rows, bad lines, tar members, packing, repeated text and many sources, at two sizes."""
    import_module("benchmarks.memory").run(**settings)


@main.command()
@_rounds
def cast(**settings: object) -> None:
    """SafeCastKV beside unchecked Arrow kernels."""
    import_module("benchmarks.cast").run(**settings)


@main.command()
@click.option("--terabytes", default=100.0, show_default=True)
def planning(**settings: object) -> None:
    """The planning step on the receipts of a simulated job."""
    import_module("benchmarks.planning").run(**settings)


@main.command()
@click.option("--documents", default=1e10, show_default=True)
@click.option("--duplicate-share", default=0.3, show_default=True)
@click.option("--near", is_flag=True, help="Simulate --near-dedup.")
def deduplicating(**settings: object) -> None:
    """The tasks, requests and planning that deduplicating a simulated job takes."""
    import_module("benchmarks.deduplicating").run(**settings)


main()
