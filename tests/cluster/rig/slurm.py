"""A real Slurm with two nodes, each a machine of the private network. Only root can run it, for other users' jobs."""

import contextlib
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from .network import HOST, machine, require_isolation
from .processes import ROOT, free_port, running, serving, wait_until

NODES = ["node1", "node2"]


def _opening(folders, home):
    """Gives commands after which every user can reach the folders, which may lie in a private one such as /root."""
    closed = {above for folder in folders for above in folder.parents if not above.stat().st_mode & 0o001}
    commands = []
    for number, folder in enumerate(folders):
        commands += [["mkdir", f"{home}/{number}"], ["mount", "--bind", folder, f"{home}/{number}"]]
    commands += [["mount", "-t", "tmpfs", "open", above] for above in closed if closed.isdisjoint(above.parents)]
    for number, folder in enumerate(folders):
        commands += [["mkdir", "-p", folder], ["mount", "--bind", f"{home}/{number}", folder]]
    return [shlex.join(map(str, command)) for command in commands]


class Slurm(contextlib.ExitStack):
    """Every user must be able to reach `folder`. Its `shared` is the cluster's shared disk."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.shared, self._config = folder, folder / "shared", folder / "slurm.conf"

    def __enter__(self):
        require_isolation()
        assert os.getuid() == 0 and shutil.which("slurmd"), "This needs root, and Debian's package slurm-wlm."
        self.shared.mkdir(parents=True)
        self.shared.chmod(0o1777)
        self._start_munge()
        addresses, port = [self._start_node(name) for name in NODES], free_port()
        self._write_config(addresses, port)
        self.enter_context(serving(["slurmctld", "-D", "-f", self._config], port, self.folder / "slurmctld.log"))
        wait_until(lambda: self.run("sinfo", "-hN", "-o%t").split() == ["idle"] * len(NODES), "Slurm's nodes")
        return self

    def _start_munge(self):
        (key := self.folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{name}={self.folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file")]
        self.enter_context(running(["munged", "-F", "-f", f"--key-file={key}", *files], self.folder / "munge.log"))
        wait_until((self.folder / "munge.socket").exists, "munged")

    def _start_node(self, name):
        (home := self.folder / name).mkdir()
        addresses = []

        def script_for(address):
            addresses.append(address)
            start = f"hostname {address}; exec slurmd -D -N {name} -f {self._config}"
            wait = f"until test -f {self._config}; do sleep 0.1; done"
            opening = _opening([Path(sys.base_prefix), ROOT], home)
            return "\n".join([*opening, wait, f"unshare --uts sh -c {shlex.quote(start)}", "exit"])

        self.enter_context(machine(script_for, [], home / "log"))
        return addresses[0]

    def _write_config(self, addresses, port):
        lines = [
            f"ClusterName=trial\nSlurmctldHost={socket.gethostname().partition('.')[0]}({HOST})\nSlurmctldPort={port}",
            f"AuthInfo=socket={self.folder}/munge.socket,cred_expire=10\nStateSaveLocation={self.folder}/state",
            f"SlurmctldPidFile={self.folder}/pid\nSlurmdPidFile={self.folder}/%n/pid\nSlurmdSpoolDir={self.folder}/%n/spool",
            # The weakest way to track a job's processes, so that none is left only because a cgroup has caught it.
            "ProctrackType=proctrack/linuxproc\nSelectType=select/cons_tres\nSlurmdParameters=config_overrides",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1\nMailProg=/bin/true",
            *(
                f"NodeName={name} NodeHostname={address} CPUs=4 RealMemory=16000"
                for name, address in zip(NODES, addresses, strict=True)
            ),
            "PartitionName=all Nodes=ALL Default=YES DefMemPerCPU=100\n",
        ]
        (draft := self.folder / "draft.conf").write_text("\n".join(lines))
        draft.rename(self._config)

    def run(self, *command, user="root", variables=None, status=0):
        """Runs one of Slurm's commands, and gives what it printed."""
        environment = os.environ | {"SLURM_CONF": str(self._config), "HOME": str(self.shared)} | (variables or {})
        account = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(list(map(str, command)), cwd=self.shared, env=environment, **account, **piped)
        assert done.returncode == status, done.stdout
        return done.stdout

    def is_queued(self, job):
        return job in self.run("squeue", "-h", "-o%i").split()

    def exit_status(self, job):
        wait_until(lambda: not self.is_queued(job), f"job {job} to end", 400)
        status, signal = re.search(r" ExitCode=(\d+):(\d+)", self.run("scontrol", "show", "job", job)).groups()
        return int(status) or -int(signal)

    def output(self, job):
        log = self.shared / f"slurm-{job}.out"
        return log.read_text() if log.exists() else ""


def processes_of(user):
    """Gives the command line of each of the user's processes, on any node."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"Uid:\t{pwd.getpwnam(user).pw_uid}\t" in (process / "status").read_text():
                found.append((process / "cmdline").read_text().replace("\0", " "))
    return found
