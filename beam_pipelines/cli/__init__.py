"""The command line. Nothing here imports Beam, so that `--help` never waits for it."""

from .commands import spelling_for, tokenbeam
