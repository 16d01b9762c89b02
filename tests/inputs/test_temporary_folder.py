"""What a killed job leaves in the temporary directory goes when the next one starts, and nothing else does."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, write
from transforms.storage import temporary


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (directory := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


def new_folder():
    """Does what a new process does. Its lock holds against this process too."""
    return Path(temporary.temporary_folder.__wrapped__())


def test_all_that_a_killed_job_has_left_is_removed(directory, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl("ab"))
    fault = [tmp_path / "log", "SIGKILL", "/out/_tokenbeam_staging/", "4"]
    job = ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out", "--workers", "1"]
    killed = subprocess.run([sys.executable, "-m", "tests.support.faulty_command", *fault, *job])
    assert killed.returncode == -signal.SIGKILL
    assert list(directory.glob("*/tokenizer-*")) and list(directory.glob("*/beam-*"))
    assert [new_folder()] == list(directory.iterdir())


def test_the_folder_of_a_live_process_stays(directory):
    assert {new_folder(), new_folder()} == set(directory.iterdir())


def test_what_is_not_ours_stays(directory, tmp_path, monkeypatch):
    kept = [
        write(directory / "tokenbeam-notes/a.txt", ""),
        write(directory / "tokenbeam-file", ""),
        write(directory / "tokenbeam-of-another-machine/.locked-on-elsewhere.invalid", ""),
        write(tmp_path / "linked" / temporary._MARK, ""),
    ]
    (directory / "tokenbeam-link").symlink_to(tmp_path / "linked")
    dead = write(directory / "tokenbeam-dead" / temporary._MARK, "")
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: dead.stat().st_uid + 1)
        new_folder()
    assert dead.exists()
    new_folder()
    assert not dead.parent.exists()
    assert all(path.exists() for path in kept)


def test_without_locks_a_folder_is_never_taken_for_dead(directory, monkeypatch):
    def no_locks(*_):
        raise OSError("No locks available")

    with monkeypatch.context() as patch:
        patch.setattr(temporary.fcntl, "flock", no_locks)
        unlocked = new_folder()
    assert {unlocked, new_folder()} == set(directory.iterdir())
