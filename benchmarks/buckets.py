"""A job with its input and output on a real S3 server, with and without a delay on each request."""

import json
import os
import tempfile
import time
from pathlib import Path

from tests.cluster.rig.gateway import Gateway
from tests.cluster.rig.seaweed import BUCKET, client_for, environment_for, seaweed
from transforms.tokenization.file_choice import find_files

from .measuring import TOKENBEAM, Cost, command_cost, median_cost, parts_of

_JOBS = {"plain": [], "shuffled": ["--shuffle", 1]}
_INPUT, _OUTPUT = f"s3://{BUCKET}/in", f"s3://{BUCKET}/out"


def run(corpus: str, tokenizer: str, rounds: int, milliseconds: int) -> None:
    command = [*TOKENBEAM, "tokenize", _INPUT, "--tokenizer", find_files(tokenizer).paths["json"], "--output", _OUTPUT]
    with tempfile.TemporaryDirectory() as scratch:
        for name, flags in _JOBS.items():
            costs: dict[int, list[Cost]] = {0: [], milliseconds: []}
            outputs = set()
            for _ in range(rounds):
                for delay, found in costs.items():
                    cost, traffic, hashes = _measure(corpus, [*command, *flags], delay, scratch)
                    found.append(cost)
                    outputs.add(hashes)
            near, far = (median_cost(found) for found in costs.values())
            verdict = f"{far.seconds / near.seconds:.2f} times, {'same files' if len(outputs) == 1 else 'OTHER FILES'}"
            print(f"{name}: {near}; with {milliseconds} ms a request {far}; {verdict}; {traffic}")


def _measure(corpus: str, command: list[object], milliseconds: int, scratch: str) -> tuple[Cost, str, tuple[str, ...]]:
    """On a new server, so that no run pays for what the one before has deleted."""
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        seaweed(Path(folder)) as endpoint,
        Gateway(endpoint) as gateway,
    ):
        client = client_for(endpoint)
        for part in parts_of(corpus):
            client.upload_file(str(part), BUCKET, f"in/{part.name}")
        os.environ.update(environment_for(gateway.endpoint))
        gateway.interfere = lambda request: time.sleep(milliseconds / 1000)
        cost = command_cost(*command)
        size = sum(part.stat().st_size for part in parts_of(corpus))
        read = sum(it.bytes_answered for it in gateway.requests if it.path.startswith(f"/{BUCKET}/in/"))
        traffic = f"{len(gateway.requests) * 2**30 / size:,.0f} requests a GiB, {read / size:.3f} times the input read"
        manifest = json.load(client.get_object(Bucket=BUCKET, Key="out/manifest.json")["Body"])
    return cost, traffic, tuple(file["sha256"] for file in manifest["files"])
