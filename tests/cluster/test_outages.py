"""Jobs whose bucket is away for a while, is slow, or will not delete."""

import concurrent.futures
import os
import subprocess
import sys
import time

import pytest
from google.auth.exceptions import RefreshError, TransportError

from tests.cluster.conftest import put, stored_files, upload
from tests.cluster.rig.gateway import Gateway
from tests.cluster.rig.seaweed import BUCKET, environment_for
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from transforms import storage
from transforms.storage import backoff
from transforms.storage.credentials import without_credentials
from transforms.storage.stores import forget_stores, store_for

pytestmark = pytest.mark.cluster

#: How each phase fails, and the request with which it does: its method, and words of its path and query.
PHASES = {
    "listing": (503, "GET", "list-type", "in/"),
    "leasing": ("drop", "PUT", "lease.json"),
    "reading": ("break off", "GET", "in/1.jsonl"),
    "staging": (503, "PUT", "/receipts/"),
    "shuffling": ("drop", "PUT", "/passes/"),
    "assembling": (500, "PUT", "megatron-00001.bin"),
    "committing": ("break off", "PUT", "manifest.json"),
    "swapping": (503, "PUT", "swap.json"),
    "cleaning up": ("drop", "POST", "delete", "after the manifest"),
}


class Outage:
    """From the first request of a phase on, every request fails until `has_ended()`."""

    def __init__(self, phase, has_ended):
        (self.fault, self._method, *self._words), self._has_ended = PHASES[phase], has_ended
        self.started, self._notes = None, ""

    def __call__(self, request):
        described = f"{request.path} {request.query} {self._notes}"
        if not self.started and request.method == self._method and all(word in described for word in self._words):
            self.started = time.monotonic()
        if request.method == "PUT" and request.path.endswith("manifest.json"):
            self._notes = "after the manifest"
        return self.fault if self.started and not self._has_ended(self) else None


def command(source, output):
    flags = ["--shuffle=1", "--dedup", "--shard-tokens=20000", "--on-error=reject", "--overwrite", "--workers=2"]
    return ["tokenize", source, "--tokenizer", SMALL_TOKENIZER, "--output", output, *flags]


@pytest.fixture
def corpus(tmp_path, cli):
    for part in range(3):
        write(tmp_path / f"in/{part}.jsonl", jsonl(sentences(200, part)))
    cli(*command(tmp_path / "in", tmp_path / "local"))
    return tmp_path / "in"


def test_a_minute_s_outage_in_each_phase_changes_nothing(s3, seaweed_endpoint, corpus, tmp_path, cli):
    """The minutes are real, so the jobs run side by side, each behind a gateway of its own."""
    source = upload(corpus, f"{s3}/in")
    cli(*command(f"{source}/0.jsonl", f"{s3}/swapping"))

    def run(phase):
        with Gateway(seaweed_endpoint) as gateway:
            gateway.interfere = outage = Outage(phase, lambda outage: time.monotonic() > outage.started + 60)
            arguments = [sys.executable, "-m", "beam_pipelines", *command(source, f"{s3}/{phase}")]
            environment = os.environ | environment_for(gateway.endpoint)
            done = subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True)
            assert (done.returncode, bool(outage.started)) == (0, True), f"{phase}: {done.stderr}"
            assert "Trying again for up to 2 minutes" in done.stderr and "Traceback" not in done.stderr
            return stored_files(f"{s3}/{phase}")

    with concurrent.futures.ThreadPoolExecutor(len(PHASES)) as pool:
        assert list(pool.map(run, PHASES)) == [stored_files(tmp_path / "local")] * len(PHASES)


@pytest.fixture
def before_gcs(gcs, use_environment):
    with Gateway(os.environ["STORAGE_EMULATOR_HOST"]) as gateway:
        use_environment({"STORAGE_EMULATOR_HOST": gateway.endpoint})
        yield gateway


