"""The wheel that `make wheels` builds, in an environment that has no compiler and none of the extras."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from beam_pipelines import pipeline_options
from tests.cluster.rig.processes import ROOT
from tests.cluster.test_shipping import cluster, submit
from tests.support import walkthroughs
from tests.support.pipelines import data_files
from tests.test_manual import EXAMPLES
from transforms import ConfigError
from transforms.steps import step_types

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("wheel")]

WHEEL = next(ROOT.glob(f"dist/*-cp3{sys.version_info.minor}-manylinux*_{platform.machine()}.whl"), None)
_COMPILER = re.compile(r"(.*-)?(cc|gcc|[cg]\+\+|c[89]9|cpp|clang.*|as|ld.*)(-\d+)?")
_RUN_EXAMPLES = """
import contextlib, importlib.util, io, json, sys
assert not importlib.util.find_spec("pandas")
printed = {}
for name, code in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {"__name__": "example"})
    printed[name] = sorted(output.getvalue().splitlines())
print(json.dumps(printed))
"""
_WITH_ROWS = """
import apache_beam as beam, pyarrow as pa
from transforms import SafeCastKV, ToRows
with beam.Pipeline("FnApiRunner") as p:
    rows = p | beam.Create([beam.Row(a="1", b="x:0.5")]) | SafeCastKV({"a": "int8", "b": "map<string,float32>"})
    rows | ToRows(schema={"a": "int8"}) | beam.Map(lambda row: print(row.a + 1))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's bin folder. It is all of the PATH, so it also gets the system's programs, but for compilers."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    for program in Path("/usr/bin").iterdir():
        if not _COMPILER.fullmatch(program.name) and not (folder / "bin" / program.name).exists():
            (folder / "bin" / program.name).symlink_to(program)
    subprocess.run(["pip", "install", "-q", WHEEL], env=os.environ | {"PATH": f"{folder}/bin"}, check=True)
    return folder / "bin"


@pytest.fixture
def run(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(installed))
    assert not any(map(shutil.which, ["cc", "gcc", "g++", "c++", "clang"]))
    subprocess.run(["python", ROOT / "configs/make_samples.py"], cwd=tmp_path, check=True)
    return lambda *command, **options: subprocess.check_output(command, cwd=tmp_path, text=True, **options)


def test_the_readme_s_job_gives_the_bytes_of_a_build_from_source(run, tmp_path, cli, monkeypatch):
    command = re.search(r"^tokenbeam (tokenize .*)", (ROOT / "README.md").read_text(), re.MULTILINE)[1]
    assert "tokens 391,058 (openai-community/gpt2, uint16, compiled)" in run("tokenbeam", *command.split())
    monkeypatch.chdir(tmp_path)
    cli(*command.replace("out/tokens", "out/expected").split())
    assert data_files(tmp_path / "out/tokens") == data_files(tmp_path / "out/expected")


def test_it_uses_the_vector_unit(run):
    code = "from transforms.tokenization.core._core import vector_unit; print(vector_unit())"
    has_avx2 = {"avx2", "bmi2"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert (run("python", "-c", code).strip() in ("avx2", "neon")) == (has_avx2 or platform.machine() == "aarch64")


def test_the_manual_s_examples_and_rows_with_a_schema_need_no_extra(run):
    need_web = "|".join(name for name, step in step_types().items() if set(step.libraries) - {"duckdb"})
    examples = {name: example for name, example in EXAMPLES.items() if not re.search(need_web, example[0])}
    assert len(examples) > 0.7 * len(EXAMPLES)
    examples["rows"] = _WITH_ROWS, "2"
    printed = run("python", "-c", _RUN_EXAMPLES, input=json.dumps({name: code for name, (code, _) in examples.items()}))
    assert json.loads(printed) == {name: sorted(shown.splitlines()) for name, (_, shown) in examples.items()}


def test_the_walk_throughs_need_no_extra_that_they_do_not_name(run, installed, tmp_path):
    for page in walkthroughs.PAGES:
        if 'pip install ".[' not in page.read_text():
            walkthroughs.follow(page, installed, tmp_path / page.stem)


def test_it_ships_its_compiled_modules(installed, tmp_path, archives, config_for, cli, monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("CXX", "false")
    cli("run", config_for(archives, tmp_path / "local"))
    with cluster(tmp_path) as options:
        config = config_for(archives, tmp_path / "remote")
        output, status = submit(installed / "python", config, ["--runner=FlinkRunner", *options], tmp_path)
    assert status == 0, output
    assert data_files(tmp_path / "remote") == data_files(tmp_path / "local")


def shipped_with(wheel):
    flags = ["--runner=FlinkRunner", "--environment_type=DOCKER", f"--extra_packages={wheel}"]
    options = pipeline_options(flags).get_all_options()
    assert not options["extra_packages"]
    return Path(options["setup_file"]).parent


def test_a_named_wheel_is_shipped_and_a_worker_that_it_does_not_fit_compiles(tmp_path):
    foreign = shutil.copy(WHEEL, tmp_path / WHEEL.name.replace(platform.machine(), "s390x"))
    tree = shipped_with(foreign)
    assert list(tree.glob("compiled/*_s390x/transforms/tokenization/core/_core.*.so"))
    for folder in tree.glob(f"compiled/*_{platform.machine()}"):
        shutil.rmtree(folder)
    command, without_compiler = [sys.executable, "setup.py", "build_ext"], os.environ | {"CC": "false", "CXX": "false"}
    built = subprocess.run(command, cwd=tree, env=without_compiler, capture_output=True, text=True)
    assert built.returncode and "false" in built.stderr.splitlines()[-1]


def test_a_wheel_of_other_source_is_refused(tmp_path):
    with zipfile.ZipFile(WHEEL) as ours, zipfile.ZipFile(tmp_path / WHEEL.name, "w") as other:
        for name in ours.namelist():
            other.writestr(name, ours.read(name) + b"\n" * name.endswith("simd.h"))
    with pytest.raises(ConfigError, match="was built from other source"):
        shipped_with(tmp_path / WHEEL.name)


def test_a_wheel_that_does_not_say_which_systems_it_fits_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="is no manylinux wheel"):
        shipped_with(shutil.copy(WHEEL, tmp_path / "tokenbeam-1-cp311-cp311-linux_x86_64.whl"))
