"""Reads WebDataset archives: a row for each sample, a column for each field."""

import codecs
import contextlib
import dataclasses
import functools
import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from ..columns import roots
from ..errors import quoted
from ..formats.json_columns import check_documents
from ..formats.streams import Damaged, Source, is_utf8, looks_like_utf16
from ..formats.tar import TarWalker
from ..formats.webdataset import Sample, SampleReader
from .reader import NOT_UTF8, TOO_LONG, UTF16, Ledger, Piece, Reader, Rows
from .splits import FileRange

_TYPES = {"txt": pa.string(), "text": pa.string(), "cls": pa.int64()}
_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,19}\s*")
_SAMPLE_OVERHEAD = 200  # so that a batch of tiny samples is bounded too
_MAX_CELLS = 1 << 22


def _kind(field: str) -> str:
    return field.removesuffix(".gz").rpartition(".")[2]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WebDatasetReader(Reader):
    step = "ReadWebDataset"
    extensions = (".tar",)

    decode: bool = True
    key_column: str | None = "sample_key"
    path_column: str | None = "file_path"
    require_end_marker: bool = True

    @property
    def unit(self) -> str:
        return "sample"

    @contextlib.contextmanager
    def _archive(self, part: FileRange) -> Iterator[tuple[TarWalker, Source]]:
        with self.source(part) as source:
            yield TarWalker(source, self.require_end_marker), source

    def pieces(self, part: FileRange, target_bytes: int) -> Iterator[Piece]:
        @contextlib.contextmanager
        def reopen() -> Iterator[TarWalker]:
            with self._archive(part) as (walker, _):
                yield walker

        metadata = {self.key_column, self.path_column}
        fields = self.columns and {root for name in self.columns if name not in metadata for root in roots(name)}
        reader = SampleReader(reopen, fields if self.columns else None, self.max_record_bytes, self.on_error == "fail")
        group: list[tuple[int, Sample, dict[str, Any]]] = []
        names: set[str] = set()
        size = 0

        def piece(ends_batch: bool) -> Piece:
            skipped, reader.skipped_members = reader.skipped_members, 0
            return Piece((group, skipped, list(reader.other_fields)), size, source.progress(), ends_batch)

        with self._archive(part) as (walker, source):
            try:
                for number, sample in enumerate(reader.samples(walker), 1):
                    group.append((number, sample, self._values(sample, metadata)))
                    names.update(sample.fields)
                    size += min(sample.size, self.max_record_bytes) + _SAMPLE_OVERHEAD
                    # Fields that differ from sample to sample cost a null in every other row.
                    if size >= target_bytes or len(names) * len(group) > _MAX_CELLS:
                        yield piece(True)
                        group, names, size = [], set(), 0
            except Damaged:
                yield piece(False)
                raise
            yield piece(False)

    def _values(self, sample: Sample, metadata: set[str | None]) -> dict[str, Any]:
        """Decodes all but JSON, which is checked a column at a time. Marks the sample if that fails."""
        values: dict[str, Any] = {}
        for field, content in () if sample.problem else sample.fields.items():
            try:
                if field in metadata:
                    raise ValueError("it has the name of a metadata column. Set key_column or path_column")
                if self.decode and field.endswith(".gz"):
                    content = self._unzip(content, sample)
                values[field] = self._decoder(field)(content)
            except (ValueError, Damaged) as error:
                sample.problem = f"field {quoted(field)}: {error}"
                break
        return values

    def _unzip(self, content: bytes, sample: Sample) -> bytes:
        source = Source(io.BytesIO(content), len(content), "gz")
        plain = source.read(self.max_record_bytes - sample.size + len(content))
        if source.read(1):
            raise ValueError(TOO_LONG)
        sample.size += len(plain) - len(content)
        return plain

    @functools.cached_property
    def _decoders(self) -> dict[str, Callable[[bytes], Any]]:
        json = (
            (lambda it: it.removeprefix(codecs.BOM_UTF8))
            if is_utf8(self.encoding)
            else lambda it: self._text(it).encode()
        )
        return {"txt": self._text, "text": self._text, "cls": self._integer, "json": json} if self.decode else {}

    def _decoder(self, field: str) -> Callable[[bytes], Any]:
        return self._decoders.get(field) or self._decoders.get(_kind(field), bytes)

    def _text(self, content: bytes) -> str:
        try:
            return content.decode(self.encoding).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            if not is_utf8(self.encoding):
                raise ValueError(f"byte {error.start + 1} is not {self.encoding}") from None
            raise ValueError(UTF16 if looks_like_utf16(content) else NOT_UTF8) from None

    def _integer(self, content: bytes) -> int:
        text = self._text(content)
        if not _INTEGER.fullmatch(text) or not -(2**63) <= int(text) < 2**63:
            raise ValueError(f"{quoted(text)} is not an integer")
        return int(text)

    def rows(self, ledger: Ledger, lines_before: Mapping[int, int]) -> Rows:
        every = []
        others: dict[str, None] = {}
        for file, (group, skipped, other_fields) in ledger.pieces:
            every += [(file, *entry) for entry in group]
            ledger.notes["skipped_members"] += skipped
            others |= dict.fromkeys(other_fields)
        good = [entry for entry in every if not entry[2].problem]
        columns = self._columns(good)
        kept = [row for row, entry in enumerate(good) if not entry[2].problem]
        if len(kept) < len(good):
            good = [good[row] for row in kept]
            columns = self._columns(good)
        for file, _, sample, _ in every:
            if sample.problem:
                ledger.refuse(file, sample.key, sample.problem, sample.fields)
        files, keys = [entry[0] for entry in good], [entry[2].key for entry in good]
        if self.key_column:
            columns[self.key_column] = pa.array(keys, pa.string())
        if self.path_column:
            columns[self.path_column] = pa.array([ledger.tallies[file].path for file in files], pa.string())
        return Rows(columns, files, [entry[1] for entry in good], keys, list(others))

    def _columns(self, entries: list[tuple[int, int, Sample, dict[str, Any]]]) -> dict[str, pa.Array]:
        columns = {}
        for field in {field: None for entry in entries for field in entry[3]}:
            kind = _kind(field) if self.decode else ""
            columns[field] = pa.array([entry[3].get(field) for entry in entries], _TYPES.get(kind, pa.binary()))
            if kind == "json":
                columns[field], problems = check_documents(columns[field])
                for row, reason in problems.items():
                    entries[row][2].problem = f"field {quoted(field)}: {reason}"
        return columns
