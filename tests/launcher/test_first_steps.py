"""What someone meets who has only the base install, and has not read the manual."""

import pickle
import re
import subprocess
import sys

import pytest

from tests.support.corpora import jsonl, sentences, write
from transforms import DataError, open_dataset
from transforms.tokenization import load_tokenizer

WITHOUT_EXTRAS = """
import atexit
from beam_pipelines.runners.options import without_unused_libraries
(lean := without_unused_libraries([])).__enter__()
atexit.register(lean.__exit__, None, None, None)
"""


@pytest.mark.parametrize(("scheme", "extra"), [("gs", "gcp"), ("s3", "aws")])
def test_a_bucket_without_its_extra_says_what_to_install(scheme, extra):
    arguments = ["tokenize", f"{scheme}://bucket/a.jsonl", "--tokenizer", "unused", "--output", "unused"]
    code = f"from beam_pipelines.__main__ import run; exit(run({arguments}))"
    result = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS + code], capture_output=True, text=True)
    assert result.returncode == 2
    assert re.fullmatch(rf'Error: .* pip install "apache-beam\[{extra}\]".\n', result.stderr)


def test_tokenize_advises_its_own_flags(cli, gpt2, tmp_path):
    source = write(tmp_path / "a.jsonl", b'{"text": "caf\xe9"}\n')
    message = cli("tokenize", source, "--tokenizer", gpt2, "--output", tmp_path / "out", status=1)
    assert "name it with --encoding. Use --on-error reject to set" in message


def test_a_split_s_folder_and_a_slice_are_explained(cli, gpt2, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(sentences(40)))
    cli("tokenize", source, "--tokenizer", gpt2, "--output", tmp_path / "out", "--split", "val=0.5")
    with pytest.raises(DataError, match=r"Open .*/out, and name val"):
        open_dataset(tmp_path / "out/val")
    with pytest.raises(TypeError, match="not a slice"):
        open_dataset(tmp_path / "out")[:2]


def test_a_tokenizer_can_be_sent_to_another_process(gpt2, t5):
    for tokenizer in map(load_tokenizer, (gpt2, t5)):
        assert pickle.loads(pickle.dumps(tokenizer)).encode("Hi you", eos=True) == tokenizer.encode("Hi you", eos=True)
    with pytest.raises(TypeError, match="use encode_batch"):
        tokenizer.encode(["a"])


def test_a_local_job_imports_no_cloud_library_and_logs_nothing_about_that(gpt2, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl(sentences(5)))
    arguments = ["tokenize", str(source), "--tokenizer", str(gpt2), "--output", str(tmp_path / "out")]
    code = f"import sys; from beam_pipelines.__main__ import run; print(run({arguments}), *sys.modules); import pandas"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    status, *modules = result.stdout.splitlines()[-1].split()
    assert status == "0"
    assert {"apache_beam", "pandas", "boto3", "google.cloud.storage"}.intersection(modules) == {"apache_beam"}
    assert re.fullmatch(r"Reading 1 file, .*\n", result.stderr)


def test_nanoseconds_are_written_alike_with_and_without_pandas():
    code = """
import pyarrow as pa
from transforms.data.json.columns import to_json_lines
times = pa.array([1700000000123456789, 1700000000000000000, 1700000000000001000, -1, None], pa.timestamp("ns"))
zoned, ends = times.cast(pa.timestamp("ns", "+02:00")), [0, 1, 2, 3, 4, 5]
nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays(ends, zoned)], ["at"])
keyed = pa.MapArray.from_arrays(ends, list("abcde"), times)
print(*to_json_lines(pa.table({"time": times, "nested": nested, "keyed": keyed})).to_pylist())
"""
    lean, full = (subprocess.check_output([sys.executable, "-c", it + code], text=True) for it in (WITHOUT_EXTRAS, ""))
    assert lean == full
    assert '"time":"2023-11-14T22:13:20.123456789","nested":{"at":["2023-11-15T00:13:20.123456789+02:00"]}' in lean
