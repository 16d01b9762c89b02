"""What a manifest records of the job that wrote it, and how two jobs differ."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterator

from ..data.documents import Count, Json, to_document


@dataclasses.dataclass(frozen=True)
class StepRecord:
    """A step, as an entry of a config's `transforms`."""

    type: str
    config: Json


@dataclasses.dataclass(frozen=True)
class SourceRecord:
    steps: list[Count]  # the ids of its reader and of its column steps, which are their places in the config
    files: Count  # how many of the manifest's inputs are its own
    sources: list[str] = dataclasses.field(default_factory=list)  # the names that its rows count under


@dataclasses.dataclass(frozen=True)
class InputsRecord:
    files: Count
    bytes: Count
    sha256: str  # of their names, sizes and versions

    def __str__(self) -> str:
        return f"{self.files:,} files of {self.bytes:,} bytes"


@dataclasses.dataclass(frozen=True)
class Identity:
    """All that decides a job's output."""

    version: str
    steps: list[StepRecord]
    inputs: InputsRecord
    tokenizers: list[str]
    sources: list[SourceRecord] | None = None  # 0.1.0 has none

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self, sort_keys=True, default=to_document).encode()).hexdigest()[:32]

    def without(self, writer_options: Collection[str]) -> "Identity":
        *earlier, writer = self.steps
        options = {name: value for name, value in writer.config.items() if name not in writer_options}
        return dataclasses.replace(self, steps=[*earlier, StepRecord(writer.type, options)])


def differences(old: Identity, new: Identity) -> Iterator[str]:
    if old.version != new.version:
        yield f"the tokenbeam version ({old.version}, now {new.version})"
    if (old.inputs.files, old.inputs.bytes) != (new.inputs.files, new.inputs.bytes):
        yield f"the inputs ({old.inputs}, now {new.inputs})"
    elif old.inputs != new.inputs:
        yield "the inputs (their names or times)"
    if old.tokenizers != new.tokenizers:
        yield "the tokenizer's bytes"
    old_types, new_types = [step.type for step in old.steps], [step.type for step in new.steps]
    if old_types != new_types:
        yield f"the steps ({', '.join(old_types)}; now {', '.join(new_types)})"
        return
    if old.sources and new.sources and old.sources != new.sources and old.inputs == new.inputs:
        yield "the sources (their names, or which files go through which steps)"
    for before, now in zip(old.steps, new.steps, strict=True):
        for option in before.config | now.config:
            if (was := before.config.get(option)) != (wanted := now.config.get(option)):
                yield f"{now.type}.{option} ({json.dumps(was)[:80]}, now {json.dumps(wanted)[:80]})"


@dataclasses.dataclass(frozen=True)
class UnreadFile:
    """A file that stands beside the input, and was passed over."""

    path: str
    bytes: Count
    why: str


@dataclasses.dataclass(frozen=True)
class JobRecord:
    """What the manifest records of a job that is known before it runs."""

    config: list[StepRecord]
    sources: list[SourceRecord]
    passed_over: list[UnreadFile]
    passed_over_count: int
    short_items: list[Json]
    identity: Identity | None
    exact_counts: bool
