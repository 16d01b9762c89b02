"""What tokenbeam asks of a real S3 server, and what it does when the server refuses or fails."""

import collections
import contextlib
import itertools
import os
import re

import pytest
from botocore.exceptions import ClientError

from tests.cluster.conftest import put, stored_files, upload
from tests.cluster.rig.seaweed import BUCKET, client_for, environment_for
from tests.support.corpora import jsonl, sentences, write
from transforms import storage
from transforms.storage import remote

pytestmark = pytest.mark.cluster


@pytest.fixture
def tokenize(cli, gpt2):
    return lambda source, output, *flags, **how: cli(
        "tokenize", source, "--tokenizer", gpt2, "--output", output, *flags, **how
    )


def test_one_named_file_needs_no_permission_to_list(s3, gateway, use_environment, tokenize, tmp_path):
    source = put(f"{s3}/in/a.jsonl", jsonl(["a"]))
    use_environment(environment_for(gateway.endpoint, "reader"))
    assert "read 1 = written 1" in tokenize(source, tmp_path / "out")
    assert f"Listing {s3}/in/ was denied" in tokenize(f"{s3}/in", tmp_path / "other", status=1)


def test_a_policy_on_the_two_folders_is_enough(s3, gateway, tokenize):
    """As AWS does under such a policy, the gateway also denies what is missing, to hide that it is."""
    put(f"{s3}/in/a.jsonl", jsonl(sentences(20)))
    direct = client_for(f"http://{gateway.upstream}")

    def policy(request):
        key = request.path.removeprefix(f"/{BUCKET}").lstrip("/")
        if "delete" in request.query:
            return None
        if not (key or request.query["prefix"][0]).startswith(("in/", "out/")):
            return 403
        is_missing = key and not direct.list_objects_v2(Bucket=BUCKET, Prefix=key).get("Contents")
        return 403 if is_missing and request.method in ("GET", "HEAD") else None

    gateway.interfere = policy
    assert "read 20 = written 20" in tokenize(f"{s3}/in", f"{s3}/out")
    assert f"{s3}/elsewhere/manifest.json was denied" in tokenize(f"{s3}/in", f"{s3}/elsewhere", status=1)


def test_the_order_of_a_listing_does_not_matter(s3, tokenize, tmp_path, monkeypatch):
    for part in range(4):
        write(tmp_path / f"in/{part}.jsonl", jsonl(sentences(10, part)))
    real = remote.list_prefix
    monkeypatch.setattr(remote, "list_prefix", lambda prefix: reversed(list(real(prefix))))
    tokenize(upload(tmp_path / "in", f"{s3}/in"), f"{s3}/out")
    tokenize(tmp_path / "in", tmp_path / "out")
    assert stored_files(f"{s3}/out") == stored_files(tmp_path / "out")


def test_an_empty_object_is_one_plain_put(s3, gateway):
    put(f"{s3}/empty", b"")
    assert [(it.method, it.query) for it in gateway.requests] == [("PUT", {})]


def test_a_large_upload_that_fails_is_aborted_and_never_completed(s3, gateway):
    gateway.interfere = lambda request: 403 if request.query.get("partNumber") == ["2"] else None
    with pytest.raises(PermissionError, match=f"Writing {s3}/large was denied"):
        put(f"{s3}/large", bytes(90 << 20))
    assert [it.method for it in gateway.requests if it.query.keys() == {"uploadId"}] == ["DELETE"]
    assert storage.stat(f"{s3}/large") is None


def test_uploads_that_a_kill_left_are_aborted_and_nobody_else_s(s3, gateway, tokenize):
    client = client_for(gateway.endpoint)
    for key in ("out/megatron-00000.bin", "out/_tokenbeam_staging/run/parts/1", "out/notes.txt"):
        client.create_multipart_upload(Bucket=BUCKET, Key=key)
    tokenize(put(f"{s3}/a.jsonl", jsonl(["a"])), f"{s3}/out")
    left = client.list_multipart_uploads(Bucket=BUCKET, Prefix="out/")["Uploads"]
    assert [it["Key"] for it in left] == ["out/notes.txt"]


def test_failing_requests_and_repeated_bundles_change_nothing(s3, gateway, archives, config_for, tmp_path, cli):
    cli("run", config_for(archives, tmp_path / "local"))
    source, faults = upload(archives, f"{s3}/in"), itertools.cycle([503, "break off", None, None, None, None, None])
    struck, seen = collections.Counter(), set()

    def interfere(request):
        """Each kind of request for an object fails at most once, so that the client's own retries suffice."""
        if (request.method, request.path) in seen or not (fault := next(faults)):
            return None
        seen.add((request.method, request.path))
        struck[request.method, fault] += 1
        return fault

    gateway.interfere = interfere
    cli("run", config_for(source, f"{s3}/out"), "--direct_runner_bundle_repeat=1")
    gateway.interfere = lambda request: None
    assert set(itertools.product(["GET", "PUT"], [503, "break off"])) <= struck.keys()
    assert stored_files(f"{s3}/out") == stored_files(tmp_path / "local")


