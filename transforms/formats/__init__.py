"""Parsers and file layouts, each over a stream or a buffer. Nothing here imports Beam."""