@pytest.fixture(params=["s3", "gcs"])
def served(request, monkeypatch):
    """A bucket and its gateway. The clients' own few retries are off, since they would really wait."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("transforms.storage.gcs._SECONDS_OF_OWN_RETRIES", 0)
    gateway = request.getfixturevalue({"s3": "gateway", "gcs": "before_gcs"}[request.param])
    return request.getfixturevalue(request.param), gateway


@pytest.mark.parametrize("fault", [503, "drop"])
def test_every_kind_of_request_waits_for_a_minute(served, waits, fault):
    bucket, gateway = served
    gateway.interfere = lambda request: fault if sum(waits) < 60 else None
    requests = [
        (lambda: put(f"{bucket}/f/a", b"abc"), f"{bucket}/f/a"),
        (lambda: storage.stat(f"{bucket}/f/a").size, 3),
        (lambda: storage.read_range(f"{bucket}/f/a", 1, 1), b"b"),
        (lambda: storage.duplicate(f"{bucket}/f/a", f"{bucket}/f/b", ""), None),
        (lambda: storage.remote.put_if(f"{bucket}/f/c", b"c", None), None),
        (lambda: storage.delete([f"{bucket}/f/a"]), None),
        (lambda: sorted(file.size for file in storage.list_tree(f"{bucket}/f")), [1, 3]),
    ]
    for request, expected in requests:
        waits.clear()
        assert request() == expected
        assert 60 <= sum(waits) <= 70


def test_a_bucket_that_stays_away_fails_the_job_after_one_wait(served, waits, corpus, cli):
    bucket, gateway = served
    arguments, struck = command(upload(corpus, f"{bucket}/in"), f"{bucket}/out"), []

    def interfere(request):
        struck.extend([request] if struck or "megatron-00001" in f"{request.path}{request.query}" else [])
        return 503 if struck else None

    gateway.interfere = interfere
    assert "failed" in cli(*arguments, status=1)
    assert sum(waits) >= 100
    waits.clear()
    with pytest.raises(ConnectionError, match="503"):
        storage.stat(f"{bucket}/out/manifest.json")
    assert waits == []


@pytest.mark.parametrize(
    ("flags", "method", "name"),
    [
        ([], "PUT", "out/megatron-00000.bin"),
        ([], "PUT", "out/manifest.json"),
        (["--uneven-shards"], "PUT", "out/megatron-00000.bin"),
        (["--overwrite"], "POST", ""),  # the swap deletes the old manifest
    ],
)
def test_a_job_that_lost_its_folder_in_an_outage_changes_nothing_after_it(
    s3, gateway, corpus, cli, monkeypatch, flags, method, name
):
    """The other job is played by putting its finished dataset in the folder during the first pause."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    forget_stores()
    tokenize = ["tokenize", "--tokenizer", SMALL_TOKENIZER, "--workers=1", "--output"]
    cli(*tokenize, f"{s3}/other", corpus / "1.jsonl")
    if "--overwrite" in flags:
        cli(*tokenize, f"{s3}/out", corpus / "2.jsonl")
    others = {
        file.path.replace("other", "out"): storage.read_bytes(file.path) for file in storage.list_tree(f"{s3}/other")
    }

    def interfere(request):
        has_begun = "--overwrite" not in flags or any(
            seen.method == "PUT" and seen.path.endswith("swap.json") for seen in gateway.requests
        )
        return 503 if has_begun and request.method == method and request.path.endswith(name) else None

    def take_over(seconds):
        gateway.interfere = lambda request: None
        storage.delete_tree(f"{s3}/out")
        for path, content in others.items():
            put(path, content)

    gateway.requests.clear()
    gateway.interfere = interfere
    monkeypatch.setattr(backoff, "sleep", take_over)
    assert "another job" in cli(*tokenize, f"{s3}/out", corpus / "0.jsonl", *flags, status=1).lower()
    assert {path: storage.read_bytes(path) for path in others} == others


@pytest.mark.parametrize("status", [404, 410])
def test_an_upload_that_gcs_has_lost_starts_again(before_gcs, waits, status):
    before_gcs.interfere = lambda request: status if request.method == "PUT" and not waits else None
    assert storage.stat(put(f"gs://{BUCKET}/large", bytes(9 << 20))).size == 9 << 20
    assert len(waits) == 1


