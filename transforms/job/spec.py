"""The description of a job: its sources, each a reader and its operations, and one output."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Self

from ..data.batch import Batch
from ..data.documents import Json
from ..data.tokens import TokenizerInfo
from ..dataset.identity import StepRecord
from ..dataset.writing.output import OutputSpec
from ..errors import Advice, ConfigError
from ..inputs.folders import Listing
from ..inputs.reader import Reader
from ..operations.operation import Operation
from ..storage.store import FileInfo
from .completing import completed
from .with_datasets import Route


@dataclasses.dataclass(frozen=True)
class InputSpec:
    reader: Reader
    paths: tuple[str, ...]

    @functools.cached_property
    def listing(self) -> Listing:
        """Listed once, when first needed."""
        try:
            return self.reader.list_files(self.paths)
        except ConfigError as error:
            raise ConfigError(error.reason, "path") from None

    @property
    def files(self) -> list[FileInfo]:
        return self.listing.files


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
        numbered = tuple(dataclasses.replace(step, id=number) for number, step in enumerate(steps))
        sources = [Source.of([numbered[place] for place in route], number) for number, route in enumerate(routes)]
        declared = steps[-1].part
        assert isinstance(declared, OutputSpec)
        complete = () if None in sources else tuple(filter(None, sources))
        ways = [Route(source.input.reader, source.operations) for source in complete]
        return cls(numbered, complete, completed(declared, readers(steps), operations(steps), ways))


def readers(steps: Iterable[StepSpec]) -> list[Reader]:
    return [step.part.reader for step in steps if isinstance(step.part, InputSpec)]


def operations(steps: Iterable[StepSpec]) -> list[Operation]:
    return [step.part for step in steps if isinstance(step.part, Operation)]


def input_files(steps: Iterable[StepSpec]) -> list[FileInfo]:
    return [file for step in steps if isinstance(step.part, InputSpec) for file in step.part.files]


def warnings_of(steps: Iterable[StepSpec]) -> list[str]:
    return list(dict.fromkeys(warning for operation in operations(steps) for warning in operation.warnings))


def passing_over(steps: Sequence[StepSpec]) -> str | None:
    """The line that says which files of the input folders no reader takes."""
    taken = set(input_files(steps))
    listings = (step.part.listing for step in steps if isinstance(step.part, InputSpec))
    return Listing(
        [], [it for listing in listings for it in listing.passed_over if it.file not in taken]
    ).passing_over()


def tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [operation.tokenizer_info for operation in operations(steps) if operation.tokenizer_info]


def chat_tokenizers(steps: Iterable[StepSpec]) -> list[TokenizerInfo]:
    return [it.tokenizer_info for it in operations(steps) if it.tokenizer_info and it.tokens and it.tokens.chat]


def tokenizers_with_remarks(steps: Iterable[StepSpec]) -> list[tuple[TokenizerInfo, Sequence[Advice]]]:
    return [(it.tokenizer_info, it.remarks) for it in operations(steps) if it.tokenizer_info]
