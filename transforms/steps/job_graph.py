"""Builds the pipeline of a job from its spec."""

from collections.abc import Iterator

import apache_beam as beam

from ..data.batch import Batch
from ..job.spec import JobSpec, StepSpec, operations
from ..operations.operation import Operation
from ..writer.launch import Launch
from .failures import reporting_failure
from .read_graph import Reading, read_batches
from .shipping import leave_copies, stage_files
from .wiring import launches_of
from .write_graph import write_batches


class _OperationFn(beam.DoFn):
    def __init__(self, operation: Operation, launch: Launch) -> None:
        self._operation, self._launch = operation, launch

    def setup(self) -> None:
        self._operation.setup([self._launch.staging])

    def process(self, batch: Batch) -> Iterator[Batch]:
        with reporting_failure([self._launch]):
            yield self._operation.apply(batch)


def apply_job(pipeline: beam.Pipeline, job: JobSpec, launch: Launch) -> None:
    """Each source has steps of its own as far as staging, so no rows pass through the runner's Flatten."""
    launch.refuse_finished_folder()
    stage_files(pipeline, operations(job.steps))
    leave_copies(pipeline, operations(job.steps), launch.staging)
    outputs = []
    for number, source in enumerate(job.sources):
        prefix = f"Source{number + 1}/" if len(job.sources) > 1 else ""
        labels = [prefix + _label(job, step) for step in source.steps]
        reading = Reading.of(source.input, number, [launch], only_launch=launch)
        batches = pipeline | labels[0] >> beam.ptransform_fn(read_batches)(reading)
        for label, operation in zip(labels[1:], source.operations, strict=True):
            batches |= label >> beam.ParDo(_OperationFn(operation, launch)).with_output_types(Batch)
        outputs.append(batches)
    write_batches(outputs, launch, job)
    launches_of(pipeline).append(launch)


def _label(job: JobSpec, step: StepSpec) -> str:
    name = step.record.type
    is_repeated = any(earlier.record.type == name for earlier in job.steps[: step.id])
    return f"{name}{step.id + 1}" if is_repeated else name
