"""The commands and their flags. Each imports its work only when it runs."""

import importlib.resources
import os
import re
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from transforms.errors import Spelling
from transforms.version import VERSION

from ..display.wording import as_flag, in_yaml
from ..runners.options import Settings
from .job_flags import COLUMN_HELP, JOB_FLAGS, PATTERN_HELP, Command, job_flags
from .parsing import PassesBeamOptions, ReadsData

_BEAM_OPTIONS = "Any other --name=value is a Beam pipeline option, such as --runner=DataflowRunner."
_STORAGE_OPTIONS = "Beam's options for buckets apply too, such as --s3_endpoint_url=URL."
_NAME_OF_DATA = re.compile(r"\.(jsonl|ndjson|parquet|arrow|tar|tgz|csv|tsv|warc|wet|gz|zst|bz2|xz)$")


def _verbose(command: Command) -> Command:
    return click.option("--verbose", is_flag=True, expose_value=False, help="Show tracebacks and Beam's log.")(command)


def _launch_options(command: Command) -> Command:
    for option in (
        click.option("--verbose", is_flag=True, help="Show tracebacks and Beam's log."),
        click.option("--detach", is_flag=True, help="Submit to the cluster, and do not wait."),
        click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Default: all cores or slots."),
    ):
        command = option(command)
    return command


