"""How a worker's error reaches the launcher."""

import contextlib
from collections.abc import Iterator, Sequence

from ..errors import WorkerFailure
from ..storage.credentials import without_credentials
from ..writer.launch import Launch
from ..writer.status import record_failure


@contextlib.contextmanager
def reporting_failure(launches: Sequence[Launch] = ()) -> Iterator[None]:
    """Puts the error into its own traceback as data, and leaves it in the staging folder of each launch."""
    try:
        yield
    except Exception as error:
        _hide_credentials(error)
        failure = WorkerFailure.of(error)
        failure = failure._replace(reason=without_credentials(failure.reason))
        error.add_note(failure.envelope())
        for launch in launches:
            record_failure(launch, failure)
        raise


def _hide_credentials(error: BaseException | None) -> None:
    """Takes them out of the messages of the error and its causes, which a cluster logs."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(without_credentials(part) if isinstance(part, str) else part for part in error.args)
        error = error.__cause__ or error.__context__
