"""S3 and the servers that speak its protocol, through boto3 with Beam's --aws_* and --s3_* options."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import boto3
import botocore
from apache_beam.io.aws.clients.client_options import get_client_kwargs
from apache_beam.options.pipeline_options import PipelineOptions, S3Options
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from botocore.exceptions import ClientError

from .store import Download, FileInfo, RemoteStore, bucket_and_key

_CONNECTIONS = 64
_DIRECTORY_BUCKET_ENDING = "--x-s3"
_DENIED, _NOT_IMPLEMENTED = (401, 403), 501
_PASSING_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.CredentialRetrievalError,
)

_UPLOADS = TransferConfig(multipart_threshold=80 << 20, multipart_chunksize=32 << 20, max_concurrency=3)
_UPLOADS.max_in_memory_upload_chunks = 3
_COPIES = TransferConfig(multipart_threshold=4 << 30, multipart_chunksize=1 << 30)  # one request copies up to 5 GiB


def _version(about: dict[str, Any]) -> str:
    return about.get("ETag", "").strip('"')


def _code(error: Exception) -> str | None:
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


class S3Store(RemoteStore):
    """Signs its requests if there are credentials. A read that is denied is tried the other way too.

    Credentials that are limited to their own account's buckets are denied a public bucket which anyone else may read.
    And a machine's role may be out of reach for a moment, just when the first credentials are looked for.
    """

    def __init__(self, options: PipelineOptions, requester_pays: bool) -> None:
        self._arguments = get_client_kwargs(options, S3Options)
        self._arguments["api_version"] = options.view_as(S3Options).s3_api_version
        pays = requester_pays or os.environ.get("AWS_REQUEST_PAYER") == "requester"
        self._payer = {"RequestPayer": "requester"} if pays else {}
        self._readers: dict[str, Any] = {}  # by bucket: the client that was last let in
        self._signed: Any = None
        self._look_for_credentials()

    def _look_for_credentials(self) -> Any:
        """Gives the client that signs, or None."""
        if not self._signed:
            session = boto3.Session()
            if self._arguments["aws_access_key_id"] or session.get_credentials():
                self._signed = session.client("s3", config=Config(max_pool_connections=_CONNECTIONS), **self._arguments)
            advice = "No AWS credentials were found on this machine, so only public buckets can be read."
            self.access_advice = "" if self._signed else advice
        return self._signed

    @functools.cached_property
    def _unsigned(self) -> Any:
        config = Config(max_pool_connections=_CONNECTIONS, signature_version=botocore.UNSIGNED)
        return boto3.Session().client("s3", config=config, **self._arguments)

    @property
    def _writer(self) -> Any:
        return self._look_for_credentials() or self._unsigned

    def _read(self, operation: str, **arguments: str) -> dict[str, Any]:
        known = self._readers.get(bucket := arguments["Bucket"])
        client = known or self._signed or self._unsigned
        try:
            answer = getattr(client, operation)(**arguments)
        except ClientError as denial:
            if self.status_of(denial) not in _DENIED or (known and known is self._signed):
                raise
            if not (other := self._unsigned if client is self._signed else self._look_for_credentials()):
                raise
            try:
                client, answer = other, getattr(other, operation)(**arguments)
            except ClientError as error:  # what the signed request was told says more
                raise (error if other is self._signed or self.is_passing(error) else denial) from None
        self._readers[bucket] = client
        return answer

    def _object(self, path: str) -> dict[str, str]:
        bucket, key = bucket_and_key(path)
        return {"Bucket": bucket, "Key": key, **self._payer}

    def _under(self, prefix: str) -> dict[str, str]:
        bucket, start = bucket_and_key(prefix)
        # A directory bucket lists only whole folders.
        asked = start[: start.rfind("/") + 1] if bucket.endswith(_DIRECTORY_BUCKET_ENDING) else start
        return {"Bucket": bucket, "Prefix": asked, **self._payer}

    def stat(self, path: str) -> FileInfo:
        about = self._read("head_object", **self._object(path))
        return FileInfo(path, about["ContentLength"], _version(about))

    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        wanted = self._under(prefix)
        while True:
            page = self.backoff.repeating(f"Listing {prefix}", lambda: self._read("list_objects_v2", **wanted))
            for about in page.get("Contents", ()):
                if (path := f"s3://{wanted['Bucket']}/{about['Key']}").startswith(prefix):
                    yield FileInfo(path, about["Size"], _version(about))
            if not page.get("IsTruncated"):
                return
            wanted["ContinuationToken"] = page["NextContinuationToken"]

    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        wanted = self._object(path) | ({} if end is None else {"Range": f"bytes={start}-{end - 1}"})
        answer = self._read("get_object", **wanted)
        return Download(answer["Body"].read(), _version(answer), "gzip" in answer.get("ContentEncoding", ""))

    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        if size < _UPLOADS.multipart_threshold:
            self._writer.put_object(Body=content, **self._object(path))
        else:
            self._writer.upload_fileobj(content, *bucket_and_key(path), ExtraArgs=dict(self._payer), Config=_UPLOADS)

    def put_if(self, path: str, content: bytes, version: str | None) -> None:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": f'"{version}"'}
        try:
            self._writer.put_object(Body=content, **self._object(path), **condition)
        except ClientError as error:
            if self.status_of(error) != _NOT_IMPLEMENTED:
                raise
            super().put_if(path, content, version)

    def copy(self, source: str, target: str) -> None:
        bucket, key = bucket_and_key(source)
        self._writer.copy({"Bucket": bucket, "Key": key}, *bucket_and_key(target), dict(self._payer), Config=_COPIES)

    def delete(self, path: str) -> None:
        self._writer.delete_object(**self._object(path))

    def delete_together(self, paths: Sequence[str]) -> Sequence[str]:
        bucket, keys = bucket_and_key(paths[0])[0], [{"Key": bucket_and_key(path)[1]} for path in paths]
        answer = self._writer.delete_objects(Bucket=bucket, Delete={"Objects": keys, "Quiet": True}, **self._payer)
        return [f"s3://{bucket}/{failure['Key']}" for failure in answer.get("Errors", ())]

    def status_of(self, error: Exception) -> int | None:
        if not isinstance(error, ClientError) or _code(error) == "NoSuchBucket":
            return None
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")

    def is_passing(self, error: Exception) -> bool:
        # S3 answers 400 to an upload that stalls, and knows an upload no more once a lost answer has completed it.
        is_of_an_upload = _code(error) in ("RequestTimeout", "IncompleteBody", "NoSuchUpload")
        return is_of_an_upload or isinstance(error, _PASSING_ERRORS) or super().is_passing(error)

    def abort_uploads(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        wanted = self._under(f"{folder}/")
        for page in self._writer.get_paginator("list_multipart_uploads").paginate(**wanted):
            for upload in page.get("Uploads", ()):
                if is_ours(path := f"s3://{wanted['Bucket']}/{upload['Key']}"):
                    with contextlib.suppress(self._writer.exceptions.NoSuchUpload):
                        self._writer.abort_multipart_upload(UploadId=upload["UploadId"], **self._object(path))
