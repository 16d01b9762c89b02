"""The description of a job: its sources, each a reader and its operations, and one output."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Self

from .. import storage
from ..data.batch import Batch
from ..data.documents import Json
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..dataset.identity import StepRecord
from ..errors import Advice, ConfigError, quoted
from ..inputs.folders import Listing, PassedOver
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..storage.store import FileInfo
from ..writer.output import OutputSpec
from .input_spec import InputSpec
from .output_settings import completed
from .with_datasets import Route, framed_like, writes_ids

_NOT_ABOUT_ROWS = ("path", "source", "split", "input_splits", "on_error", "max_record_bytes")


@dataclasses.dataclass(frozen=True)
class StepSpec:
    """What a transform declares about itself."""

    record: StepRecord
    #: The options that decide its result, apart from its files. None if something else decides it too.
    deciding_options: Json | None
    #: None for a step that only converts between batches and ordinary elements.
    part: InputSpec | Operation | OutputSpec | None
    #: Its place among the steps of its job.
    id: int = 0

    @property
    def runs_python(self) -> bool:
        return isinstance(self.part, Operation) and (self.part.runs_user_code or self.part.runs_python)


@dataclasses.dataclass(frozen=True)
class Source:
    steps: tuple[StepSpec, ...]
    input: InputSpec
    operations: tuple[Operation, ...]
    number: int = 0  # among the job's sources

    @classmethod
    def of(cls, steps: Sequence[StepSpec], number: int = 0) -> Self | None:
        """None unless the steps are a reader and then column steps."""
        reading, *later = steps
        operations = tuple(step.part for step in later if isinstance(step.part, Operation))
        if not isinstance(reading.part, InputSpec) or len(operations) < len(later):
            return None
        return cls(tuple(steps), reading.part, operations, number)

    def apply(self, batch: Batch) -> Batch:
        batch = batch.replace(origin=batch.origin._replace(reader=self.number))
        for operation in self.operations:
            batch = operation.apply(batch)
        return batch


@dataclasses.dataclass(frozen=True)
class JobSpec:
    #: Each comes after those that feed it, so the writer is last.
    steps: tuple[StepSpec, ...]
    #: In the order of the dataset's rows. Empty if some rows take another way, such as through ordinary elements.
    sources: tuple[Source, ...]
    output: OutputSpec

    @classmethod
    def of(cls, steps: Sequence[StepSpec], routes: Sequence[Sequence[int]]) -> Self:
        """A route has the places in `steps` that one reader's rows pass before they reach the writer."""
        job = cls.as_declared(steps, routes)
        job = cls.as_declared(_framed_like_datasets(job), routes)
        _refuse_reading_twice(job.sources)
        ways = [Route(source.input.reader, source.operations) for source in job.sources]
        inputs = [source.input for source in job.sources] or input_specs(steps)
        return dataclasses.replace(job, output=completed(job.output, inputs, operations(job.steps), ways))

    @classmethod
    def as_declared(cls, steps: Sequence[StepSpec], routes: Sequence[Sequence[int]]) -> Self:
        """As `of`, but checks nothing, and leaves the output as its own step declares it."""
        numbered = tuple(dataclasses.replace(step, id=number) for number, step in enumerate(steps))
        sources = [Source.of([numbered[place] for place in route], number) for number, route in enumerate(routes)]
        declared = steps[-1].part
        assert isinstance(declared, OutputSpec)
        return cls(numbered, () if None in sources else tuple(filter(None, sources)), declared)


def _framed_like_datasets(job: JobSpec) -> list[StepSpec]:
    """Gives the steps, in which new text gets the BOS and EOS of the first dataset whose ids the job passes on."""
    output = job.output
    unchanged = [it.input.reader for it in job.sources if not any(writes_ids(step, output) for step in it.operations)]
    earlier = [it.manifest.framing for it in unchanged if isinstance(it, DatasetReader) and it.manifest.framing]
    return [
        dataclasses.replace(step, part=framed_like(step.part, earlier[0]))
        if earlier and isinstance(step.part, Operation) and writes_ids(step.part, output)
        else step
        for step in job.steps
    ]


def _refuse_reading_twice(sources: Sequence[Source]) -> None:
    """Two sources may share a file only if they read it differently, or do different things with its rows."""
    first_readers: dict[tuple[str, str], Source] = {}
    for source in sources if len(sources) > 1 else ():
        reading, *later = source.steps
        unimportant = _NOT_ABOUT_ROWS + (("columns", "fields") if later else ())  # the later steps choose theirs
        options = {name: value for name, value in reading.record.config.items() if name not in unimportant}
        way = repr([reading.record.type, options, [step.deciding_options or step.id for step in later]])
        for file in source.input.files:
            path = file.path if storage.is_url(file.path) else os.path.realpath(file.path)
            if (first := first_readers.setdefault((path, way), source)) is not source:
                names = " and ".join(quoted(it.input.reader.source) for it in (first, source))
                raise ConfigError(f"{file.path} would be read twice, by the sources {names}. Give it to only one.")


def input_specs(steps: Iterable[StepSpec]) -> list[InputSpec]:
    return [step.part for step in steps if isinstance(step.part, InputSpec)]


def readers(steps: Iterable[StepSpec]) -> list[Reader]:
    return [input.reader for input in input_specs(steps)]


def operations(steps: Iterable[StepSpec]) -> list[Operation]:
    return [step.part for step in steps if isinstance(step.part, Operation)]


def input_files(steps: Iterable[StepSpec]) -> list[FileInfo]:
    return [file for input in input_specs(steps) for file in input.files]


def warnings_of(steps: Iterable[StepSpec]) -> list[str]:
    return list(dict.fromkeys(warning for operation in operations(steps) for warning in operation.warnings))


def passed_over(steps: Sequence[StepSpec]) -> list[PassedOver]:
    """The files of the input folders that no reader takes."""
    taken = set(input_files(steps))
    return [it for input in input_specs(steps) for it in input.listing.passed_over if it.file not in taken]


def passing_over(steps: Sequence[StepSpec]) -> str | None:
    """The line that names them."""
    return Listing([], passed_over(steps)).passing_over()


def tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [operation.tokenizer_info for operation in operations(steps) if operation.tokenizer_info]


def chat_tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [it.tokenizer_info for it in operations(steps) if it.tokenizer_info and it.tokens and it.tokens.chat]


def tokenizers_with_remarks(steps: Iterable[StepSpec]) -> list[tuple[TokenizerInfo, Sequence[Advice]]]:
    return [(it.tokenizer_info, it.remarks) for it in operations(steps) if it.tokenizer_info]
