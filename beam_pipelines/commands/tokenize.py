"""`tokenbeam tokenize`."""

from typing import Any

import click

from transforms import storage

from ..config.document import Config
from ..config.spelling import as_yaml
from ..memory import importing_for_good
from ..runners.lean_start import without_unused_libraries
from ..runners.options import Settings


@storage.one_launch()
def tokenize(flags: dict[str, Any], overwrite: bool, print_config: bool, settings: Settings) -> None:
    inputs = [*flags["inputs"], *(source.partition("=")[2] for source in flags["sources"]), *flags["decontaminate"]]
    for path in inputs:
        storage.refuse_too_many_names(path)  # without waiting for Beam
    settings.connect_storage()  # with any Beam option, this imports all of Beam
    with without_unused_libraries([*inputs, flags["tokenizer"] or "", flags["output"]]):
        with importing_for_good():
            from ..config.chat_flags import take_chat_flags
            from ..config.flags import TokenizeFlags
            from ..runners.launch import launch_config

        chat = take_chat_flags(flags)
        config = Config(TokenizeFlags(**flags, chat=chat).document(overwrite))
        if print_config:
            click.echo(as_yaml(config.document).encode(), nl=False)  # a config is UTF-8, whatever the terminal is
        else:
            launch_config(config, settings)
