"""For each JSONL file a text file, with each line's text as SentencePiece pieces."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import storage
from ..data.batch import Batch
from ..data.columns import whole
from ..data.problems import Problem
from ..errors import Advice, ConfigError, DataError, Option
from ..inputs.folders import Listing
from ..inputs.jsonl import JsonlReader
from ..inputs.listing import find_inputs, fingerprint, list_again
from ..inputs.work_units import WorkUnit
from ..operations.encode import PIECES, EncodeText
from ..storage.store import FileInfo
from ..tokenization.engine import Kind
from ..tokenization.file_choice import find_files
from ..tokenization.framing import Framing
from ..tokenization.shipping import ShippedTokenizer

_ENDING = re.compile(r"(\.(json|jsonl|ndjson))?(\.(gz|zst|zstd|bz2|xz))?$", re.IGNORECASE)
_SCRATCH = "_tokenbeam_attempts"
_STEP = "pieces"
_NEWLINE = Problem("a newline in a piece", "a piece holds a newline")
_NO_TEXT = Problem("no text", 'the line has no "text"')


@dataclasses.dataclass(frozen=True)
class PiecesJob:
    """The job of `tokenbeam pieces`. It holds no list of files, since it travels to the workers."""

    input_path: str  # the input folder, or one file of it
    input_dir: str
    output_dir: str
    fingerprint: str
    file_count: int
    encode: EncodeText
    overwrite: bool

    @classmethod
    def plan(
        cls, input_dir: str, output_dir: str, model: str, file_name: str | None, overwrite: bool
    ) -> tuple[Self, Listing]:
        """Gives the job and its input files."""
        input_path = f"{input_dir}/{file_name}" if file_name else input_dir
        listing = _list_files([input_path])
        files = listing.files
        _refuse_collisions(files, input_dir, output_dir)
        tokenizer = ShippedTokenizer.of(find_files(model)).also_in([f"{output_dir}/{_SCRATCH}"])
        if tokenizer.load().kind is not Kind.SENTENCEPIECE:
            raise ConfigError(f"{model} is not a SentencePiece model.")
        encode = EncodeText(_STEP, tokenizer, Framing(), output="pieces", strip=True)
        return cls(input_path, input_dir, output_dir, fingerprint(files), len(files), encode, overwrite), listing

    @property
    def scratch(self) -> str:
        return f"{self.output_dir}/{_SCRATCH}"

    def output_path(self, file: FileInfo) -> str:
        return _output_path(file, self.input_dir, self.output_dir)

    def files_by_size(self) -> list[FileInfo]:
        """Lists the files again, on a worker. The largest come first, so that none is started last."""
        files = list_again([self.input_path], _list_files, self.fingerprint)
        return sorted(files, key=lambda file: -file.size)

    def write(self, file: FileInfo) -> None:
        path = self.output_path(file)
        if self.overwrite or not storage.stat(path):
            with storage.create(path, self.scratch) as stream:
                stream.writelines(self._content(file))
            return
        with storage.open_read(path) as existing:
            if any(existing.read(len(part)) != part for part in self._content(file)) or existing.read(1):
                raise DataError(
                    f"{path} exists, and is not what {file.path} gives.",
                    advice=[Advice.of("Use {} to replace it, or write to another folder", Option("overwrite"))],
                )

    def _content(self, file: FileInfo) -> Iterator[bytes]:
        for batch in JsonlReader(columns={"text": pa.string()}).read(WorkUnit.of_whole(file)):
            yield from _lines(self.encode.apply(batch))


def _output_path(file: FileInfo, input_dir: str, output_dir: str) -> str:
    return f"{output_dir}/{_ENDING.sub('', file.path.removeprefix(f'{input_dir}/'), 1)}.txt"


def _list_files(paths: Sequence[str]) -> Listing:
    return find_inputs(paths, JsonlReader.extensions, output_ending=".txt")


def _refuse_collisions(files: list[FileInfo], input_dir: str, output_dir: str) -> None:
    input_of: dict[str, str] = {}
    inputs = {storage.real_path(file.path) for file in files}
    for file in files:
        target = storage.real_path(_output_path(file, input_dir, output_dir))
        if target in inputs or (
            file.path.lower().endswith(".txt") and storage.real_path(input_dir) == storage.real_path(output_dir)
        ):
            raise ConfigError(f"The output for {file.path} would overwrite an input. Use another --output_dir.")
        if input_of.setdefault(target, file.path) != file.path:
            raise ConfigError(f"{input_of[target]} and {file.path} would both be written to {target}.")


def _lines(batch: Batch) -> Iterator[bytes]:
    if batch.table.num_rows:
        lines = pc.binary_join(whole(batch.table[PIECES]), " ")
        bad = np.flatnonzero(pc.match_substring(lines, "\n").fill_null(True)).tolist()
        batch.refusing({row: _NEWLINE if lines[row].is_valid else _NO_TEXT for row in bad}, _STEP, "fail")
        yield b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""])
