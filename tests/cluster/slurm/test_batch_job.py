"""configs/slurm.sbatch under a real Slurm."""

import shutil

import pytest

from tests.cluster.rig.batch_job import Job, cancel_and_resume, open_folder
from tests.cluster.rig.slurm import Slurm
from tests.support.corpora import write

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


@pytest.fixture(scope="module")
def job():
    with Slurm(folder := open_folder()) as slurm:
        yield Job(slurm)
    shutil.rmtree(folder)


def test_a_cancelled_job_resumes_and_nobody_else_gets_in(job):
    outcome = cancel_and_resume(job)
    assert outcome.status == 0, outcome.output
    assert outcome.workers == 2
    assert "Starting Flink" in outcome.output and "Resuming on 8 files" in outcome.output
    assert "read 24,008 = written 24,000 + filtered 0 + rejected 8" in outcome.output
    assert [word for word in ("error", "warning", "traceback") if word in outcome.output.lower()] == []
    assert outcome.cluster_files == outcome.local_files
    assert "megatron-00003.bin" in outcome.cluster_files
    assert outcome.left_behind == []
    assert outcome.neighbours_view == [{"gates": 1, "let_in": []}] * 2
    assert [name for name in outcome.listeners if name not in ("srun", "slurmd")] == ["python"] * 2
    while_it_ran, afterwards = outcome.shown
    assert "It is still running: Slurm job" in while_it_ran
    assert "It is no longer running" in afterwards


def test_a_node_without_namespaces_starts_nothing(job, monkeypatch):
    refusing = write(job.slurm.shared / "bin/unshare", "#!/bin/sh\necho 'Operation not permitted' >&2; exit 1")
    refusing.chmod(0o755)
    monkeypatch.setitem(job.variables, "PATH", f"{refusing.parent}:{job.variables['PATH']}")
    queued = job.queue(job.arguments("refused"))
    assert job.slurm.exit_status(queued) == 1
    assert "does not allow user and network namespaces (Operation not permitted)" in job.slurm.output(queued)
    assert job.left_behind() == []
    assert not (job.slurm.shared / "refused").exists()
