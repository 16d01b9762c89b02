"""The description of a job: its sources, each a reader and its operations, and one output."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

from .. import storage
from ..data.batch import Batch
from ..data.documents import Json
from ..data.tokens import TokenizerInfo
from ..dataset.dataset_source import DatasetReader
from ..dataset.identity import StepRecord
from ..errors import Advice, ConfigError, Option, quoted
from ..inputs.folders import Listing, PassedOver
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..storage.shipping import ShippedFile
from ..storage.store import FileInfo
from ..writer.output import OutputSpec
from .input_spec import InputSpec
from .output_settings import completed
from .trial import refuse_hidden_columns, try_sql
from .with_datasets import Route, framed_like, passing_ids_on, writes_ids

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
        if isinstance(self.part, InputSpec):
            return self.part.reader.runs_python
        return isinstance(self.part, Operation) and (self.part.runs_user_code or self.part.runs_python)


@dataclasses.dataclass(frozen=True)
class Source:
    steps: tuple[StepSpec, ...]
    input: InputSpec
    operations: tuple[Operation, ...]
    number: int = 0  # among the job's sources

    @classmethod
    def of(cls, steps: Sequence[StepSpec], number: int = 0) -> Self | None:
        """Gives None unless the steps are a reader and then column steps."""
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
    #: False if transforms that keep no accounts stand between two of its steps.
    exact_counts: bool = True

    @classmethod
    def of(cls, steps: Sequence[StepSpec], routes: Sequence[Sequence[int]]) -> Self:
        """Makes and checks a job. A route has the places in `steps` that one reader's rows pass on their way."""
        job = cls.as_declared(steps, routes)
        job = cls.as_declared(_framed_like_datasets(job), routes)
        _refuse_reading_twice(job.sources)
        ways = [Route(source.input.reader, source.operations) for source in job.sources]
        for source, way in zip(job.sources, ways, strict=True):
            _refuse_outdating_ids(way, job.output)
            refuse_hidden_columns(source.input, source.operations)
        try_sql([(source.input, source.operations) for source in job.sources])
        inputs = [source.input for source in job.sources] or input_specs(steps)
        return dataclasses.replace(job, output=completed(job.output, inputs, operations(job.steps), ways))

    @classmethod
    def as_declared(cls, steps: Sequence[StepSpec], routes: Sequence[Sequence[int]]) -> Self:
        """Makes a job without any check, with the output as its own step declares it."""
        numbered = tuple(dataclasses.replace(step, id=number) for number, step in enumerate(steps))
        sources = [Source.of([numbered[place] for place in route], number) for number, route in enumerate(routes)]
        declared = steps[-1].part
        assert isinstance(declared, OutputSpec)
        return cls(numbered, () if None in sources else tuple(filter(None, sources)), declared)


def _framed_like_datasets(job: JobSpec) -> list[StepSpec]:
    """Gives the steps, in which new text gets the BOS and EOS of the first dataset whose ids the job passes on."""
    output = job.output
    routes = [Route(source.input.reader, source.operations) for source in job.sources]
    earlier = [framing for dataset in passing_ids_on(routes, output) if (framing := dataset.manifest.framing)]
    return [
        dataclasses.replace(step, part=framed_like(step.part, earlier[0]))
        if earlier and isinstance(step.part, Operation) and writes_ids(step.part, output)
        else step
        for step in job.steps
    ]


def _refuse_outdating_ids(route: Route, output: OutputSpec) -> None:
    """Refuses to change a text once its ids are made. They would still spell the old text, addresses and all."""
    reader, culprit = route.reader, None
    text = reader.text_column if isinstance(reader, DatasetReader) and reader.gives_ids else None
    for operation in route.operations:
        if writes_ids(operation, output):
            text, culprit = operation.text_column, None
        elif text in operation.rewritten:
            culprit = operation
    if culprit:
        raise ConfigError(
            f"{culprit.step} changes the column {quoted(text or '')} after its ids were made, so they would be wrong.",
            advice=[Advice.of("Tokenize after that step, with {}", Option("tokenizer"))],
        )


def _refuse_reading_twice(sources: Sequence[Source]) -> None:
    """Refuses two sources that share a file, unless they read it differently, or do different things with its rows."""
    first_readers: dict[tuple[str, str], Source] = {}
    for source in sources if len(sources) > 1 else ():
        reading, *later = source.steps
        unimportant = _NOT_ABOUT_ROWS + (("columns", "fields") if later else ())  # the later steps choose theirs
        options = {name: value for name, value in reading.record.config.items() if name not in unimportant}
        way = repr([reading.record.type, options, [step.deciding_options or step.id for step in later]])
        for file in source.input.files:
            if (first := first_readers.setdefault((storage.real_path(file.path), way), source)) is not source:
                names = " and ".join(quoted(either.input.reader.source) for either in (first, source))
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
    """Gives the files of the input folders that no reader takes."""
    taken = set(input_files(steps))
    return [passed for input in input_specs(steps) for passed in input.listing.passed_over if passed.file not in taken]


def passing_over(steps: Sequence[StepSpec]) -> str | None:
    """Gives the line that names those files."""
    return Listing([], passed_over(steps)).passing_over()


def tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [operation.tokenizer_info for operation in operations(steps) if operation.tokenizer_info]


def chat_tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [
        step.tokenizer_info for step in operations(steps) if step.tokenizer_info and step.tokens and step.tokens.chat
    ]


def tokenizers_with_remarks(steps: Iterable[StepSpec]) -> list[tuple[TokenizerInfo, Sequence[Advice]]]:
    """Gives each once, however many steps use it."""
    found = ((step.tokenizer_info, step.remarks) for step in operations(steps) if step.tokenizer_info)
    return list({repr(pair): pair for pair in found}.values())


def shipped_files(steps: Iterable[StepSpec]) -> list[ShippedFile]:
    return [file for operation in operations(steps) for file in operation.shipped_files]
