"""Files behind URLs. Every store's errors become OSErrors of a few kinds, which are never taken for damaged data."""

import concurrent.futures
import contextlib
import contextvars
import errno
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, TypeVar, cast

from ..errors import ConfigError, UserError
from .credentials import refuse_password, without_credentials
from .hub.urls import is_on_hub
from .store import Download, FileInfo, RemoteStore, bucket_and_key, naming_full_disk

T = TypeVar("T")

PARALLEL_REQUESTS = 16
_DELETED_TOGETHER = 1000
_UPLOAD_BYTES_IN_MEMORY = 8 << 20
_FAILED_CONDITION = 404, 409, 412  # the file has gone, is being written, or has another version
_check_before_repeating: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("check")


def _store_for(path: str) -> RemoteStore:
    refuse_password(path)
    if is_on_hub(path):  # it needs neither Beam nor its options
        from .hub.store import HubStore

        return HubStore()
    if path.startswith(("http://", "https://")):
        raise ConfigError(f"{without_credentials(path)}: only a tokenizer can be on the web. Download it first.")
    from .stores import store_for

    return store_for(path)


@contextlib.contextmanager
def _using_store(path: str, action: str) -> Iterator[RemoteStore]:
    store = _store_for(path)
    try:
        yield store
    except UserError:
        raise
    except Exception as error:
        status = store.status_of(error)
        if status == 404:
            raise FileNotFoundError(errno.ENOENT, "No such object or bucket", path) from error
        said = without_credentials(str(error))  # it may quote the endpoint
        cause = error if said == str(error) else None
        if status in (401, 403):
            denial = f"{action} {path} was denied: {said.rstrip('.')}. {store.access_advice}".rstrip()
            raise PermissionError(errno.EACCES, denial) from cause
        raise ConnectionError(f"{action} {path} failed: {said}") from cause


def _ask(path: str, action: str, request: Callable[[RemoteStore], T]) -> T:
    """Makes a request that is safe to repeat, and repeats it through an outage."""
    with _using_store(path, action) as store:
        return store.backoff.repeating(f"{action} {path}", lambda: request(store))


@contextlib.contextmanager
def checking_before_repeats(check: Callable[[], None]) -> Iterator[None]:
    """Has `check` called before a write or a deletion in the block is tried again. It raises a UserError to stop that.

    An outage can outlast a lease, and another job may have the folder by then.
    """
    token = _check_before_repeating.set(check)
    try:
        yield
    finally:
        _check_before_repeating.reset(token)


def _change(path: str, action: str, request: Callable[[RemoteStore], T]) -> T:
    check, attempts = _check_before_repeating.get(None), itertools.count()

    def checked(store: RemoteStore) -> T:
        if next(attempts) and check:
            check()
        return request(store)

    return _ask(path, action, checked)


def side_by_side(work: Callable[..., object], arguments: Iterable[Sequence[str]]) -> None:
    """Does all the work, and then raises the first failure."""
    with concurrent.futures.ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        results = [pool.submit(contextvars.copy_context().run, work, *given) for given in arguments]
    for result in results:
        result.result()


def list_prefix(prefix: str) -> Iterator[FileInfo]:
    with _using_store(prefix, "Listing") as store:
        yield from (file for file in store.list_prefix(prefix) if not file.path.endswith("/"))


def stat(path: str) -> FileInfo | None:
    if not bucket_and_key(path)[1]:
        return None
    try:
        return _ask(path, "Reading", lambda store: store.stat(path))
    except FileNotFoundError:
        return None
    except PermissionError:
        if _listing_shows_no_file(path):
            return None
        raise


def require_bucket(path: str) -> None:
    """Raises unless the settings of the path's bucket can be read."""
    _ask(path, "Looking up the bucket of", lambda store: store.require_bucket(path))


def _listing_shows_no_file(path: str) -> bool:
    """Tells whether a denied path is no file. A store denies a missing name unless all its bucket may be listed."""
    if is_on_hub(path):  # it tells the two apart, and its listings are rationed
        return False
    with contextlib.suppress(PermissionError):
        if next(list_prefix(f"{path}/"), None):
            return True
    with contextlib.suppress(PermissionError):
        return all(file.path != path for file in list_prefix(path))
    return False


def download(path: str, start: int = 0, end: int | None = None) -> Download:
    try:
        return _ask(path, "Reading", lambda store: store.download(path, start, end))
    except PermissionError as denial:
        if _listing_shows_no_file(path):
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from denial
        raise


@contextlib.contextmanager
def create(path: str, scratch_path: str) -> Iterator[BinaryIO]:
    """Uploads the content once it is whole, so a failed write leaves nothing, and a request can be repeated."""
    with naming_full_disk(tempfile.gettempdir()), tempfile.SpooledTemporaryFile(_UPLOAD_BYTES_IN_MEMORY) as spool:
        content = cast(BinaryIO, spool)
        yield content
        size = content.tell()

        def upload(store: RemoteStore) -> None:
            content.seek(0)
            store.upload(path, content, size, scratch_path)

        _change(path, "Writing", upload)


def put_if(path: str, content: bytes, version: str | None) -> None:
    """Writes the file if it has that version, or with None if it is missing, and otherwise does nothing."""

    def put(store: RemoteStore) -> None:
        try:
            store.put_if(path, content, version)
        except Exception as error:
            if store.status_of(error) not in _FAILED_CONDITION:
                raise

    _ask(path, "Writing", put)


def copy(source: str, target: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _change(target, "Writing", lambda store: store.copy(source, target))


def delete(paths: Sequence[str]) -> None:
    """Deletes all that it can, and then raises for the first file that is left."""
    starts = range(0, len(paths), _DELETED_TOGETHER)
    left = [path for start in starts for path in _delete_together(paths[start : start + _DELETED_TOGETHER])]
    side_by_side(_delete, zip(left))


def _delete_together(paths: Sequence[str]) -> Sequence[str]:
    try:
        return _change(paths[0], "Deleting", lambda store: store.delete_together(paths))
    except OSError:  # servers differ in what they want of such a request, such as a Content-MD5
        return paths


def _delete(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _change(path, "Deleting", lambda store: store.delete(path))


def abort_uploads(folder: str, is_ours: Callable[[str], bool]) -> None:
    # This needs permissions of its own, and the dataset is whole without it.
    with contextlib.suppress(OSError):
        _ask(folder, "Aborting uploads in", lambda store: store.abort_uploads(folder, is_ours))
