"""Starting a server, and waiting for it."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
TOOLS = ROOT / ".tools"

# Below the ports that the system gives to outgoing connections, and apart from those of other test workers.
_ports = itertools.count(20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))
# These builds show that all sources are there. So they do not optimise, and compile each preprocessed text only once.
_QUICK_COMPILER = """#!/bin/bash
set -eo pipefail
[[ " $* " == *" -c "* ]] || exec g++ "$@"
for argument; do
  if [[ $previous == -o ]]; then object=$argument; elif [[ $argument != -o ]]; then others+=("$argument"); fi
  previous=$argument
done
kept="OBJECTS/$(g++ "${others[@]}" -O0 -E -P | sha256sum | cut -c1-32).o"
exec 9>"$kept.lock"
flock 9
[[ -f $kept ]] || { g++ "${others[@]}" -O0 -o "$kept.new" && mv "$kept.new" "$kept"; }
cp "$kept" "$object"
"""


def free_port():
    for port in _ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.1)
    return result


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextlib.contextmanager
def running(command, log=None, **options):
    with contextlib.ExitStack() as stack:
        if log:
            log.parent.mkdir(parents=True, exist_ok=True)
            options |= {"stdout": stack.enter_context(log.open("ab")), "stderr": subprocess.STDOUT}
        process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
        stack.callback(process.kill)
        yield process


@contextlib.contextmanager
def serving(command, port, log=None, host="127.0.0.1", **options):
    with running(command, log, **options) as process:
        wait_until(lambda: is_listening(port, host) or process.poll() is not None, f"port {port}")
        assert process.poll() is None, log.read_text()[-3000:] if log else command
        yield process


def quick_compiler_variables(folder):
    (TOOLS / "objects").mkdir(exist_ok=True)
    (compiler := folder / "compiler").write_text(_QUICK_COMPILER.replace("OBJECTS", str(TOOLS / "objects")))
    compiler.chmod(0o755)
    return {"CC": str(compiler), "CXX": str(compiler)}


def bare_environment(folder):
    """A virtual environment that has our dependencies, and neither tokenbeam nor Cython. Returns its bin folder."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name.lower() for name in ("tokenbeam", "cython", "pyximport", "__pycache__")):
            (packages / entry.name).symlink_to(entry)
    assert subprocess.run(
        [folder / "bin/python", "-E", "-c", "import transforms"], cwd=folder, capture_output=True
    ).returncode
    return folder / "bin"