def test_a_failing_server_is_never_taken_for_bad_records(s3, gateway, tokenize, tmp_path):
    source = put(f"{s3}/a.jsonl", jsonl(sentences(20)))
    gateway.interfere = lambda request: "break off" if request.method == "GET" else None
    error = tokenize(source, tmp_path / "out", "--on-error", "reject", status=1)
    assert re.search(f"Error: .*Reading {source} failed", error)
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.fixture
def public(gateway):
    client = client_for(gateway.endpoint)
    with contextlib.suppress(ClientError):  # an earlier test has made it
        client.create_bucket(Bucket="public")
    return put("s3://public/in/a.jsonl", jsonl(["a"]))


def test_a_public_bucket_needs_no_credentials(gateway, use_environment, monkeypatch, tokenize, tmp_path, public):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    use_environment({"AWS_SHARED_CREDENTIALS_FILE": os.devnull, "AWS_CONFIG_FILE": os.devnull})
    assert "read 1 = written 1" in tokenize("s3://public/in", tmp_path / "out")
    assert "No AWS credentials were found" in tokenize(f"s3://{BUCKET}/a.jsonl", tmp_path / "other", status=1)


def test_a_public_input_that_the_credentials_are_denied_is_read_without_them(s3, gateway, tokenize, public):
    gateway.interfere = lambda request: 403 if "public" in request.path and "Authorization" in request.headers else None
    gateway.requests.clear()
    assert "read 1 = written 1" in tokenize("s3://public/in", f"{s3}/out")
    signed = {request.path for request in gateway.requests if "Authorization" in request.headers}
    assert f"/{BUCKET}/out/manifest.json" in signed and "/public/in/a.jsonl" not in signed


@pytest.mark.parametrize("first", ["read", "write"])
def test_credentials_that_turn_up_after_a_public_input_are_used(
    s3, gateway, use_environment, monkeypatch, public, first
):
    private = put(f"{s3}/private", b"old")
    with monkeypatch.context() as without_credentials:
        without_credentials.delenv("AWS_ACCESS_KEY_ID")
        without_credentials.delenv("AWS_SECRET_ACCESS_KEY")
        use_environment({"AWS_SHARED_CREDENTIALS_FILE": os.devnull, "AWS_CONFIG_FILE": os.devnull})
        assert storage.read_bytes(public) == jsonl(["a"])
    if first == "write":
        put(private, b"new")
    assert storage.read_bytes(private) == (b"new" if first == "write" else b"old")


@pytest.mark.parametrize("way", ["option", "variable"])
def test_the_requester_can_offer_to_pay(s3, gateway, use_environment, tokenize, way):
    source = put(f"{s3}/a.jsonl", jsonl(["a"]))
    assert {it.headers["x-amz-request-payer"] for it in gateway.requests} == {None}
    gateway.requests.clear()
    use_environment({"AWS_REQUEST_PAYER": "requester"} if way == "variable" else {})
    tokenize(source, f"{s3}/out", *(["--experiments=tokenbeam_requester_pays"] if way == "option" else []))
    assert {it.headers["x-amz-request-payer"] for it in gateway.requests} == {"requester"}


def test_beam_s_options_name_the_server_and_the_keys(s3, monkeypatch, tokenize, cli):
    source = put(f"{s3}/a.jsonl", jsonl(["a"]))
    names = ("endpoint_url", "access_key_id", "secret_access_key")
    flags = [f"--s3_{name}={os.environ[f'AWS_{name.upper()}']}" for name in names]
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    tokenize(source, f"{s3}/out", *flags, "--direct_running_mode=multi_processing", "--workers", 1)
    assert "verifies" in cli("verify", f"{s3}/out", *flags)
    assert "read 1 = written 1" in cli("show", f"{s3}/out", *flags)
    assert "0 rejects" in cli("rejects", f"{s3}/out", *flags)


def test_a_mistake_in_the_settings_is_one_message(s3, use_environment, cli):
    use_environment({"AWS_PROFILE": "typo"})
    assert re.fullmatch(r"Error: s3://.*profile \(typo\) could not be found\n", cli("show", f"{s3}/out", status=2))
