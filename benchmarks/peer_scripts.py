"""What a user of each peer would write: python peer_scripts.py PEER INPUT TOKENIZER_JSON OUTPUT

Each leaves uint16 ids in files that end in .ds, whose sorted order is the input's.
"""

import multiprocessing
import sys
from pathlib import Path

import numpy as np

EOS = "<|endoftext|>"


def with_gigatoken(files: list[Path], tokenizer: str, output: Path) -> None:
    import awkward
    import gigatoken

    documents = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.JsonlFileSource(files))
    awkward.flatten(documents).to_numpy().astype(np.uint16).tofile(output / "all.ds")


def with_datatrove(files: list[Path], tokenizer: str, output: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader, ParquetReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    reader = (ParquetReader if files[0].suffix == ".parquet" else JsonlReader)(str(files[0].parent))
    writer = DocumentTokenizer(str(output), tokenizer_name_or_path=tokenizer, eos_token=EOS, shuffle_documents=False)
    LocalPipelineExecutor([reader, writer], tasks=len(files), workers=2, logging_dir=str(output / "logs")).run()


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
    peer, source, tokenizer, output = sys.argv[1:]
    Path(output).mkdir()
    scripts = {"gigatoken": with_gigatoken, "datatrove": with_datatrove, "webdataset": with_webdataset}
    scripts[peer](sorted(Path(source).iterdir()), tokenizer, Path(output))
