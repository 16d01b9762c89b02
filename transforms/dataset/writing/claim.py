"""The launcher's note of which job is writing to a folder."""

import dataclasses
import json

from ... import storage
from ...data.documents import InvalidDocument, Json, from_document, to_document
from ...data.layout import STAGING, read_json
from ..identity import Identity

CLAIM = f"{STAGING}/claim.json"


@dataclasses.dataclass(frozen=True)
class Claim:
    run: str
    identity: Identity | None
    launch: str | None = None  # 0.1.0 has none
    failed: bool = False  # its data stopped it
    submission: Json | None = None  # what a later command needs to ask the cluster whether the job still runs
    staging_name: str | None = None  # in 0.1.0 it is the run

    @property
    def folder(self) -> str:
        return self.staging_name or self.run


def read_claim(folder: str) -> Claim | None:
    try:
        return from_document(Claim, read_json(f"{folder}/{CLAIM}"))
    except InvalidDocument:  # or missing
        return None


def write_claim(folder: str, claim: Claim) -> None:
    with storage.create(f"{folder}/{CLAIM}", f"{folder}/{STAGING}") as stream:
        stream.write(json.dumps(claim, default=to_document).encode())
