"""Finds our transforms by their names and by what they are for, and makes them again from a manifest."""

import collections
import contextlib
import importlib
import inspect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from .. import storage
from ..data.documents import Json
from ..dataset.finished import FilteredRecord, FinishedDataset
from ..dataset.identity import StepRecord
from ..dataset.manifest import FilterCount, Manifest
from ..errors import ConfigError, listed
from ..job.filtered_examples import FilteredExample, InputAgain, read_examples
from ..job.input_spec import InputSpec
from ..job.spec import JobSpec
from ..tokenization.file_choice import find_files
from ..tokenization.shipping import ShippedTokenizer
from .arguments import Keys, adapter_for, parameters
from .cleaning import Redact
from .encode import EncodeStep
from .read_step import ReadStep
from .step import Step


def step_types() -> dict[str, type[Step]]:
    package = importlib.import_module("..", __package__)
    public = {name: getattr(package, name) for name in package.__all__}
    return {name: kind for name, kind in public.items() if inspect.isclass(kind) and issubclass(kind, Step)}


def reader_types() -> list[type[ReadStep]]:
    return [step for step in step_types().values() if issubclass(step, ReadStep)]


def encoder_for(tokenizer: str, pattern: str | None) -> type[EncodeStep]:
    """Gives the step for that kind of tokenizer. The engine that this builds is kept for the job."""
    return EncodeStep.for_kind(ShippedTokenizer.of(find_files(tokenizer, pattern)).load().kind)


@storage.one_launch()
def job_from_manifest(manifest: Manifest) -> JobSpec:
    """Makes the job that wrote a dataset, or raises ConfigError if that cannot be run again."""
    needed = "--resample needs a job that went from its readers through column steps to a tokenizer's ids"
    if not manifest.ordered or not manifest.tokenizer or not manifest.routes:
        raise ConfigError(f"{needed}.")
    try:
        steps = [_step_from(record).describe() for record in manifest.config]
    except ConfigError as error:
        if error.option == "path":  # the Hub does not give an input
            raise
        raise ConfigError(f"{needed}, with functions that can be imported. {error.reason}") from error
    job = JobSpec.as_declared(steps, [source.steps for source in manifest.routes])
    if not job.sources:
        raise ConfigError(f"{needed}.")
    return job


@storage.one_launch()
def filtered_examples(
    dataset: FinishedDataset, reasons: Sequence[FilterCount], count: int, most_lines: float, most_bytes: float
) -> dict[FilterCount, list[FilteredExample]]:
    """Reads the first records of each reason again. The limits are on the lines of the list, and on the input."""
    records, left = [], collections.Counter({(why.step, why.reason): min(why.records, count) for why in reasons})
    for number, record in enumerate(dataset.filtered_records()):
        if left[record.step, record.reason]:
            records.append(record)
            left -= collections.Counter([(record.step, record.reason)])
        if not left or number >= most_lines:
            break
    examples = read_examples(records, dict(_inputs_again(dataset.manifest, records)), most_bytes)
    return {why: [one for one in examples if one.record[1:] == (why.step, why.reason)] for why in reasons}


def _inputs_again(manifest: Manifest, records: Sequence[FilteredRecord]) -> Iterator[tuple[str, InputAgain]]:
    paths, files = {record.place.path for record in records}, iter(manifest.inputs)
    for route in manifest.routes:
        wanted = [file for file in itertools.islice(files, route.files) if file.path in paths]
        reading, *later = (manifest.config[place] for place in route.steps)
        with contextlib.suppress(ConfigError):  # such as a missing extra, or a dataset that is gone
            if wanted and isinstance(input := _step_from(reading).describe().part, InputSpec):
                redacting = [Redact(**step.config).part() for step in later if step.type == Redact.__name__]
                yield from ((file.path, InputAgain(file, input.reader, redacting)) for file in wanted)


def _step_from(record: StepRecord) -> Step:
    step_type = step_types().get(record.type)
    if step_type is None or not record.config.keys() <= parameters(step_type).keys():
        raise ConfigError(f"This version of tokenbeam has no {record.type} with the options {listed(record.config)}.")
    return step_type(**record.config)


def options_schema(step_type: type[Step]) -> Json:
    """Gives its options as JSON Schema, without what only Python can give, such as a function or an Arrow type."""
    options, keys = parameters(step_type), step_type.option_keys()
    return {
        "description": " ".join((inspect.getdoc(step_type) or "").partition("\n\n")[0].split()),
        "type": "object",
        "properties": {
            name: _option(step_type, name, keys.get(name), option.default) for name, option in options.items()
        },
        "required": [name for name, option in options.items() if option.default is inspect.Parameter.empty],
        "additionalProperties": False,
    }


def _option(step_type: type, name: str, keys: Keys | None, default: Any) -> Json:
    schema = adapter_for(step_type, name).json_schema()
    if keys:
        mapping = next(choice for choice in schema["anyOf"] if choice["type"] == "object")
        values = mapping["additionalProperties"]
        mapping["properties"] = dict.fromkeys([*keys.required, *keys.optional], values if values is not True else {})
        mapping |= {"required": list(keys.required), "additionalProperties": False}
    return schema if default is inspect.Parameter.empty else schema | {"default": default}
