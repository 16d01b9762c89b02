"""Columns that stand in the names of folders, as in `lang=en/part-0.parquet`."""

import urllib.parse

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: str) -> dict[str, str | None]:
    """Of two folders with one key, the nearer to the file counts."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        _decoded(key): None if value == _NULL else _decoded(value) for key, equals, value in folders if key and equals
    }


def _decoded(text: str) -> str:
    try:
        return urllib.parse.unquote(text, errors="strict")
    except UnicodeDecodeError:  # then no writer has encoded it
        return text
