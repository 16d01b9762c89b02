import gc
import os
import sys

# Cloud clients would otherwise probe a metadata address.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(HF_DATASETS_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0", TOKENIZERS_PARALLELISM="false")
# It would reach the environments that must lack tokenbeam.
os.environ.pop("PYTHONPATH", None)

import hypothesis
import pytest

from tests.support import in_process
from tests.support.vocabularies import hub_folder
from transforms.inputs import work_units
from transforms.storage import backoff

# As in the command: Beam has millions of objects, and collecting among them would be much of each small job.
gc.set_threshold(200_000, 20, 100)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpt2():
    return hub_folder("openai-community/gpt2")


@pytest.fixture(scope="session")
def t5():
    return hub_folder("google-t5/t5-small")


@pytest.fixture
def small_work_units(monkeypatch):
    """Work units and batches of 2 KB, so that a small input goes through every seam."""
    monkeypatch.setattr(work_units, "_MB", 256)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts at a request, which pass at once. Each test starts with no memory of an outage."""
    seconds = []
    monkeypatch.setattr(backoff, "sleep", seconds.append)
    yield seconds
    if hub := sys.modules.get("transforms.storage.hub.client"):
        hub.backoff.__init__(hub._trouble_in)


@pytest.fixture(autouse=True)
def jobs_in_process(request, monkeypatch):
    """A command's job starts no runner, unless its test has one of these marks."""
    if not any(map(request.node.get_closest_marker, ["beam", "cluster", "flink"])):
        in_process.use_for_commands(monkeypatch)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its status, stdout and stderr."""
    from beam_pipelines.__main__ import run

    def call(*arguments, status=0):
        capsys.readouterr()
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return err if status else out

    return call
