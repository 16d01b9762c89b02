"""Passes, which change the staged rows as a whole. Each is the module that has the name of its option."""

import importlib

from .base import Pass


def pass_named(option: str) -> type[Pass]:
    return importlib.import_module(f".{option}", __name__).PASS
