"""Arrow files, and Parquet files with large row groups, in a bucket."""

import random

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cluster.conftest import put, upload
from tests.inputs.test_arrow import ipc
from tests.inputs.test_saved_datasets import texts_of
from tests.support.corpora import read
from transforms import ReadArrow, ReadParquet
from transforms.storage import remote

pytestmark = pytest.mark.cluster


def test_a_saved_dataset(bucket, tmp_path):
    datasets.Dataset.from_dict({"text": list("abcdef")}).save_to_disk(tmp_path / "saved", num_shards=3)
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"text": "mapped"})
    assert texts_of(upload(tmp_path / "saved", f"{bucket}/saved")) == list("abcdef")


@pytest.mark.parametrize("form", ["file", "stream", "parquet"])
def test_a_large_file_is_downloaded_once_in_few_requests(moto, monkeypatch, tmp_path, form):
    rng = random.Random(0)
    table = pa.table({"text": [rng.randbytes(2000).hex() for _ in range(25_000)]})
    if form == "parquet":
        pq.write_table(table, tmp_path / "a.parquet")
        content, step = (tmp_path / "a.parquet").read_bytes(), ReadParquet
    else:
        content, step = ipc(form, *table.to_batches(500)), ReadArrow
    path, sizes, download = put(f"{moto}/a", content), [], remote.download

    def counting(*span):
        sizes.append(len((answer := download(*span)).data))
        return answer

    monkeypatch.setattr(remote, "download", counting)
    assert read(step(path)).column("text") == table["text"].to_pylist()
    assert len(sizes) <= 20  # Parquet's footer is among them for each work unit
    assert sum(sizes) < 1.01 * len(content)
