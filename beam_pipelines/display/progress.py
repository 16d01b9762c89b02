"""Live progress on any runner, read from the receipts that workers leave in staging."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from transforms import storage
from transforms.dataset import MANIFEST
from transforms.writer import Launch, status

from .terminal import amount, duration, print_status

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_LOOKS_AT_A_BUCKET = 2
_SECONDS_THAT_WORKERS_MAY_NEED = 600
# Looking must stay a small share of the work, even with a million receipts in a bucket.
_PATIENCE = 50


class _Staged:
    """How much a job has staged."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self._folder, self._manifest = launch, launch.staging, f"{launch.path}/{MANIFEST}"
        self._replaced_manifest = storage.stat(self._manifest)
        self.input_bytes = self.tokens = 0
        self.phase: str | None = None

    def look(self) -> None:
        if not self.phase:
            self.input_bytes, self.tokens = status.amount_staged(self._folder)
        self.phase = "writing shards" if self.has_new_manifest() else status.phase(self._folder) or self.phase

    def has_new_manifest(self) -> bool:
        """Whether the job has written its manifest, after which staging goes."""
        return storage.stat(self._manifest) not in (None, self._replaced_manifest)


class Progress:
    """A bar on a terminal, and otherwise a line now and then."""

    def __init__(self, launches: Sequence[Launch], total_bytes: int, waits_for_workers: bool = False) -> None:
        self._staged, self._total = _Staged(launches[0]) if launches and total_bytes else None, total_bytes
        self._bar: Any = None
        self._submitted = self._started = self._last_line = self._next_look = time.monotonic()
        self._reused = (0, 0)
        self._is_waiting = waits_for_workers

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
        # While waiting, look often: the rate counts from when the workers are first seen.
        is_due = self._bar or now - self._last_line >= _SECONDS_BETWEEN_LINES
        if not self._staged or not (is_due or self._is_waiting) or now < self._next_look:
            return
        with contextlib.suppress(OSError):  # staging goes when the job ends
            self._look(self._staged, now)
        least = 0 if storage.traits(self._staged.launch.path).has_cheap_reads else _SECONDS_BETWEEN_LOOKS_AT_A_BUCKET
        self._next_look = now + max(min(_PATIENCE * (time.monotonic() - now), 300), least)
        if not is_due:
            return
        self._last_line = now
        if self._bar:
            text = self._describe(self._staged, now)
            self._bar.update(self._bar.task_ids[0], completed=self._staged.input_bytes, description=text, refresh=True)
        else:
            print_status(self._describe(self._staged, now))

    def _look(self, staged: _Staged, now: float) -> None:
        if self._is_waiting:
            self._started = now
            self._is_waiting = not (status.has_started(staged.launch) or staged.has_new_manifest())
        if not self._is_waiting:
            staged.look()

    def _describe(self, staged: _Staged, now: float) -> str:
        if self._is_waiting and now - self._submitted > _SECONDS_THAT_WORKERS_MAY_NEED:
            return f"No worker has started in {duration(now - self._submitted)}. The workers' own logs tell why"
        if self._is_waiting:
            return "Waiting for the workers to start"
        if staged.phase:
            return f"{amount(self._total, 'B')} read, {staged.phase}"
        done, elapsed = min(staged.input_bytes, self._total), now - self._started
        text = f"{amount(done, 'B')} of {amount(self._total, 'B')}"
        if (new_bytes := done - self._reused[0]) > 0 and now > self._started:
            rate = amount((staged.tokens - self._reused[1]) / elapsed)
            text += f", {rate} tokens/s, {duration((self._total - done) * elapsed / new_bytes)} left"
        return text