def test_credentials_that_cannot_be_renewed_for_a_moment_are_waited_for(gcs):
    (unreachable := RefreshError("no answer")).__cause__ = TransportError()
    errors = [unreachable, RefreshError("busy", retryable=True), RefreshError("invalid_grant")]
    assert list(map(store_for(gcs).is_passing, errors)) == [True, True, False]


def test_the_id_of_an_upload_is_never_shown():
    said = "Max retries exceeded with url: /upload/b/o?uploadType=resumable&upload_id=SECRET (Caused by X)"
    assert without_credentials(said) == "Max retries exceeded with url: /upload/b/o (Caused by X)"


def test_a_swap_s_note_that_was_left_does_not_vouch_for_the_files(s3, gateway, corpus, cli):
    arguments = command(corpus, f"{s3}/out")
    cli(*command(corpus / "0.jsonl", f"{s3}/out"))
    gateway.interfere = lambda request: (
        403 if request.method == "DELETE" and request.path.endswith("swap.json") else wanting_a_checksum(request)
    )
    cli(*arguments)
    gateway.interfere = lambda request: None
    storage.delete([f"{s3}/out/megatron-00000.bin"])
    cli(*arguments)
    assert "verifies" in cli("verify", f"{s3}/out")


def test_a_listing_goes_on_from_the_page_that_failed(s3, gateway, waits):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda number: put(f"{s3}/f/{number:04}", b""), range(1001)))
    gateway.interfere = lambda request: 503 if "continuation-token" in request.query and not waits else None
    gateway.requests.clear()
    assert [file.path for file in storage.list_tree(f"{s3}/f")] == paths
    assert sum("continuation-token" not in request.query for request in gateway.requests) == 1


def test_an_upload_to_gcs_over_a_slow_link(before_gcs, monkeypatch):
    """Time runs 100 times as fast here: the link takes 0.25 MB/s, and every timeout is cut to match."""
    import requests

    send = requests.Session.send
    monkeypatch.setattr(
        requests.Session, "send", lambda *given, timeout, **named: send(*given, timeout=timeout / 100, **named)
    )
    monkeypatch.setattr(backoff, "SECONDS_OF_OUTAGE", 0)
    before_gcs.bytes_per_second = 25e6
    assert storage.stat(put(f"gs://{BUCKET}/large", bytes(70 << 20))).size == 70 << 20


def refusing_one_key(request):
    failure = "<DeleteResult><Error><Key>out/_tokenbeam_staging/claim.json</Key><Code>InternalError</Code></Error>"
    return (200, f"{failure}</DeleteResult>") if "delete" in request.query else None


def wanting_a_checksum(request):
    refusal = "<Error><Code>MissingContentMD5</Code></Error>"
    return (400, refusal) if "delete" in request.query and "Content-MD5" not in request.headers else None


@pytest.mark.parametrize("interfere", [refusing_one_key, wanting_a_checksum])
def test_what_a_server_will_not_delete_together_is_deleted_singly(s3, gateway, interfere):
    path = put(f"{s3}/out/_tokenbeam_staging/claim.json", b"{}")
    gateway.interfere = interfere
    storage.delete([path])
    assert storage.stat(path) is None


def test_what_cannot_be_deleted_is_named_and_fails_no_job(s3, gateway, corpus, tmp_path, cli, caplog):
    def interfere(request):
        is_kept = request.method == "DELETE" and request.path.endswith("identity.json")
        return 403 if is_kept else wanting_a_checksum(request)

    gateway.interfere = interfere
    cli(*command(corpus / "0.jsonl", f"{s3}/out"))
    (left,) = storage.list_tree(f"{s3}/out/_tokenbeam_staging")
    (warning,) = (message for message in caplog.messages if "Temporary files are left in" in message)
    assert f"Deleting {left.path} was denied" in warning
    assert "read 600 = written" in cli(*command(corpus, f"{s3}/out"))
    assert stored_files(tmp_path / "local").items() <= stored_files(f"{s3}/out").items()
