"""What a user of each peer would write: python peer_scripts.py PEER INPUT TOKENIZER_JSON OUTPUT [EVALS | WORDS]

Each leaves ids of the narrowest type in files that end in .ds. Their sorted order is the input's, except in the
scripts that clean a corpus. Those list the kept documents in files that end in .kept, and skip tokenizing if
TOKENIZER_JSON is -.
"""

import concurrent.futures
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

EOS = "<|endoftext|>"
NGRAM = 13
FILES_AT_ONCE = 4
IDS_AT_ONCE = 1 << 22


def _gigatoken_ids(files: list[Path], tokenizer: str) -> tuple[Iterator[np.ndarray], type[np.unsignedinteger]]:
    """A few files at a time is both faster and smaller than the whole corpus at once. Also the narrowest type."""
    import awkward
    import gigatoken

    loaded = gigatoken.Tokenizer(tokenizer)
    source = gigatoken.ParquetFileSource if files[0].suffix == ".parquet" else gigatoken.JsonlFileSource
    groups = (source(files[first : first + FILES_AT_ONCE]) for first in range(0, len(files), FILES_AT_ONCE))
    parts = (awkward.flatten(loaded.encode_files(group)).to_numpy() for group in groups)
    return parts, np.uint16 if loaded.vocab_size <= 2**16 else np.uint32


def with_gigatoken(files: list[Path], tokenizer: str, output: Path) -> None:
    parts, id_type = _gigatoken_ids(files, tokenizer)
    for number, ids in enumerate(parts):
        ids.astype(id_type, copy=False).tofile(output / f"{number:05d}.ds")


def with_tuned_gigatoken(files: list[Path], tokenizer: str, output: Path) -> None:
    """It writes on a second thread, and keeps its output out of the system's cache as tokenbeam does."""
    parts, id_type = _gigatoken_ids(files, tokenizer)

    def append(file: BinaryIO, ids: np.ndarray) -> None:
        for start in range(0, len(ids), IDS_AT_ONCE):
            file.write(ids[start : start + IDS_AT_ONCE].astype(id_type, copy=False))
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    with open(output / "all.ds", "wb") as file, concurrent.futures.ThreadPoolExecutor(1) as writer:
        writing = writer.submit(int)
        for ids in parts:
            writing.result()
            writing = writer.submit(append, file, ids)
        writing.result()


