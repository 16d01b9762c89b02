"""Live progress on any runner, read from the receipts that workers leave in staging."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from transforms import storage
from transforms.batch import Origin
from transforms.dataset.folder import MANIFEST, Folder, read_json
from transforms.dataset.job import Job

from .terminal import amount, duration, tell

_SAMPLED_RECEIPTS = 50
_SECONDS_BETWEEN_LINES = 10
# Looking must stay a small share of the work, even with a million receipts in a bucket.
_PATIENCE = 50


class _Staged:
    """How much a job has staged. If many receipts are new at once, some are read and stand for the rest."""

    def __init__(self, job: Job) -> None:
        self._folder, self._manifest = Folder(job).staging, f"{job.path}/{MANIFEST}"
        self._replaced_manifest = storage.stat(self._manifest)
        self._seen: set[str] = set()
        self.input_bytes = self.tokens = 0.0
        self.is_assembling = False

    def look(self) -> None:
        new = [file.path for file in storage.list_tree(f"{self._folder}/receipts") if file.path not in self._seen]
        self._seen.update(new)
        receipts = list(filter(None, map(read_json, new[:: len(new) // _SAMPLED_RECEIPTS + 1])))
        for receipt in receipts:
            self.input_bytes += Origin(*receipt["origin"]).input_bytes * len(new) / len(receipts)
            self.tokens += sum(receipt["tokens"]) * len(new) / len(receipts)
        self.is_assembling = self.is_assembling or self._has_planned()

    def _has_planned(self) -> bool:
        """Once the manifest is written, staging goes."""
        is_planned = storage.stat(f"{self._folder}/accounts.json") is not None
        return is_planned or storage.stat(self._manifest) not in (None, self._replaced_manifest)


class Progress:
    """A bar on a terminal, and otherwise a line now and then."""

    def __init__(self, jobs: Sequence[Job], total_bytes: int) -> None:
        self._staged, self._total = _Staged(jobs[0]) if jobs and total_bytes else None, total_bytes
        self._bar: Any = None
        self._started = self._last_line = self._next_look = time.monotonic()
        self._reused = (0.0, 0.0)

    def __enter__(self) -> Self:
        if self._staged:
            self._staged.look()
            self._reused = self._staged.input_bytes, self._staged.tokens
        if self._staged and sys.stderr.isatty():
            import rich.console
            import rich.progress

            columns = rich.progress.BarColumn(24), rich.progress.TextColumn("{task.description}", markup=False)
            console = rich.console.Console(stderr=True)
            self._bar = rich.progress.Progress(
                *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task("starting", total=self._total)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self) -> None:
        now = time.monotonic()
        is_due = self._bar or now - self._last_line >= _SECONDS_BETWEEN_LINES
        if not self._staged or not is_due or now < self._next_look:
            return
        with contextlib.suppress(OSError):  # staging goes when the job ends
            self._staged.look()
        self._last_line, self._next_look = now, now + min(_PATIENCE * (time.monotonic() - now), 300)
        if self._bar:
            text = self._describe(self._staged, now)
            self._bar.update(self._bar.task_ids[0], completed=self._staged.input_bytes, description=text, refresh=True)
        else:
            tell(self._describe(self._staged, now))

    def _describe(self, staged: _Staged, now: float) -> str:
        if staged.is_assembling:
            return f"{amount(self._total, 'B')} read, writing shards"
        done, elapsed = min(staged.input_bytes, self._total), now - self._started
        text = f"{amount(done, 'B')} of {amount(self._total, 'B')}"
        if (new_bytes := done - self._reused[0]) > 0:
            rate = amount((staged.tokens - self._reused[1]) / elapsed)
            text += f", {rate} tokens/s, {duration((self._total - done) * elapsed / new_bytes)} left"
        return text
