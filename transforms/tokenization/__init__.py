"""Tokenizers that give the reference libraries' ids. Nothing here imports Beam."""

from .tokenizer import Tokenizer, load_tokenizer

__all__ = ["Tokenizer", "load_tokenizer"]
