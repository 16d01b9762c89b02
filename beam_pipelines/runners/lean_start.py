"""Beam imports every optional library that is installed, which can double the time that a command takes to start."""

import contextlib
import sys
from collections.abc import Iterable

from transforms import storage

from ..beam_internals import hiding

_UNUSED_LOCALLY = (
    "apache_beam.io.gcp.bigquery",
    "apitools",
    "boto3",
    "google.api_core",
    "google.auth",
    "google.cloud",
    "pandas",
    "pymongo",
)


def without_unused_libraries(paths: Iterable[str]) -> contextlib.AbstractContextManager[None]:
    """For a local job that runs none of the user's code. Without a bucket, they look as if not installed."""
    if "apache_beam" in sys.modules or any(
        storage.traits(path).is_shared and not storage.is_on_hub(path) for path in paths
    ):
        return contextlib.nullcontext()
    return hiding(_UNUSED_LOCALLY)
