"""A dataset's folder: its manifest, and reading and verifying what it holds. Nothing here imports Beam."""

from ..data.layout import MANIFEST
from .dataset_source import text_column_of
from .finished import FinishedDataset, Match, StoredReject
from .identity import StepRecord
from .manifest import Counts, FilterCount, InputFile, Manifest, SourceCounts
from .shard import Excerpts, MissingColumn, Shard
from .verify import count_leaks, find_faults
