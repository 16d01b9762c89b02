"""Google Cloud Storage, through the client that Beam makes from its options."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from apache_beam.io.gcp import gcsio, gcsio_retry
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import RefreshError, TransportError

from .store import Download, FileInfo, RemoteStore, bucket_and_key

# The timeout is for sending a whole chunk, so these allow for a link of 56 kB/s.
_UPLOAD_CHUNK_BYTES, _SECONDS_FOR_A_CHUNK = 16 << 20, 300
_SECONDS_OF_OWN_RETRIES = 5  # the client's, which go on with an upload from its last chunk


class GcsStore(RemoteStore):
    def __init__(self, options: PipelineOptions, requester_pays: bool) -> None:
        self._client = gcsio.create_storage_client(options)
        self._retry = gcsio_retry.get_retry(options).with_timeout(_SECONDS_OF_OWN_RETRIES)
        own_project = options.view_as(GoogleCloudOptions).project or self._client.project
        self._payer = own_project if requester_pays else os.environ.get("GS_USER_PROJECT")

    def _bucket(self, path: str) -> Any:
        return self._client.bucket(bucket_and_key(path)[0], user_project=self._payer)

    def _blob(self, path: str, chunk_size: int | None = None) -> Any:
        return self._bucket(path).blob(bucket_and_key(path)[1], chunk_size)

    def stat(self, path: str) -> FileInfo:
        blob = self._blob(path)
        blob.reload(retry=self._retry)
        return FileInfo(path, blob.size, str(blob.generation))

    def require_bucket(self, path: str) -> None:
        self._bucket(path).reload(retry=self._retry)

    def list_prefix(self, prefix: str) -> Iterator[FileInfo]:
        bucket, token = self._bucket(prefix), None

        def next_page() -> tuple[list[Any], str | None]:
            listing = bucket.list_blobs(prefix=bucket_and_key(prefix)[1], page_token=token, retry=self._retry)
            return list(next(listing.pages)), listing.next_page_token

        while True:
            blobs, token = self.backoff.repeating(f"Listing {prefix}", next_page)
            yield from (FileInfo(f"gs://{bucket.name}/{blob.name}", blob.size, str(blob.generation)) for blob in blobs)
            if not token:
                return

    def download(self, path: str, start: int = 0, end: int | None = None) -> Download:
        blob = self._blob(path)
        # A checksum is of the whole object, so a range cannot be checked.
        wanted = {} if end is None else {"start": start, "end": end - 1, "checksum": None}
        data = blob.download_as_bytes(raw_download=True, retry=self._retry, **wanted)
        return Download(data, str(blob.generation or ""), blob.content_encoding == "gzip")

    def upload(self, path: str, content: BinaryIO, size: int, scratch_path: str) -> None:
        blob = self._blob(path, _UPLOAD_CHUNK_BYTES)
        blob.upload_from_file(content, size=size, retry=self._retry, timeout=_SECONDS_FOR_A_CHUNK)

    def put_if(self, path: str, content: bytes, version: str | None) -> None:
        self._blob(path).upload_from_string(content, if_generation_match=int(version or 0), retry=self._retry)

    def copy(self, source: str, target: str) -> None:
        token = None
        while token := self._blob(target).rewrite(self._blob(source), token, retry=self._retry)[0]:
            pass  # a large object takes several calls

    def delete(self, path: str) -> None:
        self._blob(path).delete(retry=self._retry)

    def status_of(self, error: Exception) -> int | None:
        return error.code if isinstance(error, GoogleAPICallError) else None

    def is_passing(self, error: Exception) -> bool:
        if isinstance(error, RefreshError):  # of the credentials
            return error.retryable or isinstance(error.__cause__, TransportError)
        if self.status_of(error) in (404, 410):  # a chunk's PUT is told so if the server has lost the upload
            return getattr(getattr(getattr(error, "response", None), "request", None), "method", None) == "PUT"
        return isinstance(error, RetryError) or super().is_passing(error)
