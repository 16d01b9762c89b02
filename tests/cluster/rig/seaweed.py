"""SeaweedFS, a real S3 server."""

import contextlib
import json

import boto3
import botocore.exceptions

from .processes import TOOLS, free_port, serving, wait_until

BUCKET = "bucket"
_SECRET = "not-a-secret"


def environment_for(endpoint, user="owner"):
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": user, "SECRET_ACCESS_KEY": _SECRET}
    return {f"AWS_{name}": value for name, value in settings.items()} | {"AWS_DEFAULT_REGION": "us-east-1"}


def client_for(endpoint):
    return boto3.Session("owner", _SECRET, region_name="us-east-1").client("s3", endpoint_url=endpoint)


def _identities(users):
    def identity(name, actions):
        keys = {} if name == "anonymous" else {"credentials": [{"accessKey": name, "secretKey": _SECRET}]}
        return {"name": name, "actions": actions, **keys}

    return {"identities": [identity(*user) for user in ({"owner": ["Admin"]} | users).items()]}


@contextlib.contextmanager
def seaweed(folder, host="127.0.0.1", users=None):
    """Gives the endpoint. It has one bucket. `users` maps more names than "owner" to what they may do."""
    (folder / "data").mkdir(parents=True)
    (folder / "users.json").write_text(json.dumps(_identities(users or {})))
    parts = ("master", "volume", "filer", "s3")
    flags = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags |= {"ip": host, "dir": "data", "s3.config": "users.json", "s3.port.iceberg": 0, "volume.max": 100}
    flags |= {"master.telemetry": "false", "master.raftHashicorp": "true", "master.volumeSizeLimitMB": 2000}
    flags |= {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
    command = [TOOLS / "seaweedfs/bin/weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with serving(command, flags["s3.port"], folder / "log", host, cwd=folder):
        endpoint = f"http://{host}:{flags['s3.port']}"
        wait_until(lambda: _create_bucket(client_for(endpoint)), "SeaweedFS")
        yield endpoint


def _create_bucket(client):
    with contextlib.suppress(botocore.exceptions.ClientError):  # its parts are still finding one another
        client.create_bucket(Bucket=BUCKET)
        return True
    return False


def data_files_in(client, folder):
    keys = (it["Key"] for it in client.list_objects_v2(Bucket=BUCKET, Prefix=f"{folder}/").get("Contents", ()))
    return {
        key.removeprefix(folder): client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        for key in keys
        if key != f"{folder}/manifest.json"
    }
