import pytest

from tests.cleaning.test_crawl_job import FLAGS
from tests.cluster.flink.conftest import TOKENBEAM, launch, through_master
from tests.support import crawls
from tests.support.corpora import write
from tests.support.pipelines import data_files, filtered_of

pytestmark = pytest.mark.flink


def test_a_crawl_gives_the_local_bytes(flink, tmp_path):
    """The classifier reaches these workers through the output folder."""
    for part in range(3):
        write(tmp_path / f"in/{part}.warc.gz", crawls.compressed(crawls.crawl(40, part)))
    model = write(tmp_path / "model.bin", crawls.classifier())
    command = [*TOKENBEAM, "tokenize", tmp_path / "in", *FLAGS, "--sample", 0.9, "--classifier", model]
    launch(flink, *command, "--output", tmp_path / "local")
    launch(flink, *command, "--output", tmp_path / "flink", *through_master(flink))
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")
    assert len({line["step"] for line in filtered_of(tmp_path / "flink")}) == 6
