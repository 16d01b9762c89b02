"""Runs a job's steps one after another, which is many times quicker than a runner. It neither mixes nor shuffles."""

import itertools

from transforms.inputs.work_units import plan_work_units
from transforms.job import JobSpec
from transforms.job.identity import record_of
from transforms.writer import committing, planning
from transforms.writer.launch import Launch
from transforms.writer.receipts import Receipt
from transforms.writer.stager import Stager
from transforms.writer.workspace import Workspace


def write_directly(*steps):
    """A reader, column steps and a writer. Gives the manifest."""
    job = JobSpec.of([step.describe() for step in steps], [range(len(steps) - 1)])
    (source,), launch = job.sources, Launch.of(job.output)
    reader, stager = source.input.reader, Stager(launch)
    batches = reader.read_all(plan_work_units(source.input.files, reader.can_divide))
    receipts = [Receipt.from_text(text) for batch in batches for text in stager.add(source.apply(batch))]
    tables = [rows for batch in planning.settle_accounts(launch, receipts) for rows in batch.tables]
    results = [task.perform(Workspace(launch)) for task in planning.plan_files(tables, launch)]
    return committing.commit(launch, record_of(job), itertools.chain(*results))
