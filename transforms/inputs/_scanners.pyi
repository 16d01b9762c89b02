import enum

import pyarrow as pa

class Mark(enum.IntEnum):
    HAS_TEXT = 1
    DOUBLED_QUOTE = 2
    BARE_QUOTE = 4
    STRAY_QUOTE = 8
    OPEN_QUOTE = 16
    STRAY_LINE_END = 32

class Scanner:
    #: Of the record that has begun and not ended. The start is negative if there is none.
    start: int
    number: int

    def scan(self, chunk: bytes) -> pa.Buffer:
        """Gives five int64 for each ended record: start, end, item or line, cells, marks. No bytes end the file."""

class ArrayScanner(Scanner):
    is_closed: bool
    has_text_after: bool

class CsvScanner(Scanner):
    line: int
    ended_in_quotes: bool

    def __init__(self, delimiter: int, line_end: int, quoting: bool, is_padded: bool, escapes: bool) -> None: ...

def pass_line_feeds(text: memoryview, most: int) -> tuple[int, int]:
    """Gives where the text ends after that many line feeds, or else its size; and how many it has up to there."""
