"""Groups the members of a tar into WebDataset samples."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from ...data.problems import TOO_LONG, Problem
from ...errors import Advice, quoted
from ..side_files import NOTE_NAME
from ..streams import Damaged
from ._tar import KeySet
from .tar import FILE, HARD_LINK, SPARSE, SYMBOLIC_LINK, WITHOUT_CONTENT, Member, TarWalker

OpenArchive = Callable[[], contextlib.AbstractContextManager[TarWalker]]

_METADATA = re.compile(rb"__[^/]*__/")
_LEADING_DOTS = re.compile(rb"^(\./)+")
_UNREADABLE = {SYMBOLIC_LINK: "a symbolic link", SPARSE: "a sparse member"}
_FILE_OF_RECORDS = re.compile(
    r".*\.(jsonl|ndjson|csv|tsv|parquet|arrow|tar|zip)(\.(gz|zst|zstd|bz2|xz))?", re.IGNORECASE
)
_GLOBAL_HEADER = "g"
_MAX_LINKED_BYTES = 256 << 20
_UNPACK = Advice("Unpack it, and give the folder as the input")
_SCATTERED = Problem(
    "scattered members", "its members are not next to each other", Advice("Repack the archive with tar --sort=name")
)


@dataclasses.dataclass(slots=True)
class Sample:
    key: str
    number: int  # in the file, from 1
    fields: dict[str, bytes]
    only_extension: bytes | None  # None once it has a second member
    first_member_bytes: int
    size: int = 0
    problem: Problem | None = None
    unzipped: dict[str, bytes] | None = None


class _LinkTargets:
    """The content behind hard links. A stream cannot look back, so the first link costs two more passes."""

    def __init__(self, open_archive: OpenArchive) -> None:
        self._open_archive = open_archive
        self._by_link: dict[int, bytes | None] | None = None

    def content(self, number: int) -> bytes | None:
        if self._by_link is None:
            self._by_link = {}
            self._collect({member.link for _, member in self._walk() if member.type == HARD_LINK}, self._by_link)
        return self._by_link.get(number)

    def _walk(self) -> Iterator[tuple[TarWalker, Member]]:
        with self._open_archive() as walker, contextlib.suppress(Damaged):  # the main pass reports damage
            yield from ((walker, Member._make(member)) for member in walker.members() if member)

    def _collect(self, targets: set[bytes], by_link: dict[int, bytes | None]) -> None:
        latest: dict[bytes, bytes | None] = {}
        room = _MAX_LINKED_BYTES
        with contextlib.suppress(Damaged):
            for number, (walker, member) in enumerate(self._walk()):
                content = None
                if member.type == HARD_LINK:
                    content = by_link[number] = latest.get(member.link)
                elif member.type == FILE and member.name in targets and member.size <= room:
                    content, room = walker.content(member.start, member.size), room - member.size
                if member.name in targets:
                    latest[member.name] = content


class SampleReader:
    def __init__(
        self, open_archive: OpenArchive, fields: Collection[str] | None, max_sample_bytes: int, stop_at_problem: bool
    ) -> None:
        self._fields, self._max_sample_bytes, self._stop_at_problem = fields, max_sample_bytes, stop_at_problem
        self._links = _LinkTargets(open_archive)
        self._known_fields: dict[bytes, str] = {}
        self._bytes_in_samples = self._bytes_without_ending = 0
        self.skipped_members = 0
        self.other_fields: dict[str, None] = {}

    def samples(self, walker: TarWalker) -> Iterator[Sample]:
        """Gives the archive's samples. A note such as README.txt is none, and a file of records shows a plain tar."""
        lone_bytes, all_are_lone = collections.Counter[str](), True
        for sample in self._groups(walker):
            all_are_lone = all_are_lone and bool(sample.only_extension) and not sample.problem
            if sample.only_extension:
                field = sample.only_extension.decode(errors="replace")
                name = f"{sample.key.rpartition('/')[2]}.{field}"
                if NOTE_NAME.fullmatch(name) and not sample.problem:
                    self.skipped_members += 1
                    self._bytes_in_samples -= sample.first_member_bytes
                    continue
                lone_bytes[field.lower()] += sample.first_member_bytes
                if field != "txt" and _FILE_OF_RECORDS.fullmatch(name) and field.lower() not in (self._fields or ()):
                    raise Damaged(f"it is no WebDataset, but an archive of files such as {quoted(name)}", _UNPACK)
            yield sample
            if sample.problem and self._stop_at_problem:
                return
        self._refuse_plain_files(lone_bytes if all_are_lone else {})

    def _refuse_plain_files(self, lone_bytes: Mapping[str, int]) -> None:
        """Raises Damaged if most of the archive is no sample. `lone_bytes` is by field, if every member is alone."""
        data, others = self._bytes_in_samples, self._bytes_without_ending
        if lone_bytes.get("txt") and (self._fields is None or "txt" in self._fields):
            data = sum(lone_bytes.get(field, 0) for field in {"txt", "txt.gz", "text", *(self._fields or ())})
            others += self._bytes_in_samples - data
        if others > data:
            raise Damaged(
                f"it is no WebDataset, but an archive of files: its samples have {data:,} bytes, and members that "
                f"belong to none have {others:,}",
                _UNPACK,
            )

    def _groups(self, walker: TarWalker) -> Iterator[Sample]:
        """Groups the members into samples. On damage, the one in hand is withheld: it may have had more members."""
        sample, current_key, seen_keys, number, count = None, None, KeySet(), -1, 0
        known_fields, limit = self._known_fields, self._max_sample_bytes
        for member in walker.members():
            if member is None:
                if sample:
                    yield sample
                sample, current_key, seen_keys = None, None, KeySet()
                continue
            number += 1
            name, kind, _, start, size = member
            if name[:1] in b"._":
                name = _LEADING_DOTS.sub(b"", name)
                if _METADATA.match(name):
                    name = b""
            base = name.rfind(b"/") + 1
            dot = name.find(b".", base)
            if dot <= base or not (extension := name[dot + 1 :]) or kind in WITHOUT_CONTENT:
                if kind != _GLOBAL_HEADER:
                    self.skipped_members += 1
                if kind == FILE and name and dot != base and not NOTE_NAME.fullmatch(name[base:].decode("latin-1")):
                    self._bytes_without_ending += size
                continue
            self._bytes_in_samples += size
            if sample is None or name[:dot] != current_key:
                if sample:
                    yield sample
                current_key, count = name[:dot], count + 1
                sample = Sample(current_key.decode("utf-8", "backslashreplace"), count, {}, extension, size)
                if not seen_keys.add(current_key):
                    sample.problem = _SCATTERED
            else:
                sample.only_extension = None
            # Nearly every member is a plain file of a field that `_add` has already accepted.
            field = known_fields.get(extension)
            if field and kind == FILE and field not in sample.fields and sample.size + size <= limit and name.isascii():
                sample.fields[field] = walker.content(start, size)
                sample.size += size
            else:
                problem = self._add(sample, name, dot, member, number, walker)
                sample.problem = sample.problem or problem
            if sample.problem and self._stop_at_problem:
                yield sample
                return

    def _add(
        self,
        sample: Sample,
        name: bytes,
        dot: int,
        member: tuple[bytes, str, bytes, int, int],
        number: int,
        walker: TarWalker,
    ) -> Problem | None:
        _, kind, link, start, size = member
        try:
            name.decode()
        except UnicodeDecodeError:
            return Problem("a member name that is not UTF-8", f"the member name {name!r} is not UTF-8")
        field = name[dot + 1 :].decode().lower()
        if self._fields is not None and field not in self._fields:
            if len(self.other_fields) < 100:
                self.other_fields[field] = None
            return None
        if len(self._known_fields) < 1000:
            self._known_fields[name[dot + 1 :]] = field
        if kind not in (FILE, HARD_LINK):
            found = _UNREADABLE.get(kind, f"a member of type {kind!r}")
            return Problem(found, f"field {quoted(field)} is {found}")
        content = self._links.content(number) if kind == HARD_LINK else b""
        if content is None:
            target = quoted(link.decode(errors="backslashreplace"))
            reason = f"field {quoted(field)} is a hard link to {target}, whose content cannot be had"
            return Problem("a hard link without content", reason)
        sample.size += size + len(content)
        if sample.size > self._max_sample_bytes:
            reason = f"with field {quoted(field)} the sample has {sample.size:,} bytes, more than max_record_bytes"
            return Problem(TOO_LONG.kind, reason)
        content = walker.content(start, size) if kind == FILE else content
        if field in sample.fields:
            sample.fields[f"{field} ({len(sample.fields)})"] = content  # kept for the reject
            return Problem("a repeated field", f"field {quoted(field)} appears twice")
        sample.fields[field] = content
        return None
