"""The package and the tokenizer reach workers that have neither."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cluster.rig.processes import ROOT, TOOLS, bare_environment, free_port, quick_compiler_variables, serving
from tests.support.corpora import jsonl, sentences, tar, write
from tests.support.pipelines import data_files

pytestmark = pytest.mark.cluster


@contextlib.contextmanager
def cluster(folder):
    """Workers start through the boot loader of Beam's containers, which fetches the staged files and installs them."""
    programs, job_port, pool_port = bare_environment(folder / "worker"), free_port(), free_port()
    boot = write(
        folder / "boot",
        f'#!/bin/sh\necho $$ >> {folder}/boots\nexec {TOOLS}/container --semi_persist_dir={folder}/persist "$@"\n',
    )
    boot.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{programs}:/usr/bin:/bin",
        "PYTHONPATH": "",
        "RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT": "1",
    }
    command = [programs / "python", ROOT / "tests/cluster/job_service.py", job_port, pool_port, boot]
    try:
        with serving(command, job_port, cwd=folder, env=environment):
            yield [
                f"--job_endpoint=localhost:{job_port}",
                "--environment_type=EXTERNAL",
                f"--environment_config=localhost:{pool_port}",
            ]
    finally:
        for pid in (folder / "boots").read_text().split() if (folder / "boots").exists() else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)


def submit(python, config, options, folder):
    """Once the job is submitted, the launcher's own copies of what it staged are taken away."""
    (scratch := folder / "launcher").mkdir()
    command = [python, "-m", "beam_pipelines", "run", config, *options]
    settings = {"cwd": folder, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **settings) as process:
        output = ""
        while "Submitted" not in output and (line := process.stdout.readline()):
            output += line
        shutil.rmtree(scratch)
        return output + process.communicate(timeout=600)[0], process.returncode


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """An sdist, and a wheel built from it, made from the files that git knows."""
    folder = tmp_path_factory.mktemp("distributions")
    for name in subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines():
        write(folder / "source" / name, (ROOT / name).read_bytes())
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(command, env=os.environ | quick_compiler_variables(folder), check=True, capture_output=True)
    return folder


def install(folder, requirement):
    programs = bare_environment(folder / "installed")
    subprocess.run([programs / "python", "-m", "pip", "install", "-q", requirement], cwd=folder, check=True)
    return programs


def assert_tokenizes(programs, folder, gpt2):
    command = [
        programs / "tokenbeam",
        "tokenize",
        write(folder / "a.jsonl", jsonl(["Hello world"])),
        "--tokenizer",
        gpt2,
        "--output",
        "o",
    ]
    subprocess.run(command, cwd=folder, check=True)
    assert (folder / "o/megatron-00000.bin").read_bytes().hex() == "883ce30350c4"


def test_an_install_from_source_works_and_ships_its_source(
    distributions, tmp_path, gpt2, archives, config_for, cli, quick_compiler
):
    programs = install(tmp_path, next(distributions.glob("*.whl")))
    assert_tokenizes(programs, tmp_path, gpt2)
    cli("run", config_for(archives, tmp_path / "local"))
    with cluster(tmp_path) as options:
        output, status = submit(
            programs / "python", config_for(archives, tmp_path / "remote"), ["--runner=FlinkRunner", *options], tmp_path
        )
    assert status == 0, output
    assert [it for it in ("error", "warning", "unmet") if it in output.lower()] == []
    assert "read 180 = written 177 + filtered 0 + rejected 3" in output
    assert list((tmp_path / "worker").glob("lib/*/site-packages/transforms/tokenization/core/_core*.so"))
    assert data_files(tmp_path / "remote") == data_files(tmp_path / "local")


def test_a_user_s_package_may_depend_on_tokenbeam(tmp_path, monkeypatch, quick_compiler):
    """The workers have no index, so pip fails if it looks for that name."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    write(tmp_path / "own/shout.py", "import transforms.steps.cast\ndef words(text): return text.upper().split()")
    setup = "from setuptools import setup; setup(name='shout', py_modules=['shout'], install_requires=['tokenbeam'])"
    subprocess.run([sys.executable, write(tmp_path / "own/setup.py", setup), "-q", "sdist"], cwd=tmp_path / "own")
    steps = [
        {"type": "ReadJsonl", "config": {"path": str(write(tmp_path / "a.jsonl", jsonl(["a b"])))}},
        {"type": "Tokenize", "config": {"columns": ["text"], "tokenization_fn": "shout:words"}},
        {"type": "WriteDataset", "config": {"path": str(tmp_path / "out"), "format": "jsonl"}},
    ]
    config = write(tmp_path / "own/job.yaml", json.dumps({"pipeline": {"type": "chain", "transforms": steps}}))
    with cluster(tmp_path) as options:
        options += ["--runner=PortableRunner", f"--extra_packages={next(tmp_path.glob('own/dist/*'))}"]
        output, status = submit(sys.executable, config, options, tmp_path)
    assert status == 0, output
    assert (tmp_path / "out/data-00000.jsonl").read_text() == '{"text":["A","B"]}\n'


def test_without_shipping_the_same_job_fails(tmp_path, archives, config_for):
    with cluster(tmp_path) as options:
        options += ["--runner=FlinkRunner", "--experiments=tokenbeam_preinstalled"]
        output, status = submit(sys.executable, config_for(archives, tmp_path / "remote"), options, tmp_path)
    assert status == 1
    assert "No module named 'transforms'" in output


def test_prism_runs_the_readme_s_example_with_the_same_bytes(tmp_path):
    example = re.search(r"```python\n(import apache_beam.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    for shard in range(128):
        members = [(f"{shard}.txt", sentences(1, shard)[0]), (f"{shard}.tags", "a:1,b:2")]
        write(tmp_path / f"data/shard-{shard:03}.tar", tar(*members))
    port = free_port()
    runners = {
        "fn_api": ["--runner=FnApiRunner"],
        "prism": ["--runner=PrismRunner", f"--job_endpoint=localhost:{port}"],
    }
    with serving([TOOLS / "prism", f"--job_port={port}", "--serve_http=false"], port):
        for name, options in runners.items():
            subprocess.run(
                [sys.executable, write(tmp_path / "example.py", example), *options], cwd=tmp_path, check=True
            )
            (tmp_path / "out/captions").rename(tmp_path / name)
    assert data_files(tmp_path / "prism") == data_files(tmp_path / "fn_api")
    assert len(data_files(tmp_path / "prism")) == 5
