"""Every way of submitting to a real Flink cluster gives the local run's bytes."""

import re
import sys

import pytest
import yaml

from tests.chat import job as chat_job
from tests.cluster.flink.conftest import TOKENBEAM, launch, through_job_server, through_master
from tests.cluster.rig.flink import JOB_SERVER_JAR
from tests.cluster.rig.processes import ROOT, TOOLS
from tests.corpus import model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, tar, write
from tests.support.pipelines import data_files, manifest_of
from tests.support.recipes import write_trained
from tests.support.vocabularies import reference
from transforms import open_dataset

pytestmark = pytest.mark.flink


def test_the_readme_s_example(flink, tmp_path):
    example = re.search(r"```python\n(import apache_beam.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    for shard in range(128):
        members = [(f"{shard}.txt", sentences(1, shard)[0]), (f"{shard}.tags", "a:1,b:2")]
        write(tmp_path / f"data/shard-{shard:03}.tar", tar(*members))
    for name, options in {"local": ["--runner=FnApiRunner"], "flink": through_master(flink)}.items():
        launch(flink, sys.executable, write(tmp_path / "example.py", example), *options, cwd=tmp_path)
        (tmp_path / "out/captions").rename(tmp_path / name)
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")
    assert len(data_files(tmp_path / "flink")) == 5


def test_a_split_shuffled_and_packed_job_with_rejects(flink, route, tokenize, tmp_path, cli):
    arranging = ["--split", "val=0.2", "--shuffle", 3, "--pack", 64, "--shard-tokens", 4000]
    arranging += ["--format", "megatron", "parquet"]
    cli(*tokenize("local"), *arranging)
    output = launch(flink, *TOKENBEAM, *tokenize("flink"), *arranging, *route)
    assert "read 601 = written 600 + filtered 0 + rejected 1" in output
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")
    assert {"val/data-00000.parquet", "train/megatron-00002.bin"} < data_files(tmp_path / "flink").keys()

    job = flink.jobs()[-1]
    assert job["name"].startswith("tokenbeam-flink-")
    assert max(vertex["parallelism"] for vertex in flink.ask(f"jobs/{job['jid']}")["vertices"]) == 2
    assert "Resuming" not in output


def test_uneven_shards(flink, tokenize, tmp_path, cli):
    cli(*tokenize("local"), "--uneven-shards")
    launch(flink, *TOKENBEAM, *tokenize("flink"), "--uneven-shards", *through_master(flink))
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")


def test_a_job_with_two_sources(flink, archives, tmp_path, cli):
    stories = write(tmp_path / "stories.jsonl", jsonl(sentences(100)))
    command = ["run", ROOT / "configs/two_sources.yaml", f"--var=input={stories}", f"--var=captions={archives}"]
    cli(*command, f"--var=output={tmp_path}/local")
    assert "read 280 = written 280" in launch(
        flink, *TOKENBEAM, *command, f"--var=output={tmp_path}/flink", *through_master(flink)
    )
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")


def test_a_whole_corpus_and_then_a_remix_of_it(flink, tmp_path, cli, monkeypatch):
    documents = model.write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)
    command = ["tokenize", *model.FLAGS, "--tokenizer", SMALL_TOKENIZER, "--format", "mds", "olmo", "webdataset"]
    cli(*command, "--output", "local")
    # With every round spread over the workers, and the job's description as a file, as in a large job.
    as_if_large = "from transforms.job import rounds; from transforms.passes import shuffle; "
    as_if_large += "from transforms.steps import workers; shuffle._INPUT_BYTES_OF_ROUNDS = (); "
    as_if_large += "rounds.SMALL_INPUT_BYTES = workers.MOST_BYTES_IN_GRAPH = 0"
    large = [sys.executable, "-c", f"{as_if_large}; from beam_pipelines.__main__ import main; main()"]
    launch(flink, *large, *command, "--output", "flink", *through_master(flink))
    model.check(tmp_path / "flink", documents)
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")

    remix = ["tokenize", "flink", "--dedup", "--mix=web=1", "--mix=code=1", "--mix=books=0", "--shuffle=1"]
    cli(*remix, "--output", "remixed-here")
    launch(flink, *TOKENBEAM, *remix, "--output", "remixed", *through_master(flink))
    assert data_files(tmp_path / "remixed") == data_files(tmp_path / "remixed-here")


def test_chats_with_their_masks(flink, tmp_path, cli, monkeypatch):
    chat_job.write_sources(tmp_path)
    monkeypatch.chdir(tmp_path)
    cli(*chat_job.command("local"))
    assert "trained tokens" in launch(flink, *TOKENBEAM, *chat_job.command("flink"), *through_master(flink))
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")


@pytest.mark.parametrize(("recipe", "engine"), [("bert", "compiled"), ("clip", "library")])
def test_another_kind_of_tokenizer(flink, tmp_path, recipe, engine):
    texts, tokenizer = sentences(200), write_trained(tmp_path / "tokenizer", recipe)
    command = ["tokenize", write(tmp_path / "a.jsonl", jsonl(texts)), "--tokenizer", tokenizer, "--no-eos"]
    launch(flink, *TOKENBEAM, *command, "--output", tmp_path / "flink", *through_master(flink))
    assert manifest_of(tmp_path / "flink")["tokenizer"]["engine"] == engine
    assert [list(ids) for ids in open_dataset(tmp_path / "flink")] == reference(tokenizer)(texts)


def test_pieces(flink, job_endpoint, tmp_path, t5, cli):
    route = through_job_server(flink, job_endpoint)
    for part in range(3):
        write(tmp_path / f"in/{part}.json", jsonl(sentences(50, part)))
    common = ["pieces", "--input_dir", tmp_path / "in", "--spiece_model", t5 / "spiece.model", "--output_dir"]
    cli(*common, tmp_path / "local")
    assert "Wrote 3 files" in launch(flink, *TOKENBEAM, *common, tmp_path / "flink", *route)
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")
    assert len(data_files(tmp_path / "flink")) == 3


def test_beam_s_own_yaml_launcher(flink, archives, config_for, tmp_path, cli):
    cli("run", config_for(archives, tmp_path / "local"))
    config = yaml.safe_load(config_for(archives, tmp_path / "flink").read_text())
    path = write(tmp_path / "a.yaml", yaml.safe_dump(config | {"providers": [{"include": cli("providers").strip()}]}))
    options = [*through_master(flink), "--flink_submit_uber_jar", "--parallelism=2"]
    launch(flink, sys.executable, "-m", "apache_beam.yaml.main", f"--yaml_pipeline_file={path}", *options)
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")


def test_without_a_master_flink_runs_here_on_local_paths(flink, tokenize, tmp_path, cli):
    cli(*tokenize("local"))
    launch(flink, *TOKENBEAM, *tokenize("flink"), "--runner=FlinkRunner", f"--flink_job_server_jar={JOB_SERVER_JAR}")
    assert data_files(tmp_path / "flink") == data_files(tmp_path / "local")


def test_the_command_can_start_prism_s_server_too(flink, tokenize, tmp_path, cli):
    cli(*tokenize("local"))
    launch(flink, *TOKENBEAM, *tokenize("prism"), "--runner=PrismRunner", f"--prism_location={TOOLS}/prism")
    assert data_files(tmp_path / "prism") == data_files(tmp_path / "local")
