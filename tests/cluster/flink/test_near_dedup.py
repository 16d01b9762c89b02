import random
import sys

import pytest

from tests.cluster.flink.conftest import TOKENBEAM, launch, through_master
from tests.cluster.rig.flink import Flink
from tests.cluster.rig.network import HOST
from tests.cluster.rig.seaweed import BUCKET, client_for, data_files_in, environment_for, seaweed
from tests.corpus import near_model as model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl

pytestmark = pytest.mark.flink

# With every round spread over the workers, as in a large job.
AS_IF_LARGE = (
    "from transforms.job import rounds; rounds.SMALL_INPUT_BYTES = 0; from beam_pipelines.__main__ import main; main()"
)


def test_in_a_bucket_it_gives_the_local_bytes(tmp_path):
    texts = model.crawl(random.Random(0))
    with seaweed(tmp_path / "s3", HOST) as endpoint, Flink(tmp_path, restarts=0) as flink:
        client, access = client_for(endpoint), environment_for(endpoint)
        flink.add_task_manager(slots=2, environment=access)
        for part in range(8):
            client.put_object(Bucket=BUCKET, Key=f"in/{part}.jsonl", Body=jsonl(texts[part::8]))
        command = ["tokenize", f"s3://{BUCKET}/in", "--near-dedup", "--split=val=0.1", "--tokenizer", SMALL_TOKENIZER]
        launch(flink, *TOKENBEAM, *command, f"--output=s3://{BUCKET}/local", more_environment=access)
        flink.wait_for_slots(2)
        on_flink = [f"--output=s3://{BUCKET}/flink", *through_master(flink)]
        launch(flink, sys.executable, "-c", AS_IF_LARGE, *command, *on_flink, more_environment=access)
        files = data_files_in(client, "flink")
        assert files == data_files_in(client, "local")
        assert files["/duplicates/duplicates-00000.jsonl"].count(b"\n") > 100
