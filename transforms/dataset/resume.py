"""Decides what a run does with a folder that an earlier run has used."""

import enum
import json
from collections.abc import Iterator

from .. import storage
from ..errors import ConfigError
from .folder import FILE_LISTS, STAGING, Folder, Json, all_present, find_manifest, read_json, remove_staging
from .job import Job


class Start(enum.Enum):
    FRESH = enum.auto()
    RESUMED = enum.auto()
    FINISHED = enum.auto()


def _claim_path(job: Job) -> str:
    return f"{job.path}/{STAGING}/claim.json"


def _differences(old: Json, new: Json) -> Iterator[str]:
    if old["version"] != new["version"]:
        yield f"the tokenbeam version ({old['version']}, now {new['version']})"
    if old["inputs"] != new["inputs"]:
        counts = [f"{it['inputs']['files']:,} files of {it['inputs']['bytes']:,} bytes" for it in (old, new)]
        yield f"the inputs ({f'{counts[0]}, now {counts[1]}' if counts[0] != counts[1] else 'their names or times'})"
    if old["tokenizers"] != new["tokenizers"]:
        yield "the tokenizer's bytes"
    types = [[step["type"] for step in it["steps"]] for it in (old, new)]
    if types[0] != types[1]:
        yield f"the steps ({', '.join(types[0])}; now {', '.join(types[1])})"
        return
    for before, now in zip(old["steps"], new["steps"], strict=True):
        for option in before["config"] | now["config"]:
            if (was := before["config"].get(option)) != (wanted := now["config"].get(option)):
                yield f"{now['type']}.{option} ({json.dumps(was)[:80]}, now {json.dumps(wanted)[:80]})"


def _refusal(job: Job, holds: str, old: Json | None, new: Json | None) -> ConfigError:
    differences = "; ".join(_differences(old, new)) if old and new else ""
    why = f"It differs in {differences}." if differences else "It cannot be shown to be this job's."
    return ConfigError(f"{job.path} holds {holds}. {why} Use --overwrite to replace it, or another folder.")


def start(job: Job, identity: Json | None) -> Start:
    """Claims the folder for the job, or refuses. Without an identity nothing is reused."""
    manifest, claim = find_manifest(job.path), read_json(_claim_path(job))
    if manifest and not job.overwrite:
        if not identity or manifest["identity"] != identity:
            raise _refusal(job, "a finished dataset", manifest["identity"], identity)
        if not all(all_present(job.path, manifest[key]) for key in FILE_LISTS):
            raise ConfigError(f"{job.path} was finished, but files have gone or changed. Use --overwrite to redo it.")
        if claim is None or claim["run"] == job.run:
            remove_staging(job.path)
        return Start.FINISHED
    resumed = bool(claim and identity and claim["identity"] == identity)
    if claim and not resumed:
        has_work = next(storage.list_tree(f"{job.path}/{STAGING}/{claim['run']}/receipts"), None)
        if identity and claim["identity"] and has_work and not (claim.get("failed") or job.overwrite):
            raise _refusal(job, "an unfinished run of another job", claim["identity"], identity)
        storage.delete_tree(f"{job.path}/{STAGING}/{claim['run']}")
    # What a killed attempt left may be the very thing that fills the disk.
    storage.delete_tree(f"{Folder(job).staging}/attempts")
    _write_claim(job, {"run": job.run, "identity": identity})
    return Start.RESUMED if resumed else Start.FRESH


def mark_failed(job: Job) -> None:
    """The data stopped the job, so the user will change the data or the config. That must not need `overwrite`."""
    if (claim := read_json(_claim_path(job))) and claim["run"] == job.run:
        _write_claim(job, claim | {"failed": True})


def _write_claim(job: Job, claim: Json) -> None:
    with storage.create(_claim_path(job), f"{job.path}/{STAGING}") as stream:
        stream.write(json.dumps(claim).encode())
