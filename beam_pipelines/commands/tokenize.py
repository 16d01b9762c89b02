"""`tokenbeam tokenize`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from transforms import storage

from ..config.document import Config, as_yaml
from ..process import importing_for_good
from ..runners.options import Settings, without_unused_libraries
from .run import run_and_report


@contextlib.contextmanager
def config_from(flags: dict[str, Any], settings: Settings) -> Iterator[Config]:
    """Gives the flags' config. Within the block, Beam may lack the libraries that such a job has no use for."""
    inputs = [*flags["inputs"], *(source.partition("=")[2] for source in flags["sources"]), *flags["decontaminate"]]
    for path in inputs:
        storage.refuse_too_many_names(path)  # without waiting for Beam
    settings.connect_storage()  # with any Beam option, this imports all of Beam
    with without_unused_libraries([*inputs, flags["tokenizer"] or "", flags["classifier"] or "", flags["output"]]):
        with importing_for_good():
            from ..config.chat_flags import take_chat_flags
            from ..config.cleaning_flags import take_cleaning_flags
            from ..config.flags import TokenizeFlags
            from ..config.input_flags import take_input_flags

        overwrite, chat, reading = flags.pop("overwrite"), take_chat_flags(flags), take_input_flags(flags)
        cleaning = take_cleaning_flags(flags)
        yield Config(TokenizeFlags(**flags, chat=chat, reading=reading, cleaning=cleaning).document(overwrite))


@storage.one_launch()
def tokenize(flags: dict[str, Any], print_config: bool, settings: Settings, as_json: bool) -> None:
    with config_from(flags, settings) as config:
        if print_config:
            click.echo(as_yaml(config.document).encode(), nl=False)  # a config is UTF-8, whatever the terminal is
        else:
            run_and_report(config, settings, as_json)
