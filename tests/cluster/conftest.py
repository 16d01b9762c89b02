import contextlib
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tests.support.corpora import sentences, tar, write

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def bare_environment(folder):
    """A virtual environment that has our dependencies, and neither tokenbeam nor Cython. Returns its bin folder."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name.lower() for name in ("tokenbeam", "cython", "pyximport", "__pycache__")):
            (packages / entry.name).symlink_to(entry)
    assert subprocess.run(
        [folder / "bin/python", "-c", "import transforms"], cwd=folder, capture_output=True
    ).returncode
    return folder / "bin"


@pytest.fixture
def archives(tmp_path):
    for part in range(3):
        samples = [
            ((f"{n}.txt", it), (f"{n}.tags", f"a:{'x' if n == 3 else n}")) for n, it in enumerate(sentences(60, part))
        ]
        write(tmp_path / f"in/{part}.tar", tar(*(member for sample in samples for member in sample)))
    return tmp_path / "in"


@pytest.fixture
def config_for(tmp_path, gpt2):
    """Tar, cast, tokenize and write."""

    def make(source, output):
        steps = f"""
    - {{type: ReadWebDataset, config: {{path: "{source}", path_column: null}}}}
    - {{type: SafeCastKV, config: {{types: {{tags: "map<string,int8>"}}, on_error: reject}}}}
    - {{type: ByteBPEEncode, config: {{tokenizer: {gpt2}, column: txt, eos: true}}}}
    - type: WriteDataset
      config: {{path: "{output}", format: [megatron, parquet], shard_tokens: 2000, shuffle: {{seed: 1}}}}"""
        return write(tmp_path / "job.yaml", f"pipeline:\n  type: chain\n  transforms:{steps}")

    return make
