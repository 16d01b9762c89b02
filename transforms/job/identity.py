"""What makes two jobs the same, and what the manifest records of one."""

import json

from ..dataset.identity import Identity, InputsRecord, JobRecord, SourceRecord, StepRecord, UnreadFile
from ..inputs.listing import fingerprint
from ..version import VERSION
from .spec import JobSpec, operations, passed_over, tokenizers

_MOST_LISTED = 1000


def identity_of(job: JobSpec) -> Identity | None:
    """Gives all that decides the job's output, or None if some of that cannot be known."""
    if not job.sources or not job.exact_counts:
        return None
    steps = []
    for step in job.steps:
        if step.deciding_options is None:
            return None
        steps.append(StepRecord(step.record.type, dict(step.deciding_options)))
    if any(format.holds_tokenizer_name for format in job.output.formats.values()):
        steps[-1].config["tokenizer_names"] = [tokenizer.name for tokenizer in tokenizers(job.steps)]
    files = [file for source in job.sources for file in source.input.files]
    return Identity(
        version=VERSION,
        steps=steps,
        inputs=InputsRecord(len(files), sum(file.size for file in files), fingerprint(files)),
        tokenizers=[tokenizer.sha256 for tokenizer in tokenizers(job.steps)],
        sources=_source_records(job),
    )


def record_of(job: JobSpec) -> JobRecord:
    unread = {UnreadFile(file.path, file.size, why) for file, why in passed_over(job.steps)}
    largest = sorted(unread, key=lambda file: (-file.bytes, file.path, file.why))[:_MOST_LISTED]
    short = {json.dumps(item): item for step in operations(job.steps) for item in step.short_items}
    return JobRecord(
        config=[step.record for step in job.steps],
        sources=_source_records(job),
        passed_over=largest,
        passed_over_count=len(unread),
        short_items=list(short.values()),
        identity=identity_of(job),
        exact_counts=job.exact_counts,
    )


def _source_records(job: JobSpec) -> list[SourceRecord]:
    records = []
    for source in job.sources:
        names = list(source.input.reader.source_names)
        records.append(SourceRecord([step.id for step in source.steps], len(source.input.files) * len(names), names))
    return records
