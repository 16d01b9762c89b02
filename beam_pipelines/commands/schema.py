"""`tokenbeam schema`."""

from ..display.terminal import print_json
from ..runners.lean_start import without_unused_libraries


def schema() -> None:
    with without_unused_libraries([]):
        from ..config.schema import config_schema

        print_json(config_schema())
