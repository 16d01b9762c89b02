"""A job that a cluster has accepted. It is noted in the output folder, so that a later command can ask after it."""

import contextlib
import threading
from typing import Any, Literal, NamedTuple, Self

from transforms.writer import resume

_SECONDS_FOR_AN_ANSWER = 20


class Submission(NamedTuple):
    service: Literal["flink", "job server", "dataflow", "slurm"]
    address: Any  # Flink's URL, the job endpoint, or the Dataflow project and region
    job_id: str
    watch_at: str

    @classmethod
    def recorded_in(cls, folder: str) -> Self | None:
        recorded = resume.recorded_submission(folder)
        return cls(**recorded) if recorded else None

    def is_running(self) -> bool | None:
        """None if the service does not answer."""
        answers: list[bool] = []

        def ask() -> None:
            with contextlib.suppress(Exception):  # each client has errors of its own, and all mean the same here
                answers.append(self._ask())

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(_SECONDS_FOR_AN_ANSWER)
        return answers[0] if answers else None

    def _ask(self) -> bool:
        from . import dataflow, flink, job_server
        from .slurm import steps

        services = {"flink": flink, "job server": job_server, "dataflow": dataflow, "slurm": steps}
        return services[self.service].is_running(self.address, self.job_id)
