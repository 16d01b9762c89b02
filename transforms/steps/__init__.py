"""Every PTransform, and the Beam machinery that they share. These names are for the launcher."""

from .arguments import parameters
from .catalog import encoder_for, job_from_manifest, options_schema, reader_types, step_types
from .chat import ChatEncode
from .column_step import ColumnStep
from .distribution import runs_on_threads
from .earlier_dataset import DatasetInput, dataset_at, dataset_input
from .graph import apply_job
from .input_format import choose_reader, whatever_the_names
from .launches import start_writers
from .pieces import apply_pieces
from .read import ReadDataset
from .read_step import ReadStep
from .step import Elements, Step
from .write import WriteDataset

__all__ = [
    "ChatEncode",
    "ColumnStep",
    "DatasetInput",
    "Elements",
    "ReadDataset",
    "ReadStep",
    "Step",
    "WriteDataset",
    "apply_job",
    "apply_pieces",
    "choose_reader",
    "dataset_at",
    "dataset_input",
    "encoder_for",
    "job_from_manifest",
    "options_schema",
    "parameters",
    "reader_types",
    "runs_on_threads",
    "start_writers",
    "step_types",
    "whatever_the_names",
]
