"""Reads the pages of WARC and WET files. FastWARC parses the records, and Resiliparse finds each page's main text."""

import dataclasses
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from ..data.columns import as_strings
from .reader import BatchBuilder, Piece, Reader, Rows
from .streams import Damaged, InputFiles, InputStream
from .web_pages import NOT_AS_DECLARED, NoText, decoded, main_text
from .work_units import FileRange

if TYPE_CHECKING:
    from fastwarc.warc import WarcRecord

MAX_PAGE_BYTES = 16 << 20
_HEADERS = {"url": "WARC-Target-URI", "date": "WARC-Date", "id": "WARC-Record-ID"}
#: Records that describe a crawl, and are none of its pages.
_ABOUT_THE_CRAWL = {"warcinfo", "request", "metadata"}
_HTML, _PLAIN = {"text/html", "application/xhtml+xml"}, "text/plain"
_END_OF_RECORD = b"\r\n\r\n"
_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n|\Z")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)


class _Page(NamedTuple):
    number: int  # among all records of its file
    fields: dict[str, str | bytes | None]
    reason: str | None  # for which it is filtered
    is_truncated: bool


class _Bytes:
    """A stream for FastWARC, which takes a cut file for a whole one. An error ends it, and waits in `error`."""

    def __init__(self, stream: InputStream) -> None:
        self._stream, self._position, self.last = stream, 0, b""
        self.error: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            block = b"" if self.error else self._stream.read(size)
        except Exception as error:
            block, self.error = b"", error
        self._position, self.last = self._position + len(block), (self.last + block[-4:])[-4:]
        return block

    def tell(self) -> int:
        return self._position


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarcReader(Reader):
    step = "ReadWarc"
    extensions = (".warc", ".wet")
    unit = "record"
    runs_python = True

    main_content: bool = True

    def pieces(self, part: FileRange, files: InputFiles, target_bytes: int) -> Iterator[Piece]:
        from fastwarc.warc import ArchiveIterator

        with self.open_stream(part, files) as stream:
            source, number = _Bytes(stream), 1
            try:
                for record in ArchiveIterator(source, parse_http=False, stream_detect=False):  # type: ignore[arg-type]
                    if page := self._page(number, record):
                        yield Piece(page, len(page.fields["text"] or ""), stream.progress(), records=1)
                    number += 1
            except OSError as error:
                raise source.error or Damaged(f"record {number:,} is broken: {error}") from None
            if source.error or source.last != _END_OF_RECORD:
                raise source.error or Damaged(
                    f"it is cut short in record {number - 1:,}" if part.size else "it is empty"
                )

    def _page(self, number: int, record: "WarcRecord") -> _Page | None:
        kind, size = (record.headers.get("WARC-Type") or "").lower(), record.content_length
        is_wanted = kind not in _ABOUT_THE_CRAWL and size <= self.max_record_bytes
        block = record.reader.read() if is_wanted else b""
        if "Content-Length" not in record.headers or (len(block) if is_wanted else record.consume()) != size:
            raise OSError("it is cut short")
        if kind in _ABOUT_THE_CRAWL:
            return None
        text = reason = None
        try:
            self._require_within_limit(size)
            text = self._text(kind, record, block)
        except NoText as why:
            reason = str(why)
        fields = {name: record.headers.get(header) for name, header in _HEADERS.items()}
        fields["url"] = fields["url"] and fields["url"].removeprefix("<").removesuffix(">")  # as wget writes it
        return _Page(number, {"text": text, **fields}, reason, "WARC-Truncated" in record.headers)

    def _require_within_limit(self, size: int) -> None:
        if size > self.max_record_bytes:
            raise NoText(f"larger than max_record_bytes ({self.max_record_bytes:,})")

    def _text(self, kind: str, record: "WarcRecord", block: bytes) -> str | bytes:
        if kind not in ("response", "resource", "conversion"):
            raise NoText("a revisit of an earlier page" if kind == "revisit" else "an unknown kind of record")
        if "WARC-Segment-Number" in record.headers:
            raise NoText("one of several segments")
        content_type = record.headers.get("Content-Type") or ""
        if content_type.startswith("application/http"):
            content_type, block = self._response(record, block)
        declared = content_type.partition(";")[0].strip().lower()
        media_type = record.headers.get("WARC-Identified-Payload-Type") or declared
        text: str | bytes
        if kind == "conversion" and declared == _PLAIN:
            # Without a charset it is UTF-8, and is checked with the whole batch. Decoding would hold the GIL.
            text = decoded(block, content_type) if "charset" in content_type.lower() else block.removeprefix(BOM_UTF8)
        elif media_type in _HTML or (not media_type and _MARKUP.match(block)):
            text = main_text(block, content_type, self.main_content)
        else:
            raise NoText("not HTML")
        if not text or text.isspace():
            raise NoText("no text")
        return text

    def _response(self, record: "WarcRecord", block: bytes) -> tuple[str, bytes]:
        """Gives the type and the body of an HTTP response. It is apart from the file, which its faults leave sound."""
        record.set_bytes_content(block)
        record.is_http = True
        # Some crawlers store the body decoded, and leave the headers that say otherwise.
        is_decoded = _MARKUP.match(block, next(_END_OF_HEADERS.finditer(block)).end())
        try:
            record.parse_http(auto_decode="none" if is_decoded else "all", quirks_mode=True)
            body = record.reader.read(self.max_record_bytes + 1)
        except OSError:
            raise NoText("a broken HTTP response") from None
        if (status := record.http_headers.status_code) != 200:
            raise NoText(f"HTTP status {status}" if status and status < 600 else "a broken HTTP response")
        self._require_within_limit(len(body))
        return record.http_headers.get("Content-Type") or "", body

    def rows(self, builder: BatchBuilder, lines_before: Mapping[int, int]) -> Rows:
        pages: list[_Page] = [page for _, page in builder.pieces]
        builder.notes["pages_truncated_by_the_crawler"] += sum(page.is_truncated and not page.reason for page in pages)
        texts, undecodable = as_strings(pa.array([page.fields["text"] for page in pages], pa.binary()))
        columns = {name: pa.array([page.fields[name] for page in pages], pa.string()) for name in _HEADERS}
        files, numbers = [file for file, _ in builder.pieces], [page.number for page in pages]
        reasons = [NOT_AS_DECLARED if row in undecodable else page.reason for row, page in enumerate(pages)]
        return Rows({"text": texts, **columns}, files, numbers, reasons=reasons)
