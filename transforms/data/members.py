"""What the reader of tars tells the writer of tars, through a batch's provenance.

Most members can be had back from their column. Those that cannot, such as a text with a BOM, ride along as stored.
"""

import dataclasses
import gzip
import json
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from .json.columns import check_documents
from .type_names import is_json

TEXT_KINDS = ("txt", "text")
DECODED_KINDS = (*TEXT_KINDS, "json", "cls")

_ORIGIN = "tar"
_STORED = "stored:"


def kind_of(field: str) -> str:
    """Gives the part of a field's name that says how it is decoded."""
    return field.removesuffix(".gz").rpartition(".")[2]


def plain_bytes(decoded: pa.Array) -> pa.Array:
    """Turns a column that the reader decoded into the members that would give it back most directly."""
    if is_json(decoded.type):
        decoded = decoded.storage
    elif pa.types.is_integer(decoded.type):
        decoded = decoded.cast(pa.string())
    return decoded.cast(pa.binary())


@dataclasses.dataclass(frozen=True)
class TarOrigin:
    """How a batch was read. Columns have the names that they had after the reader's `rename`."""

    key_column: str | None
    path_column: str | None
    decode: bool
    encoding: str
    fields: dict[str, str]  # of each column that has stored members

    def as_provenance(self, stored: Mapping[str, pa.Array], rows: int) -> dict[str, pa.Array]:
        """Gives the provenance columns. `stored` has a column's members, or null where `plain_bytes` gives the same."""
        origin = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [json.dumps(dataclasses.asdict(self))])
        return {_ORIGIN: origin} | {_STORED + column: members for column, members in stored.items()}

    @classmethod
    def of(cls, provenance: pa.Table) -> Self | None:
        if _ORIGIN not in provenance.column_names or not provenance.num_rows:
            return None
        return cls(**json.loads(provenance[_ORIGIN][0].as_py()))

    def stored(self, provenance: pa.Table, column: str) -> tuple[pa.Array, pa.Array]:
        """Gives the members as stored, and the `plain_bytes` of what the reader made of them.

        They are decoded a second time here, so that jobs which write no tars carry nothing to compare with.
        """
        field, stored = self.fields[column], provenance[_STORED + column].combine_chunks()
        decoded = [None if member is None else self._plain(field, member) for member in stored.to_pylist()]
        plain = pa.array(decoded, pa.binary())
        return stored, plain_bytes(check_documents(plain)[0]) if kind_of(field) == "json" else plain

    def _plain(self, field: str, stored: bytes) -> bytes:
        content = gzip.decompress(stored) if field.endswith(".gz") else stored
        if kind_of(field) not in DECODED_KINDS:
            return content
        text = content.decode(self.encoding).removeprefix("\ufeff")
        return (str(int(text)) if kind_of(field) == "cls" else text).encode()
