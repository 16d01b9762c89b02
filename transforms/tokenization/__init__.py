"""Tokenizers that give the reference libraries' ids. Nothing here imports Beam."""

from .loading import load_tokenizer
from .tokenizer import Tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
