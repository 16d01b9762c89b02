"""A program, a command or a config that was written for a release keeps working."""

import json
from pathlib import Path

import pytest

from tests.release import describe_interface
from tests.support.corpora import jsonl, write

RELEASES = sorted(Path(__file__).with_name("interfaces").glob("*.json"))

NEW_DEFAULTS = {"special_tokens", "too_long"}  # CHANGELOG.md has each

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


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def positional(parameters):
    return [it for it in parameters if it[1] == "POSITIONAL_OR_KEYWORD"]


def test_signatures(released):
    current = describe_interface.signatures()
    for name, parameters in released["signatures"].items():
        assert positional(current[name])[: len(positional(parameters))] == positional(parameters), name
        assert [it for it in parameters if it not in current[name] and it[0] not in NEW_DEFAULTS] == [], name
        added_without_a_default = [it for it in current[name] if it not in parameters and len(it) < 3]
        assert added_without_a_default == [], name


def test_flags(released):
    current = describe_interface.flags()
    for name, flag in released["flags"].items():
        assert set(flag.pop("choices", ())) <= set(current[name].pop("choices", ())), name
        assert current[name].pop("required") <= flag.pop("required"), name
        assert current[name].pop("repeats") >= flag.pop("repeats"), name
        assert current[name] == flag, name
    commands = {name.split()[0] for name in released["flags"]}
    added = [name for name in current.keys() - released["flags"].keys() if name.split()[0] in commands]
    assert [name for name in added if current[name]["required"]] == []


def test_config_keys(cli, tmp_path, monkeypatch, gpt2):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", jsonl(["1", "2", "x"]))
    assert "written 2" in cli("run", write(tmp_path / "a.yaml", CONFIG_WITH_EVERY_KEY), "--var", f"tokenizer={gpt2}")
