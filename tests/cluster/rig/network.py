"""A private network with no way out, and machines on it: python -m tests.cluster.rig.network COMMAND...

Beam's and Flink's servers take unauthenticated work on every interface, so they run only in here.
"""

import contextlib
import itertools
import os
import shlex
import socket
import subprocess
import sys

from transforms.tokenization.file_choice import find_files

from .processes import running, wait_until

HOST = "10.77.0.1"
_BRIDGE = "tokenbeam"
_TOKENIZERS = ["openai-community/gpt2", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# With process ids of its own, all that a namespace started dies with it.
_NAMESPACES = ["--net", "--mount-proc", "--pid", "--fork", "--kill-child"]
_machine_numbers = itertools.count(2 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def require_isolation():
    assert _BRIDGE in dict(socket.if_nameindex()).values(), "Run this through one of the Makefile's targets."


@contextlib.contextmanager
def machine(script_for, hidden, log, **options):
    """Runs `script_for(address)` with a localhost of its own. To it, the hidden folders are empty."""
    require_isolation()
    number = next(_machine_numbers)
    address = f"10.77.0.{number}"
    script = [
        "set -e",
        "read cable_is_plugged_in",
        f"ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up",
        *(f"mount -t tmpfs hidden {shlex.quote(str(folder))}" for folder in hidden),
        script_for(address),
    ]
    command = ["unshare", *_NAMESPACES, "sh", "-c", "\n".join(script)]
    with running(command, log, stdin=subprocess.PIPE, **options) as process:
        wait_until(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"), "unshare")
        cable = f"ip link add name cable{number} up master {_BRIDGE} type veth peer name eth0 netns {process.pid}"
        subprocess.run(cable.split(), check=True)
        process.stdin.write(b"\n")
        process.stdin.flush()
        yield process


def run_isolated(command):
    for name in _TOKENIZERS:
        find_files(name)  # into the cache, since the Hub is out of reach inside
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    script = f"""set -e
        ip link set lo up
        ip link add name {_BRIDGE} address 02:00:00:00:00:01 up type bridge
        ip address add {HOST}/24 dev {_BRIDGE}
        "$@"
    """
    as_root = ["--map-root-user"] if os.getuid() else []  # which leaves only one user
    os.execvpe("unshare", ["unshare", *as_root, *_NAMESPACES, "sh", "-c", script, "sh", *command], environment)


if __name__ == "__main__":
    run_isolated(sys.argv[1:])
