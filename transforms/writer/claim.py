"""The note of which launch is writing to a folder. Workers look at it before they write."""

import dataclasses
import json
import time

from .. import storage
from ..data.documents import InvalidDocument, Json, from_document, to_document
from ..data.layout import STAGING, read_json
from ..dataset.identity import Identity
from ..storage import durable
from . import lease

CLAIM = f"{STAGING}/claim.json"


@dataclasses.dataclass(frozen=True)
class Claim:
    run: str
    identity: Identity | None
    launch: str | None = None  # 0.1.0 has none
    failed: bool = False  # its data stopped it
    submission: Json | None = None  # what a later command needs to ask the cluster whether the job still runs
    staging_name: str | None = None  # in 0.1.0 it is the run
    by_command: bool = True  # or else by a pipeline of the user's own, which holds no lease

    @property
    def folder(self) -> str:
        return self.staging_name or self.run


def read_claim(folder: str) -> Claim | None:
    try:
        return from_document(Claim, read_json(f"{folder}/{CLAIM}"))
    except InvalidDocument:  # or missing
        return None


def write_claim(folder: str, claim: Claim) -> None:
    durable.write(f"{folder}/{CLAIM}", json.dumps(claim, default=to_document).encode(), f"{folder}/{STAGING}")


def replace_claim(folder: str, earlier: Claim | None, claim: Claim) -> None:
    """Takes the folder. A launch that holds no lease may still be alive, so its last uploads get time to end."""
    write_claim(folder, claim)
    if earlier and not earlier.by_command and storage.is_url(folder):
        time.sleep(lease.SECONDS_TO_LAPSE)
