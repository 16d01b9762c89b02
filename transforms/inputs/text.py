"""Reads text: by line, by file, or by the documents that a separator parts."""

import codecs
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import as_strings
from ..data.problems import NOT_UTF8, TOO_LONG, UTF16, ZERO_SECTOR, ZEROED
from ..errors import ConfigError, listed, quoted
from ..storage import FileInfo, zips
from .folders import Listing
from .lines import KEPT_OF_LONG_LINE, ByLineReader, LongLine
from .reader import BatchBuilder, Piece, Reader, Rows
from .streams import Damaged, InputFiles, InputStream, looks_like_utf16
from .work_units import FileRange, batch_records

_FILES_SEARCHED_FOR_A_SEPARATOR = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextLineReader(ByLineReader):
    step = "ReadText"
    extensions = (".txt", ".text", ".md")

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        joined = self.join_pieces(builder, lines_before)
        data = bytes(joined.data).replace(b"\r\n", b"\n")
        lines = pc.split_pattern(pa.array([data.removesuffix(b"\n")] if data else [], pa.binary()), b"\n").flatten()
        joined.count_lines(builder, len(lines))
        texts, undecodable = as_strings(lines)
        too_long = np.flatnonzero(pc.binary_length(lines).to_numpy() > self.max_record_bytes).tolist()
        zeroed = pc.indices_nonzero(pc.match_substring(lines, ZERO_SECTOR)).to_pylist() if ZERO_SECTOR in data else []
        bad = dict.fromkeys(undecodable, NOT_UTF8) | dict.fromkeys(zeroed, ZEROED) | dict.fromkeys(too_long, TOO_LONG)
        joined.refuse(builder, [(line, problem, lines[line].as_py()) for line, problem in bad.items()])
        good = np.delete(np.arange(len(lines)), list(bad))
        return Rows({"text": texts.take(good) if bad else texts}, *joined.locate(good))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextFileReader(Reader):
    step = "ReadText"
    extensions = TextLineReader.extensions
    unit = "file"

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        content = bytearray()
        with self.open_stream(part, files, self.encoding) as stream:
            while len(content) <= self.max_record_bytes and (more := stream.read(1 << 20)):
                content += more
        if looks_like_utf16(bytes(content[:4])):
            raise Damaged(UTF16.reason, UTF16.advice)
        if len(content) > self.max_record_bytes:
            yield Piece([(1, LongLine(bytes(content[:KEPT_OF_LONG_LINE])))], 0, part.size, self.on_error == "fail")
        else:
            yield Piece([(1, bytes(content).removeprefix(codecs.BOM_UTF8))], len(content), part.size)

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        texts, files, positions = [], [], []
        for file, documents in builder.pieces:
            for number, content in documents:
                if isinstance(content, LongLine):
                    builder.refuse(file, number, TOO_LONG, content.start)
                elif ZERO_SECTOR in content:
                    builder.refuse(file, number, ZEROED, content.rstrip(b"\0"))
                else:
                    try:
                        texts.append(content.decode())
                        files.append(file)
                        positions.append(number)
                    except UnicodeDecodeError:
                        builder.refuse(file, number, NOT_UTF8, content)
        return Rows({"text": pa.array(texts, pa.string())}, files, positions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeparatedTextReader(TextFileReader):
    """A reader of the documents between separators, without the line ends around them. White space alone is none."""

    unit = "document"

    separator: str

    @functools.cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        """The separator as a pattern, in which a line feed also stands for CRLF."""
        lines = map(re.escape, self.separator.replace("\r\n", "\n").encode().split(b"\n"))
        return re.compile(rb"\r?\n".join(lines).removeprefix(rb"\r?"))  # a fixed first byte is far quicker to find

    @property
    def _longest_separator(self) -> int:
        return 2 * len(self.separator.encode())

    def list_files(self, paths: Sequence[str]) -> Listing:
        """Lists the files, and refuses a separator that the largest lack, since each would become one document."""
        listing = super().list_files(paths)
        largest = sorted(listing.files, key=lambda file: -file.size)[:_FILES_SEARCHED_FOR_A_SEPARATOR]
        if not any(map(self._may_have_separator, largest)):
            names = listed((file.path for file in largest), 3)
            raise ConfigError(f"The separator {quoted(self.separator)} is not in {names}. Check how it is spelled.")
        return listing

    def _may_have_separator(self, file: FileInfo) -> bool:
        """Tells whether the file has the separator, or a fault that its reader will name."""
        part, end = FileRange.of_whole(0, file), b""
        with contextlib.suppress(Damaged, zips.DamagedZip), InputFiles((), self.first_span) as files:
            with self.open_stream(part, files, self.encoding) as stream:
                if looks_like_utf16(stream.peek(4)):
                    return True
                for _ in range((self.max_record_bytes >> 20) + 2):
                    if not (chunk := stream.read(1 << 20)):
                        break
                    if self._pattern.search(end + chunk):
                        return True
                    end = chunk[-self._longest_separator :]
            return False
        return True

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        count = 0
        with self.open_stream(part, files, self.encoding) as stream:
            if looks_like_utf16(start := stream.peek(4)):
                raise Damaged(UTF16.reason, UTF16.advice)
            if start.startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            for documents in self._by_chunk(stream, batch_records(target_bytes)):
                has_long = any(isinstance(document, LongLine) for document in documents)
                numbered, size = list(enumerate(documents, count + 1)), sum(map(len, documents))
                yield Piece(numbered, size, stream.progress(), has_long, records=len(documents))
                count += len(documents)

    def _documents(self, parts: Sequence[bytes]) -> list[bytes | LongLine]:
        texts = (part.strip(b"\r\n") for part in parts if part and not part.isspace())
        return [LongLine(text[:KEPT_OF_LONG_LINE]) if len(text) > self.max_record_bytes else text for text in texts]

    def _by_chunk(self, stream: InputStream, chunk_bytes: int) -> Iterator[list[bytes | LongLine]]:
        """Gives the documents that end in each chunk. One past the limit is given as soon as that is known."""
        held, is_skipping, overlap = bytearray(), False, self._longest_separator
        while chunk := stream.read(chunk_bytes):
            searched = max(len(held) - overlap, 0)
            held += chunk
            if self._pattern.search(held, searched):
                *parts, rest = self._pattern.split(bytes(held))
                yield self._documents(parts[is_skipping:])
                held, is_skipping = bytearray(rest), False
            elif not is_skipping and len(held) > self.max_record_bytes + overlap + chunk_bytes:
                yield [LongLine(bytes(held[:KEPT_OF_LONG_LINE]))]
                is_skipping = True
            if is_skipping:
                del held[:-overlap]
        yield self._documents([] if is_skipping else [bytes(held)])
