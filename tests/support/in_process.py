"""Does a job's tasks one after another in this process, which is many times quicker than a runner."""

import types

from beam_pipelines.config import blueprint
from transforms.job import JobSpec, rounds
from transforms.steps.graph import work_of
from transforms.steps.workers import reporting_failure
from transforms.writer import Launch, resume
from transforms.writer.staging import Stager
from transforms.writer.workspace import Workspace


def execute(job, launch):
    """Gives the manifest."""
    sources, writer, writing = work_of(job, launch)
    stager, receipts = Stager(Workspace(launch, writing.output)), []
    for task in sources.list_tasks(b""):
        for batch in sources.read(task):
            for place in range(len(job.sources[batch.origin.reader].operations)):
                (batch,) = sources.operate(place, batch)
            with reporting_failure([launch]):
                receipts += stager.add(batch)
    with reporting_failure([launch]):
        given = list(map(rounds.packed, receipts + stager.finish()))
        for number in range(len(writing.rounds)):
            planned = list(rounds.plan(given, launch, writer.writing, number))
            given = [result for entry in planned for result in rounds.perform(entry, launch, writer.writing)]
    return writer.commit(given)[0]


def write_directly(*steps):
    """Runs a reader, column steps and a writer, and gives the manifest."""
    job = JobSpec.of([step.describe() for step in steps], [range(len(steps) - 1)])
    resume.start(launch := Launch.of(job.output), None)
    return execute(job, launch)


def use_for_commands(monkeypatch):
    """Makes the command run its local jobs in this way. All else that it does stays as it is."""
    apply_job = blueprint.apply_job

    def apply_in_process(pipeline, job, launch):
        if type(pipeline.runner).__name__ == "FnApiRunner":
            pipeline.run = lambda: types.SimpleNamespace(wait_until_finish=lambda: execute(job, launch))
        else:
            apply_job(pipeline, job, launch)

    monkeypatch.setattr(blueprint, "apply_job", apply_in_process)
