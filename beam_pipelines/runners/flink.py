"""Flink: what a job needs to know of its cluster, and following a job through the JobManager's REST interface."""

import contextlib
import re
import time
import zipfile
from collections.abc import Iterator
from typing import Any

import requests
from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions

from transforms.errors import ConfigError, DataError, listed

from ..display.terminal import print_status
from ..errors import JobFailed
from .reports import CANCELLED, MAY_STILL_RUN, explain_cluster_failure

_EMBEDDED = ("[auto]", "[local]")
_ENDED = ("FINISHED", "FAILED", "CANCELED")
_SECONDS_FOR_AN_ANSWER = 10
_SECONDS_BETWEEN_POLLS = 1
_SECONDS_OF_SILENCE_BORNE = 60  # long enough for a standby JobManager to take over


def is_flink(options: PipelineOptions) -> bool:
    return "flink" in str(options.get_all_options()["runner"]).lower()


def master_url(options: PipelineOptions) -> str | None:
    """None unless the options name a Flink cluster."""
    master = str(options.view_as(FlinkRunnerOptions).flink_master).strip().rstrip("/")
    if not is_flink(options) or master in _EMBEDDED:
        return None
    return master if "://" in master else f"http://{master}"


def _ask(url: str, path: str) -> Any:
    answer = requests.get(f"{url}/v1/{path}", timeout=_SECONDS_FOR_AN_ANSWER)
    answer.raise_for_status()
    return answer.json()


