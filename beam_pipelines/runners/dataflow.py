"""Dataflow: the options that it needs, and asking it about a job."""

from collections.abc import Mapping

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, WorkerOptions

from transforms import storage
from transforms.errors import ConfigError

from ..beam_internals import get_dataflow_job_once

_ENDED = ("DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED")


def missing_options(options: PipelineOptions) -> list[str]:
    given = options.get_all_options()
    problems = [f"--{name} is missing." for name in ("project", "region") if not given[name]]
    if not str(given["temp_location"]).startswith("gs://"):
        problems.append("--temp_location must be a gs:// folder.")
    return problems


def require_bucket(options: PipelineOptions) -> None:
    """Makes the request with which Beam starts to upload a job. Beam repeats a denied one for minutes, silently."""
    cloud = options.view_as(GoogleCloudOptions)
    option = "staging_location" if cloud.staging_location else "temp_location"
    try:
        storage.require_bucket(folder := getattr(cloud, option))
    except FileNotFoundError:
        raise ConfigError(f"--{option} is {folder}, whose bucket does not exist.") from None
    except PermissionError as denial:
        raise ConfigError(
            f"To submit a job, you need the permission storage.buckets.get on the bucket of --{option}, which the role "
            f"roles/storage.bucketViewer gives. {denial.strerror}"
        ) from None


def start_with(options: PipelineOptions, workers: int) -> None:
    scaling = options.view_as(WorkerOptions)
    scaling.num_workers = workers
    if scaling.max_num_workers:
        scaling.max_num_workers = max(scaling.max_num_workers, workers)


def console_url(options: PipelineOptions, job_id: str) -> str:
    cloud = options.view_as(GoogleCloudOptions)
    return f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job_id}?project={cloud.project}"


def address_of(options: PipelineOptions) -> dict[str, str | None]:
    """What a later command needs to ask about the job."""
    cloud = options.view_as(GoogleCloudOptions)
    open_endpoint = cloud.dataflow_endpoint if cloud.no_auth else None
    return {"project": cloud.project, "region": cloud.region, "open_endpoint": open_endpoint}


def is_running(address: Mapping[str, str | None], job_id: str) -> bool:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
    from google.api_core.exceptions import NotFound

    options = {"project": address["project"], "region": address["region"]}
    # The address comes from the output folder, which others may have written. Credentials go only to Google.
    elsewhere = {"dataflow_endpoint": address["open_endpoint"], "no_auth": True} if address["open_endpoint"] else {}
    client = DataflowApplicationClient(PipelineOptions([], **options, **elsewhere))
    try:
        job = get_dataflow_job_once(client, job_id)
    except NotFound:
        return False
    return job.current_state.name.removeprefix("JOB_STATE_") not in _ENDED
