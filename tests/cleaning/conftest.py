from tests.corpus.conftest import in_its_own_folder
from tests.faults.conftest import tokenize
from transforms.data.columns import whole
from transforms.data.json.columns import to_python
from transforms.steps.elements import batch_of

__all__ = ["in_its_own_folder", "tokenize"]


def applied(step, rows):
    """Gives the batch that the step makes of the rows, which are dicts or texts."""
    return step.part().apply(batch_of([row if isinstance(row, dict) else {"text": row} for row in rows]))


def values(batch, name="text"):
    return to_python(whole(batch.table[name]))


def reasons(batch):
    return {why.reason: count for why, count in batch.filtered.items()}
