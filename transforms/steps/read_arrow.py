"""The reader of Arrow files."""

from dataclasses import KW_ONLY

from ..inputs.arrow import ArrowReader
from ..inputs.reader import DEFAULT_MAX_RECORD_BYTES, Reader
from .arguments import OnError
from .read_step import Columns, Paths, ReadStep, declared


class ReadArrow(ReadStep):
    """Reads Arrow IPC files and streams, Feather files, and the folders that `save_to_disk` of `datasets` writes.

    A damaged file or record batch fails the job, or with `on_error="reject"` is set aside and counted.

    >>> p | ReadArrow("saved/train", columns=["text"])
    """

    reader_type = ArrowReader

    path: Paths
    columns: Columns = None
    on_error: OnError = "fail"
    _: KW_ONLY
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES

    def reader(self) -> Reader:
        return ArrowReader(
            columns=declared(self.columns), on_error=self.on_error, max_record_bytes=self.max_record_bytes
        )
