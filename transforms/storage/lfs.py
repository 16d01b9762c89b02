"""Recognizes the few lines of text that a clone without git-lfs has in place of each large file."""

import re

MAX_POINTER_BYTES = 1024
POINTER = "a git-lfs pointer, not the file that it stands for"
PULL = "Run git lfs pull in its repository"

_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid ")


def is_pointer(content: bytes) -> bool:
    return len(content) <= MAX_POINTER_BYTES and _POINTER.match(content) is not None
