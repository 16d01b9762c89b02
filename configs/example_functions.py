"""Functions that the example configs name. `tokenbeam run` finds a module that lies beside the config."""

import re

import pyarrow as pa
import pyarrow.compute as pc


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def good_quality(table: pa.Table) -> pa.Table:
    return table.filter(pc.greater(pc.map_lookup(table["json/tags"], "quality", "first"), 0.5))