_variables = click.option("--var", "values", multiple=True, metavar="NAME=VALUE", help="Sets {{ NAME }} in the config.")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
_print_config = click.option("--print-config", is_flag=True, help="Print the config that `run` would take, and stop.")
_decoding = click.option("--tokenizer", metavar="NAME", help="To decode with, if the job's has moved.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="tokenbeam")
def tokenbeam() -> None:
    """Turns raw corpora into files that a trainer opens unchanged."""


@tokenbeam.command(cls=PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("config")
@_variables
@click.option("--overwrite", is_flag=True, help="Replace the dataset that the output folder holds.")
@_as_json
@_launch_options
def run(config: str, values: tuple[str, ...], overwrite: bool, as_json: bool, **settings: Any) -> None:
    """Run a YAML config."""
    from ..commands.run import run_and_report
    from ..config.document import read_config

    run_and_report(read_config(config, values), Settings(**settings), as_json, overwrite)


@tokenbeam.command(cls=PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@job_flags(needs_output=True)
@_print_config
@_as_json
@_launch_options
def tokenize(print_config: bool, as_json: bool, **flags: Any) -> None:
    """Tokenize JSONL, tars, Parquet, Arrow, CSV, WARC or text files, or rearrange finished datasets.

    \b
    For example:
      tokenbeam tokenize data/ --tokenizer openai-community/gpt2 --output out/tokens
    """
    settings = _take_settings(flags)
    _require_an_input(flags, settings)
    from ..commands.tokenize import tokenize

    tokenize(flags, print_config, settings, as_json)


def _take_settings(flags: dict[str, Any]) -> Settings:
    return Settings(**{name: flags.pop(name) for name in Settings._fields})


def _require_an_input(flags: dict[str, Any], settings: Settings) -> None:
    if not flags["inputs"] and not flags["sources"]:
        settings.connect_storage()  # which names a mistyped --source
        raise click.UsageError("Name an INPUT, or give --source NAME=PATH.")


@tokenbeam.command(cls=PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.option("--input_dir", required=True, metavar="DIR")
@click.option("--output_dir", required=True, metavar="DIR")
@click.option("--spiece_model", default="./spiece.model", show_default=True)
@click.option("--file_name", help="Only this file of the input folder.")
@click.option("--overwrite", is_flag=True, help="Replace output files that hold anything else.")
@_launch_options
def pieces(
    input_dir: str, output_dir: str, spiece_model: str, file_name: str | None, overwrite: bool, **settings: Any
) -> None:
    """Write each JSON line's text as one line of SentencePiece pieces, as T5's C4 preparation does."""
    from ..commands.pieces import pieces

    pieces(input_dir, output_dir, spiece_model, file_name, overwrite, Settings(**settings))


@tokenbeam.command(cls=PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("config", metavar="CONFIG | INPUT...", nargs=-1)
@job_flags(needs_output=False)
@_variables
@_as_json
@_launch_options
def plan(config: tuple[str, ...], values: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Check a job, run a sample, and estimate tokens, disk and time. Writes nothing.

    It takes a config, or the inputs and flags of `tokenize`, where --output may be left out.
    """
    from ..commands.plan import plan_config, plan_flags

    ctx, settings = click.get_current_context(), _take_settings(flags)
    of_a_job = [flag for flag in ctx.command.params if flag.name and flag.opts[0] in JOB_FLAGS - {"--overwrite"}]
    given = [
        flag.opts[0] for flag in of_a_job if ctx.get_parameter_source(str(flag.name)) is ParameterSource.COMMANDLINE
    ]
    if len(config) == 1 and not given and not os.path.isdir(config[0]) and not _NAME_OF_DATA.search(config[0]):
        own_flags = [flag for flag in settings.own_flags if flag not in JOB_FLAGS]
        plan_config(config[0], values, settings._replace(own_flags=own_flags), as_json)
        return
    if values or any(path.endswith((".yaml", ".yml")) for path in config):
        raise click.UsageError("Give either one config, with any --var, or the inputs and flags of tokenize.")
    if not config and not given:
        raise click.UsageError("Name a CONFIG, or give the inputs and flags of tokenize.")
    _require_an_input(flags := flags | {"inputs": config}, settings)
    plan_flags(flags, settings, as_json)


@tokenbeam.command(cls=ReadsData, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option(
    "--resample", type=click.IntRange(min=1), metavar="N", help="Also tokenize N source rows again, and compare."
)
@_as_json
@_verbose
def verify(folder: str, resample: int | None, as_json: bool) -> None:
    """Check a dataset's hashes, indexes, ids and totals."""
    from ..commands.verify import verify

    verify(folder, resample, as_json)


@tokenbeam.command(cls=ReadsData, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option("--split", help="Default: train.")
@click.option("--shard", type=click.IntRange(min=0), metavar="S", help="Count --token or --row within this shard.")
@click.option("--token", type=click.IntRange(min=0), metavar="T", help="Show the document that holds this token.")
@click.option("--row", type=click.IntRange(min=0), metavar="R", help="Show this row's documents.")
@click.option("--duplicates", is_flag=True, help="List the duplicates, each with the document that was kept.")
@click.option("--side-by-side", is_flag=True, help="With --duplicates: show how some near-duplicates differ.")
@click.option("--contaminated", is_flag=True, help="List the contaminated documents, each with what it matched.")
@click.option(
    "--filtered",
    is_flag=False,
    flag_value="",
    metavar="[REASON]",
    help="List why records were filtered. With a reason, show examples from the input.",
)
@click.option("--examples", type=click.IntRange(min=1), metavar="N", default=3, help="For each reason. Default: 3.")
@_decoding
@_as_json
@_verbose
def show(folder: str, **wanted: Any) -> None:
    """Summarise a dataset, or trace a token or row to its source. Everything counts from 0."""
    from ..commands.show import show

    show(folder, **wanted)


@tokenbeam.command(cls=ReadsData, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option("--output", metavar="FILE", help="Default: NAME-report.html here, after the name of DIR.")
@click.option("--samples", type=click.IntRange(min=0), metavar="N", default=5, help="Documents to show. Default: 5.")
@_decoding
@_verbose
def report(folder: str, output: str | None, samples: int, tokenizer: str | None) -> None:
    """Describe a dataset in one HTML file that needs no network."""
    from ..commands.report import report

    report(folder, output, samples, tokenizer)


@tokenbeam.command(cls=ReadsData, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option("--examples", type=click.IntRange(min=0), default=3, show_default=True, help="For each group.")
@_verbose
def rejects(folder: str, examples: int) -> None:
    """List a dataset's rejects and nulled cells, grouped by step and kind."""
    from ..commands.rejects import rejects

    rejects(folder, examples)


@tokenbeam.command(cls=ReadsData, epilog=_STORAGE_OPTIONS)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--tokenizer", "tokenizers", required=True, multiple=True, help="May be given several times.")
@click.option("--column", help=COLUMN_HELP)
@click.option("--pattern", help=PATTERN_HELP)
@click.option("--limit", metavar="SIZE", help="Stop after this much text of each input, such as 100MB.")
@_verbose
def compare(**flags: Any) -> None:
    """Check that every document's ids equal the reference library's."""
    from ..commands.compare import compare

    compare(**flags)


@tokenbeam.command()
def providers() -> None:
    """Print the path of the provider listing for Beam's own YAML launcher."""
    click.echo(str(importlib.resources.files("transforms") / "providers.yaml"))


@tokenbeam.command()
def schema() -> None:
    """Print a JSON Schema of configs, for an editor."""
    from ..display.terminal import print_json
    from ..runners.options import without_unused_libraries

    with without_unused_libraries([]):
        from ..config.nodes import config_schema

        print_json(config_schema())


def spelling_for(arguments: Sequence[str]) -> Spelling:
    """Says how advice names an option to a command's user: as its flag, or else as in a config."""
    command = tokenbeam.commands.get(arguments[0])
    flags = {flag for parameter in command.params for flag in parameter.opts} if command else set()
    if command is plan and JOB_FLAGS.isdisjoint(word.partition("=")[0] for word in arguments):
        flags -= JOB_FLAGS
    if command in (pieces, compare):  # no config can do what they do
        return lambda option: as_flag(option, flags)
    return lambda option: as_flag(option, flags) or in_yaml(option)
