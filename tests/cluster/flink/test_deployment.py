import pytest

from tests.cluster.rig.deployment import deploy

pytestmark = pytest.mark.flink


def test_the_example_config_survives_the_loss_of_a_task_manager(tmp_path):
    outcome = deploy(tmp_path)
    assert outcome.status == 0, outcome.output
    assert (outcome.machines_that_worked, outcome.installed_cores) == (2, 3)
    assert "Waiting for the workers to start" in outcome.output
    assert "Flink is restarting the job. A TaskManager died" in outcome.output
    assert "read 40,008 = written 40,000 + filtered 0 + rejected 8" in outcome.output
    assert [it for it in ("error", "warning", "traceback") if it in outcome.output.lower()] == []
    assert outcome.cluster_files == outcome.local_files
    assert "/megatron-00000.bin" in outcome.cluster_files