def with_datatrove(files: list[Path], tokenizer: str, output: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader, ParquetReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    reader = (ParquetReader if files[0].suffix == ".parquet" else JsonlReader)(str(files[0].parent))
    writer = DocumentTokenizer(str(output), tokenizer_name_or_path=tokenizer, eos_token=EOS, shuffle_documents=False)
    LocalPipelineExecutor([reader, writer], tasks=len(files), workers=2, logging_dir=str(output / "logs")).run()


def _run_stage(pipeline: list[Any], logs: Path, tasks: int = 2) -> None:
    """Only one task a core, since each loads the tokenizer and the index anew. Forking saves the imports."""
    from datatrove.executor import LocalPipelineExecutor

    LocalPipelineExecutor(pipeline, tasks, min(tasks, 2), logging_dir=str(logs), start_method="fork").run()


def _reader(files: list[Path]) -> Any:
    """Without an id field, a document's id is its file's name, a slash and its line from 0."""
    from datatrove.pipeline.readers import JsonlReader

    return JsonlReader(str(files[0].parent), id_key="", add_file_path=False, glob_pattern="*.jsonl")


def _run_last_stage(files: list[Path], cleaner: Any, tokenizer: str, output: Path) -> None:
    def list_kept(documents: Iterator[Any], rank: int, world_size: int) -> Iterator[Any]:
        with open(output / f"{rank}.kept", "w") as kept:
            for document in documents:
                print(document.metadata.get("id", document.id), file=kept)
                yield document

    pipeline = [_reader(files), cleaner, list_kept]
    if tokenizer != "-":
        from datatrove.pipeline.tokens import DocumentTokenizer

        pipeline.append(
            DocumentTokenizer(str(output), tokenizer_name_or_path=tokenizer, eos_token=EOS, shuffle_documents=False)
        )
    _run_stage(pipeline, output / "logs")


def dedup_with_datatrove(files: list[Path], tokenizer: str, output: Path) -> None:
    from datatrove.pipeline.dedup import exact_dedup

    # So that the first of equal documents is kept. Within a file, datatrove does that by itself.
    priorities = {file.name: len(files) - number for number, file in enumerate(files)}

    def content(document: Any) -> bytes:  # datatrove reads this annotation
        return document.text.encode()

    config = exact_dedup.ExactDedupConfig(content, lambda document: priorities[document.id.partition("/")[0]])
    hashes, duplicates = str(output / "hashes"), str(output / "duplicates")
    _run_stage([_reader(files), exact_dedup.ExactDedupSignature(hashes, config)], output / "hash-logs")
    finder = exact_dedup.ExactFindDedups(hashes, duplicates, config, lines_to_buffer=10_000)
    _run_stage([finder], output / "find-logs", tasks=1)
    Path(duplicates).mkdir(exist_ok=True)
    _run_last_stage(files, exact_dedup.ExactDedupFilter(duplicates, config), tokenizer, output)


def _quick_words() -> tuple[Any, Any]:
    """Numbers count, as they do for us. Punctuation is gone by then, so str.split can stand in for the slower spaCy."""
    from datatrove.utils.text import TextNormConfig
    from datatrove.utils.word_tokenizers import WhitespaceTokenizer

    words = WhitespaceTokenizer()
    words.word_tokenize = str.split
    return words, TextNormConfig(norm_numbers=False)


def _text_hash() -> Callable[[str], int]:
    """datatrove's own passes a str, which xxhash 4 refuses."""
    from xxhash import xxh64_intdigest

    return lambda text: xxh64_intdigest(text.encode())


def _minhash_signer(output: Path, words: str) -> Any:
    """The words are "tuned", or else datatrove's default."""
    from datatrove.pipeline.dedup.minhash import MinhashConfig, MinhashDedupSignature

    settings = {}
    if words == "tuned":
        splitter, norm_config = _quick_words()
        settings = {"config": MinhashConfig(norm_config=norm_config), "language": splitter}
    step = MinhashDedupSignature(str(output / "signatures"), **settings)
    step._hash_func = _text_hash()
    return step


def near_dedup_with_datatrove(files: list[Path], tokenizer: str, output: Path, words: str) -> None:
    from datatrove.pipeline.dedup import minhash

    signer, pairs, clusters = _minhash_signer(output, words), str(output / "pairs"), str(output / "clusters")
    _run_stage([_reader(files), signer], output / "signature-logs")
    finder = minhash.MinhashDedupBuckets(signer.output_folder, pairs, config=signer.config, lines_to_buffer=10_000)
    _run_stage([finder], output / "pair-logs", tasks=signer.config.num_buckets)
    joiner = minhash.MinhashDedupCluster(pairs, clusters, signer.config, save_cluster_id=True, lines_to_buffer=10_000)
    _run_stage([joiner], output / "cluster-logs", tasks=1)
    _run_last_stage(files, minhash.MinhashDedupFilter(clusters), tokenizer, output)


def similarities_of_drops(files: list[Path], output: Path, words: str) -> list[float]:
    """Compares each document that datatrove dropped with the one that it kept of the cluster, by its own words."""
    signer, kept, dropped = _minhash_signer(output, words), {}, []
    for path in output.glob("clusters/*.clusters"):
        cluster_of = dict(np.fromfile(path, np.uint32).reshape(-1, 2).tolist())
        removed = {*np.fromfile(name, np.uint32).tolist()} if (name := path.with_suffix(".remove")).exists() else ()
        for number, document in enumerate(_reader(files).run(None, int(path.stem), 2)):
            if number in cluster_of:
                runs = set(signer.get_shingles(document.text).ravel().tolist())
                if number in removed:
                    dropped.append((cluster_of[number], runs))
                else:
                    kept[cluster_of[number]] = runs
    return [len(runs & kept[cluster]) / len(runs | kept[cluster]) for cluster, runs in dropped]


def _ngram_filter(index: Path, dropped: Any = None) -> Any:
    from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter

    words, norm_config = _quick_words()
    step = NGramsDecontFilter(str(index), NGramsDecontConfig(NGRAM, norm_config=norm_config), dropped, words)
    step.hash_func = _text_hash()
    return step


def _index_part(lines: list[bytes], path: Path) -> None:
    """datatrove's indexer needs lighteval and its tasks. This takes the same steps, and writes the same file."""
    from datatrove.utils.text import ngrams, simplify_text

    step, hashes = _ngram_filter(path.parent), set()
    for line in lines:
        for text in json.loads(line).values():
            words = simplify_text(text, step.config.norm_config).split()
            hashes.update(map(step.hash_func, map(" ".join, ngrams(words, NGRAM))))
    np.fromiter(hashes, np.uint64).tofile(path)


def decontaminate_with_datatrove(files: list[Path], tokenizer: str, output: Path, evals: str) -> None:
    from datatrove.pipeline.writers import JsonlWriter

    lines, index = Path(evals).read_bytes().splitlines(), output / "index"
    index.mkdir()
    cleaner = _ngram_filter(index, JsonlWriter(str(output / "dropped"), compression=None))
    with multiprocessing.Pool(2) as pool:
        pool.starmap(_index_part, [(lines[half::2], index / f"{half}.index.hashes") for half in range(2)])
    _run_last_stage(files, cleaner, tokenizer, output)


def quality_filters(rules: str, stop_words: bool = True) -> list[Any]:
    """Gopher's quality rules come first, since they drop the most for the least work."""
    from datatrove.pipeline import filters

    gopher = [filters.GopherQualityFilter(min_stop_words=2 * stop_words), filters.GopherRepetitionFilter()]
    c4 = filters.C4QualityFilter(filter_no_terminal_punct=rules == "c4")
    return {"gopher": gopher, "c4": [c4], "fineweb": [*gopher, c4, filters.FineWebQualityFilter()]}[rules]


def _is_english(document: Any) -> bool:
    """By tokenbeam's own function, which is many times as fast as the fastText model that datatrove would use."""
    from transforms.operations.language import language_of

    return bool(document.text) and language_of(memoryview(document.text.encode())) == "en"


def _main_texts(documents: Iterator[Any], rank: int, world_size: int) -> Iterator[Any]:
    """As a plain step, since datatrove's extractors send each page to another process."""
    from resiliparse.extract.html2text import extract_plain_text

    for document in documents:
        document.text = extract_plain_text(document.text, main_content=True, alt_texts=False)
        yield document


def crawl_with_datatrove(files: list[Path], tokenizer: str, output: Path) -> None:
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.writers import JsonlWriter

    steps = [WarcReader(str(files[0].parent)), LambdaFilter(lambda page: "/tag/" not in page.metadata["url"])]
    steps += [] if ".wet" in files[0].name else [_main_texts]
    steps += [LambdaFilter(_is_english), *quality_filters("fineweb"), PIIFormatter()]
    _run_stage([*steps, JsonlWriter(str(output / "clean"), compression=None)], output / "clean-logs")
    near_dedup_with_datatrove(sorted(output.glob("clean/*.jsonl")), tokenizer, output, "tuned")


def _one_archive(file: Path, tokenizer: str, output: Path) -> None:
    import tokenizers
    import webdataset

    loaded = tokenizers.Tokenizer.from_file(tokenizer)
    eos = [loaded.token_to_id(EOS)]
    samples = webdataset.WebDataset(str(file), shardshuffle=False).decode().to_tuple("txt")
    with open(output / f"{file.stem}.ds", "wb") as ids:
        for (texts,) in samples.batched(1000):
            for encoding in loaded.encode_batch_fast(list(texts), add_special_tokens=False):
                ids.write(np.array(encoding.ids + eos, np.uint16))


def with_webdataset(files: list[Path], tokenizer: str, output: Path) -> None:
    with multiprocessing.Pool(2) as pool:
        pool.starmap(_one_archive, [(file, tokenizer, output) for file in files], chunksize=1)


if __name__ == "__main__":
    peer, source, tokenizer, output, *more = sys.argv[1:]
    Path(output).mkdir()
    scripts = {"gigatoken": with_gigatoken, "datatrove": with_datatrove, "webdataset": with_webdataset}
    scripts |= {"gigatoken-tuned": with_tuned_gigatoken, "datatrove-near-dedup": near_dedup_with_datatrove}
    scripts |= {"datatrove-dedup": dedup_with_datatrove, "datatrove-decontaminate": decontaminate_with_datatrove}
    scripts["datatrove-crawl"] = crawl_with_datatrove
    scripts[peer](sorted(Path(source).iterdir()), tokenizer, Path(output), *more)
