"""One pipeline through all of the main transforms, launched in three ways."""

import subprocess
import sys

import pyarrow.parquet as pq
import yaml

from tests.support.corpora import sentences, tar, write
from tests.support.pipelines import data_files, manifest_of, run
from transforms import ByteBPEEncode, ReadWebDataset, SafeCastKV, Tokenize, WriteDataset


def beam_yaml(config):
    command = [sys.executable, "-m", "apache_beam.yaml.main", f"--yaml_pipeline_file={config}", "--runner=FnApiRunner"]
    subprocess.run(command, check=True)


def test_python_our_launcher_and_beam_s_give_the_same_files(tmp_path, gpt2, cli):
    samples = [
        ((f"{n}.txt", text), (f"{n}.tags", f"a:{n},b:{'x' if n == 3 else 1}")) for n, text in enumerate(sentences(30))
    ]
    source = str(write(tmp_path / "a.tar", tar(*(member for sample in samples for member in sample))))
    providers = [{"include": cli("providers").strip()}]

    def steps(name):
        return [
            (ReadWebDataset, {"path": source}),
            (SafeCastKV, {"types": {"tags": "map<string,float32>"}, "item_separator": ",", "on_error": "reject"}),
            (Tokenize, {"columns": ["txt"], "output_columns": ["words"]}),
            (ByteBPEEncode, {"tokenizer": str(gpt2), "column": "txt", "eos": True}),
            (WriteDataset, {"path": str(tmp_path / name), "format": ["megatron", "parquet", "jsonl"]}),
        ]

    def config(name):
        chain = {"type": "chain", "transforms": [{"type": kind.__name__, "config": it} for kind, it in steps(name)]}
        return write(tmp_path / f"{name}.yaml", yaml.safe_dump({"pipeline": chain, "providers": providers}))

    run(*(kind(**options) for kind, options in steps("python")))
    cli("run", config("ours"))
    beam_yaml(config("beam"))
    assert data_files(tmp_path / "python") == data_files(tmp_path / "ours") == data_files(tmp_path / "beam")
    first = pq.read_table(tmp_path / "beam/data-00000.parquet").to_pylist()[0]
    assert (first["tags"], first["words"]) == ([("a", 0.0), ("b", 1.0)], first["txt"].split(" "))
    assert manifest_of(tmp_path / "beam")["counts"]["rejected"] == 1


def test_error_handling_in_yaml(tmp_path, cli):
    config = f"""
pipeline:
  type: chain
  transforms:
    - {{type: Create, config: {{elements: [{{n: "1"}}, {{n: "x"}}]}}}}
    - {{type: SafeCastKV, name: Cast, config: {{types: {{n: int64}}, error_handling: {{output: errors}}}}}}
    - {{type: MapToFields, config: {{language: python, fields: {{twice: n * 2}}}}}}
    - {{type: WriteDataset, config: {{path: {tmp_path}/good, format: jsonl}}}}
  extra_transforms:
    - {{type: WriteDataset, name: Bad, input: Cast.errors, config: {{path: {tmp_path}/bad, format: jsonl}}}}
"""
    cli("run", write(tmp_path / "a.yaml", config))
    assert (tmp_path / "good/data-00000.jsonl").read_text() == '{"twice":2}\n'
    assert '{"element":{"n":"x"},"msg":"DataError(' in (tmp_path / "bad/data-00000.jsonl").read_text()
