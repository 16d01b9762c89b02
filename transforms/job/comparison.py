"""Our ids beside the reference library's, document by document."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import as_strings, whole
from ..data.provenance import position_of
from ..data.sizes import parse_size
from ..errors import Place
from ..inputs.reader import Reader
from ..inputs.work_units import WorkUnit
from ..tokenization import references
from ..tokenization.file_choice import find_files
from ..tokenization.tokenizer import Tokenizer

_KEPT_DIFFERENCES = 5


@dataclasses.dataclass
class Compared:
    documents: int = 0
    text_bytes: int = 0
    differing: int = 0
    first_differences: list[Place] = dataclasses.field(default_factory=list)
    passing_over: str | None = None
    differing_from_auto: int = 0


class Comparison:
    def __init__(self, tokenizer: str, pattern: str | None, limit: str | None) -> None:
        """Loads both tokenizers. `limit` is a size of text, after which the rest of an input is left out."""
        self._limit = parse_size(limit, "--limit") if limit else None
        files = find_files(tokenizer, pattern)
        self._ours = Tokenizer(files)
        self.library, self._reference = references.reference_for(files)
        #: The name of `transformers`, or why it takes no part although it is installed.
        self.auto_library: str | None = None
        self.auto_failure: str | None = None
        self._auto: references.Reference | None = None
        try:
            self.auto_library, self._auto = references.auto_tokenizer(tokenizer) or (None, None)
        except Exception as error:  # it has no error type of its own
            self.auto_failure = next(iter(str(error).strip().splitlines()), type(error).__name__)

    def of(self, reader_type: type[Reader], path: str, column: str) -> Compared:
        reader = reader_type(columns={column: None})
        listing = reader.list_files([path])
        result = Compared(passing_over=listing.passing_over())
        for batch in reader.read(WorkUnit.of_whole(*listing.files), look_ahead=False):
            batch.columns.require_all()
            texts = as_strings(whole(batch.table[column]))[0].fill_null("")
            sizes = pc.binary_length(texts).to_numpy().astype(np.int64)
            if self._limit:  # the document that reaches it is the last
                texts = texts[: np.searchsorted(np.cumsum(sizes), self._limit - result.text_bytes) + 1]
            found = self._ours.encode_batch(texts)
            differing = _differing_rows(texts, found, self._reference)
            result.differing_from_auto += len(_differing_rows(texts, found, self._auto)) if self._auto else 0
            result.documents += len(texts)
            result.text_bytes += int(sizes[: len(texts)].sum())
            result.differing += len(differing)
            for row in differing[: _KEPT_DIFFERENCES - len(result.first_differences)]:
                provenance = batch.provenance.slice(row, 1).to_pylist()[0]
                result.first_differences.append(batch.tally(provenance["file"]).place_of(position_of(provenance)))
            if self._limit and result.text_bytes >= self._limit:
                break
        return result


def _differing_rows(texts: pa.Array, found: pa.Array, reference: references.Reference) -> list[int]:
    if not len(texts):
        return []
    expected = pa.array(reference(texts.to_pylist()), pa.large_list(pa.uint32()))
    if (found := found.cast(expected.type)).equals(expected):
        return []
    return [row for row in range(len(texts)) if found[row] != expected[row]]
