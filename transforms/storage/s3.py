"""S3 and the servers that speak its protocol, through boto3 with Beam's --aws_* and --s3_* options."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import boto3
import botocore
from apache_beam.io.aws.clients.client_options import get_client_kwargs
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError, IncompleteReadError, ReadTimeoutError, ResponseStreamingError

from .store import Download, FileInfo, RemoteStore, bucket_and_key

_CONNECTIONS = 64
_DOWNLOAD_ATTEMPTS = 4
_DELETED_AT_ONCE = 1000
_DIRECTORY_BUCKET_ENDING = "--x-s3"
_NOT_IMPLEMENTED = 501

_UPLOADS = TransferConfig(multipart_threshold=80 << 20, multipart_chunksize=32 << 20, max_concurrency=3)
_UPLOADS.max_in_memory_upload_chunks = 3
_COPIES = TransferConfig(multipart_threshold=4 << 30, multipart_chunksize=1 << 30)  # one request copies up to 5 GiB


def _version(about: dict[str, Any]) -> str:
    return about.get("ETag", "").strip('"')


class S3Store(RemoteStore):
    def __init__(self, options: PipelineOptions, requester_pays: bool) -> None:
        session, arguments = boto3.Session(), get_client_kwargs(options, S3Options)
        config = Config(max_pool_connections=_CONNECTIONS)
        if not arguments["aws_access_key_id"] and session.get_credentials() is None:
            config = config.merge(Config(signature_version=botocore.UNSIGNED))
            self.access_advice = "No AWS credentials were found on this machine, so only public buckets can be read."
        api_version = options.view_as(S3Options).s3_api_version
        self._client = session.client("s3", api_version=api_version, config=config, **arguments)
        pays = requester_pays or os.environ.get("AWS_REQUEST_PAYER") == "requester"
        self._payer = {"RequestPayer": "requester"} if pays else {}

    def _object(self, path: str) -> dict[str, str]:
        bucket, key = bucket_and_key(path)
        return {"Bucket": bucket, "Key": key, **self._payer}

    def stat(self, path: str) -> FileInfo:
        about = self._client.head_object(**self._object(path))
        return FileInfo(path, about["ContentLength"], _version(about))

    def _listed(self, operation: str, field: str, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
        bucket, start = bucket_and_key(prefix)
        # A directory bucket lists only whole folders.
        asked = start[: start.rfind("/") + 1] if bucket.endswith(_DIRECTORY_BUCKET_ENDING) else start
        for page in self._client.get_paginator(operation).paginate(Bucket=bucket, Prefix=asked, **self._payer):
            for entry in page.get(field, ()):
                if entry["Key"].startswith(start):
                    yield f"s3://{bucket}/{entry['Key']}", entry

    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        for path, about in self._listed("list_objects_v2", "Contents", prefix):
            yield FileInfo(path, about["Size"], _version(about))

    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        wanted = self._object(path) | ({} if end is None else {"Range": f"bytes={start}-{end - 1}"})
        # boto3 repeats a request that fails, but not one whose answer breaks off.
        for _ in range(_DOWNLOAD_ATTEMPTS - 1):
            try:
                return self._get(wanted)
            except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                continue
        return self._get(wanted)

    def _get(self, wanted: dict[str, str]) -> Download:
        answer = self._client.get_object(**wanted)
        return Download(answer["Body"].read(), _version(answer), "gzip" in answer.get("ContentEncoding", ""))

    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        if size < _UPLOADS.multipart_threshold:
            self._client.put_object(Body=content, **self._object(path))
        else:
            self._client.upload_fileobj(content, *bucket_and_key(path), ExtraArgs=dict(self._payer), Config=_UPLOADS)

    def put_if(self, path: str, content: bytes, version: str | None) -> None:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": f'"{version}"'}
        try:
            self._client.put_object(Body=content, **self._object(path), **condition)
        except ClientError as error:
            if self.status_of(error) != _NOT_IMPLEMENTED:
                raise
            super().put_if(path, content, version)

    def copy(self, source: str, target: str) -> None:
        bucket, key = bucket_and_key(source)
        self._client.copy({"Bucket": bucket, "Key": key}, *bucket_and_key(target), dict(self._payer), Config=_COPIES)

    def delete(self, paths: Sequence[str]) -> None:
        bucket = bucket_and_key(paths[0])[0]
        for first in range(0, len(paths), _DELETED_AT_ONCE):
            keys = [{"Key": bucket_and_key(path)[1]} for path in paths[first : first + _DELETED_AT_ONCE]]
            answer = self._client.delete_objects(Bucket=bucket, Delete={"Objects": keys, "Quiet": True}, **self._payer)
            for failure in answer.get("Errors", ()):
                if failure["Code"] != "NoSuchKey":
                    raise ClientError({"Error": failure}, "DeleteObjects")

    def status_of(self, error: Exception) -> int | None:
        if not isinstance(error, ClientError) or error.response.get("Error", {}).get("Code") == "NoSuchBucket":
            return None
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")

    def abort_uploads(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        for path, upload in self._listed("list_multipart_uploads", "Uploads", f"{folder}/"):
            if is_ours(path):
                self._client.abort_multipart_upload(UploadId=upload["UploadId"], **self._object(path))