def _why_unanswered(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server there answered with status {error.response.status_code}"
    if isinstance(error, requests.Timeout):
        return f"nothing answered within {_SECONDS_FOR_AN_ANSWER} s"
    if isinstance(error, requests.ConnectionError):
        return "no connection could be made"
    if isinstance(error, requests.exceptions.InvalidURL | requests.exceptions.InvalidSchema):
        return "that is not a valid address"
    return "the server there is not a JobManager"


def fit_to_cluster(options: PipelineOptions, url: str, must_answer: bool) -> None:
    """Checks the jar against the cluster's version, and uses its free slots unless a parallelism is set."""
    flink, has_job_server = options.view_as(FlinkRunnerOptions), bool(options.get_all_options()["job_endpoint"])
    if not has_job_server:
        # The jar then carries the staged files to the TaskManagers, and the job needs no server on this machine.
        flink.flink_master, flink.flink_submit_uber_jar = url, True
    try:
        overview = _ask(url, "overview")
        version, free, total = (overview[key] for key in ("flink-version", "slots-available", "slots-total"))
    except (requests.RequestException, KeyError, TypeError) as error:
        if has_job_server or not must_answer:
            return
        raise ConfigError(
            f"There is no Flink cluster at {url}: {_why_unanswered(error)}. Set flink_master to the address of the "
            "JobManager's web interface, which is usually HOST:8081."
        ) from error
    if not has_job_server:
        check_version(flink.flink_job_server_jar, _minor(version), f"the cluster at {url} runs")
    if flink.parallelism < 1 and total:
        flink.parallelism = free or total
    if flink.parallelism < 1:
        print_status(
            "The cluster has no TaskManagers yet, so the job gets its default parallelism. --workers sets another."
        )
    elif flink.parallelism > free:
        print_status(f"The job needs {flink.parallelism} slots and {free} are free, so it will wait for more.")


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def check_version(jar: str | None, version: str, whose: str) -> None:
    """Refuses a Flink that Beam or the jar is not for. `whose` are the words before "Flink" in the message."""
    published = FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
    if not jar and version not in published:
        raise ConfigError(f"This Beam runs on Flink {listed(published)}, but {whose} Flink {version}.")
    if jar and "://" not in jar and (built_for := _version_of_jar(jar)) not in (None, version):
        raise ConfigError(
            f"{jar} is for Flink {built_for}, but {whose} Flink {version}. "
            f"Give a jar for {version}, or leave out flink_job_server_jar so that Beam downloads it."
        )


def _version_of_jar(path: str) -> str | None:
    try:
        with zipfile.ZipFile(path) as jar:
            found = re.search(rb"^project\.version=(\S+)", jar.read(".flink-runtime.version.properties"), re.MULTILINE)
    except KeyError:
        return None
    except (OSError, zipfile.BadZipFile) as error:
        raise ConfigError(f"flink_job_server_jar: {path} cannot be read as a jar: {error}") from None
    return _minor(found[1].decode()) if found else None


def refuse_namesake(url: str, name: str) -> None:
    with contextlib.suppress(requests.RequestException, KeyError, TypeError):  # a job server may reach it
        for job in _ask(url, "jobs/overview")["jobs"]:
            if job["name"] == name and job["state"] not in _ENDED:
                raise ConfigError(
                    f"The job {name} is still writing to this output. Wait for it, or cancel it on the cluster: "
                    f"{job_url(url, job['jid'])}"
                )


def job_url(url: str, job_id: str) -> str:
    return f"{url}/#/job/running/{job_id}/overview"


def _state(url: str, job_id: str) -> str | None:
    """None if the cluster does not know the job."""
    try:
        return _ask(url, f"jobs/{job_id}/status")["status"]
    except requests.HTTPError as error:
        if error.response is not None and error.response.status_code == 404:
            return None
        raise


def is_running(url: str, job_id: str) -> bool:
    return _state(url, job_id) not in (None, *_ENDED)


def follow(url: str, job_id: str, worker_pool: str | None) -> None:
    """Returns when the job has finished, and raises if it ends otherwise.

    Beam's own waiting looks ever less often, gives up at the first unanswered request, and says nothing of restarts.
    """
    latest_restart = None
    for state, failure in _observations(url, job_id):
        if state == "FINISHED":
            return
        if state is None:
            raise JobFailed(f"Flink at {url} no longer knows the job. Its JobManager may have been restarted.")
        if state == "CANCELED":
            raise JobFailed(CANCELLED)
        if failure and state == "FAILED":
            report = RuntimeError(failure["stacktrace"])
            raise explain_cluster_failure(report, worker_pool) from report
        if failure and state != "FAILING" and failure["timestamp"] != latest_restart:
            latest_restart, report = failure["timestamp"], RuntimeError(failure["stacktrace"])
            cause = explain_cluster_failure(report, worker_pool, "Cause")
            if isinstance(cause, DataError):
                _cancel(url, job_id)  # each restart would only meet the same record
                raise cause from report
            print_status(f"Flink is restarting the job. {cause.reason}")


def _observations(url: str, job_id: str) -> Iterator[tuple[str | None, dict[str, Any] | None]]:
    """The job's state and its latest failure, again and again."""
    last_answer = time.monotonic()
    while True:
        try:
            observation = _observe(url, job_id)
        except requests.RequestException as error:
            if time.monotonic() - last_answer > _SECONDS_OF_SILENCE_BORNE:
                why = _why_unanswered(error)
                raise JobFailed(f"Lost contact with Flink at {url}: {why}. {MAY_STILL_RUN}") from error
        else:
            yield observation
            last_answer = time.monotonic()
        time.sleep(_SECONDS_BETWEEN_POLLS)


def _observe(url: str, job_id: str) -> tuple[str | None, dict[str, Any] | None]:
    if _state(url, job_id) is None:
        return None, None
    failures = _ask(url, f"jobs/{job_id}/exceptions?maxExceptions=1")["exceptionHistory"]["entries"]
    # Asked again, so that a failure which ended the job a moment ago is not taken for one that it recovers from.
    if (state := _state(url, job_id)) != "FAILED":
        return state, failures[0] if failures else None
    # The list of failures comes from a cache that is seconds old. The result is exact, once it is there.
    result = _ask(url, f"jobs/{job_id}/execution-result").get("job-execution-result")
    if result is None:
        return "FAILING", None
    return state, {"stacktrace": result.get("failure-cause", {}).get("stack-trace", "Flink gave no reason.")}


def _cancel(url: str, job_id: str) -> None:
    with contextlib.suppress(requests.RequestException):  # then it ends when its restarts are used up
        requests.patch(f"{url}/v1/jobs/{job_id}?mode=cancel", timeout=_SECONDS_FOR_AN_ANSWER)
        # Until it has stopped, the next command would be refused.
        for _ in range(_SECONDS_OF_SILENCE_BORNE):
            if not is_running(url, job_id):
                return
            time.sleep(_SECONDS_BETWEEN_POLLS)
