"""Staging, planning, writing and reading a dataset folder. Nothing here imports Beam."""
