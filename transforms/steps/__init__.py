"""Every PTransform, and the Beam machinery that they share. These names are for the launcher."""

from .arguments import comma_separated, parameters
from .catalog import encoder_for, filtered_examples, job_from_manifest, options_schema, reader_types, step_types
from .chat import ChatEncode
from .column_step import ColumnStep
from .graph import apply_job, apply_pieces
from .input_format import DatasetInput, choose_reader, dataset_at, dataset_input, whatever_the_names
from .lineage import start_writers
from .read import ReadDataset
from .read_step import ReadStep
from .step import Elements, Step
from .workers import runs_on_threads
from .write import WriteDataset
