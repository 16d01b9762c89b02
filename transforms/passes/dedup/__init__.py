"""Drops the documents that equal an earlier one, or with a similarity those that are nearly the same."""

from .exact import Dedup
from .near import NearDedup

__all__ = ["Dedup", "NearDedup"]

PASS = NearDedup
