"""A config that was written for an earlier release keeps working."""

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write

# The options of a transform are its constructor's parameters. These are all the other keys that 0.1.0 reads.
CONFIG_WITH_EVERY_KEY = """
pipeline:
  type: composite
  name: everything
  source: {type: ReadJsonl, name: read, config: {path: a.jsonl}, resource_hints: {min_ram: 1GB}}
  transforms:
    - type: chain
      name: prepare
      input: read
      transforms:
        - {type: ToRows, config: {schema: {text: string}}, windowing: {type: global}}
        - {type: ByteBPEEncode, config: {tokenizer: "{{ tokenizer }}", eos: true}}
      extra_transforms: []
    - {type: SafeCastKV, name: cast, input: prepare, config: {types: {text: int8}, error_handling: {output: bad}}}
    - {type: LogForTesting, input: cast.bad}
  sink:
    type: WriteDataset
    input: cast
    config: {path: out, split: {by: text, fractions: {val: 0.5}}, shuffle: {seed: 1}, pack: {length: 4}}
  output: cast
options: {runner: DirectRunner}
providers: []
"""


def test_config_keys(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", jsonl(["1", "2", "x"]))
    config = write(tmp_path / "a.yaml", CONFIG_WITH_EVERY_KEY)
    assert "written 2" in cli("run", config, "--var", f"tokenizer={SMALL_TOKENIZER}")
