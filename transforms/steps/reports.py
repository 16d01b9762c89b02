"""What workers report: their errors to the launcher, and their counts to the runner."""

import contextlib
from collections.abc import Iterator, Sequence

from apache_beam.metrics import Metrics

from ..data.batch import Batch
from ..data.measure import list_lengths
from ..dataset.manifest import Counts
from ..errors import WorkerFailure
from ..storage.credentials import without_credentials
from ..writer.launch import Launch
from ..writer.status import record_failure

_COUNTERS = {name: Metrics.counter("tokenbeam", name) for name in ("read", "written", "filtered", "rejected", "tokens")}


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


def count(counts: Counts, counted: Counts | None = None) -> None:
    """Adds to Beam's counters, less what earlier steps have `counted` of the same records."""
    for name, counter in _COUNTERS.items():
        if (amount := getattr(counts, name) - getattr(counted, name, 0)) or not counted:
            counter.inc(amount)


def count_unwritten(batch: Batch) -> None:
    """Counts a batch that goes to no dataset, whose writer would count it."""
    counts = Counts.of_all(Counts(tally.read, 0, tally.filtered, tally.rejected, 0) for tally in batch.files)
    counts.tokens = sum(
        int(list_lengths(batch.table[name]).sum()) for name in batch.id_columns if name in batch.table.column_names
    )
    count(counts)
