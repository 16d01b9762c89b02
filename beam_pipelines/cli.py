"""The commands and their flags. Each imports its work when it runs, so that `--help` never waits for Beam."""

import os
import re
from collections.abc import Callable, Collection
from typing import Any

import click

from transforms.errors import Spelling, did_you_mean
from transforms.outputs import FORMAT_NAMES
from transforms.version import VERSION

from .display.terminal import print_status
from .display.wording import as_flag, in_yaml
from .runners.options import Settings, takes_as_value

_BEAM_OPTIONS = "Any other --name=value is a Beam pipeline option, such as --runner=DataflowRunner."
_COLUMN_HELP = "Where the text is; json/caption reaches inside. Default: text, or txt in a tar."
_ADDING_UP = ("--format", "--source", "--decontaminate")
_STORAGE_OPTIONS = "Beam's options for buckets apply too, such as --s3_endpoint_url=URL."

Command = Callable[..., Any]


def _warn_of_repeats(given: dict[str, list[str]]) -> None:
    """Scripts rely on the last value winning, so a repeat is not refused."""
    for setting, values in given.items():
        if len(set(values)) > 1:
            print_status(f"Warning: {setting} is given more than once. Only the last counts: {values[-1]}")


class _PassesBeamOptions(click.Command):
    """Sets unknown options aside, each with its value, so that a value is not taken for an input."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name: it for it in self.get_params(ctx) if isinstance(it, click.Option) for name in it.opts}
        mine: list[str] = []
        beam: list[str] = []
        given: dict[str, list[str]] = {}
        left = list(args)
        while left and left[0] != "--":
            word = left.pop(0)
            name, equals, value = word.partition("=")
            is_beam = word.startswith("--") and name not in own
            words = beam if is_beam else mine
            words.append(word)
            if equals or not left:
                takes_value = False
            elif is_beam:
                takes_value = self._is_value_of(name, left[0], own)
            else:
                takes_value = name in own and not own[name].is_flag
            if takes_value:
                words.append(value := left.pop(0))
            if name in own and not own[name].is_flag and name not in _ADDING_UP:
                is_named = own[name].multiple and (name != "--column" or "=" in value)
                setting = f"{name} {value.partition('=')[0]}" if is_named else name
                given.setdefault(setting, []).append(value)
            while name == "--format" and left and left[0] in FORMAT_NAMES:
                if os.path.exists(left[0]) and args.count(left[0]) == 1:  # it is not the output or an input already
                    raise click.UsageError(
                        f"{left[0]} may be a format or an input. Write --format {left[0]}, or ./{left[0]}."
                    )
                mine += [name, left.pop(0)]
        rest = super().parse_args(ctx, mine + left)
        _warn_of_repeats(given)
        ctx.params["beam_arguments"] = beam
        ctx.params["own_flags"] = list(own)
        return rest

    def _is_value_of(self, flag: str, word: str, own_flags: Collection[str]) -> bool:
        if word.startswith("--") or word in own_flags:
            return False
        if (takes_value := takes_as_value(flag, word)) is not None:
            return takes_value
        # It is a job server's own option, or mistyped, which is said later.
        takes_inputs = any(parameter.nargs == -1 for parameter in self.params)
        if takes_inputs and (os.path.exists(word) or re.search(r"://|[*{]", word)):
            hint = did_you_mean(flag, own_flags) or f" Write {flag}=VALUE, or put the inputs first."
            raise click.UsageError(f"{flag} is not known here, so {word} may be its value or an input.{hint}")
        return True


class _ReadsADataset(_PassesBeamOptions):
    """Runs no pipeline, so Beam's options only say how to reach a bucket."""

    def invoke(self, ctx: click.Context) -> Any:
        Settings(**{name: ctx.params.pop(name) for name in ("beam_arguments", "own_flags")}).connect_storage()
        return super().invoke(ctx)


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


_variables = click.option(
    "--var", "variables", multiple=True, metavar="NAME=VALUE", help="Sets {{ NAME }} in the config."
)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace the dataset that the output folder holds.")
_pattern = click.option("--pattern", help="For a tiktoken file: gpt2, cl100k, llama3, qwen, o200k, or a regex.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="tokenbeam")
def tokenbeam() -> None:
    """Turns raw corpora into files that a trainer opens unchanged."""


@tokenbeam.command(cls=_PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("config")
@_variables
@_overwrite
@_launch_options
def run(config: str, variables: tuple[str, ...], overwrite: bool, **settings: Any) -> None:
    """Run a YAML config."""
    from .commands.run import run

    run(config, variables, overwrite, Settings(**settings))


@tokenbeam.command(cls=_PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--source", "sources", multiple=True, metavar="NAME=PATH", help="An input with a name. May be repeated.")
@click.option("--tokenizer", help="A Hub name, folder, file or URL. Needed unless all inputs are datasets.")
@click.option("--output", required=True, metavar="DIR")
@click.option("--column", "columns", multiple=True, metavar="[SOURCE=]COLUMN", help=_COLUMN_HELP)
@click.option(
    "--format",
    "formats",
    multiple=True,
    type=click.Choice(FORMAT_NAMES),
    help="May be repeated. Default: megatron, or trl with --chat.",
)
@click.option("--no-eos", is_flag=True, help="Do not end each document with EOS.")
@click.option("--bos", is_flag=True, help="Start each document with BOS.")
@click.option("--eos-token", metavar="NAME", help="End each document with this token. Default: the model's EOS.")
@click.option("--bos-token", metavar="NAME", help="Start each document with this token.")
@_pattern
@click.option("--encoding", help="Of the input. Default: UTF-8.")
@click.option("--on-error", type=click.Choice(["fail", "reject"]), default="fail", help="What a bad record does.")
@click.option("--max-reject-rate", type=float, metavar="FRACTION", help="Fail if more records than this are rejected.")
@click.option("--max-record-bytes", type=click.IntRange(min=1), metavar="N", help="Default: 268435456, or 256 MiB.")
@click.option("--min-tokens", type=click.IntRange(min=0), metavar="N", help="Filter shorter documents. EOS counts.")
@click.option("--max-tokens", type=click.IntRange(min=0), metavar="N", help="Filter longer documents.")
@click.option("--decontaminate", multiple=True, metavar="PATH", help="Filter documents that quote these evaluations.")
@click.option("--dedup", is_flag=True, help="Keep only the first of equal documents.")
@click.option("--shard-tokens", metavar="SIZE", help="Default: 100M.")
@click.option(
    "--uneven-shards", is_flag=True, help="Write the ids only once, which is faster. Shards then differ in size."
)
@click.option("--split", "splits", multiple=True, metavar="NAME=FRACTION", help="Such as val=0.001; the rest is train.")
@click.option("--split-by", metavar="COLUMN", help="The column that decides the split. Default: the text.")
@click.option("--mix", "weights", multiple=True, metavar="SOURCE=WEIGHT", help="Each source's share of train's tokens.")
@click.option("--mix-tokens", metavar="SIZE", help="Of the mix. Default: as many as --max-repeats allows.")
@click.option(
    "--max-repeats", type=click.IntRange(min=1), metavar="N", help="How often a document may appear. Default: 1."
)
@click.option("--shuffle", type=click.IntRange(min=0), metavar="SEED", help="Shuffle all documents.")
@click.option(
    "--pack", type=click.IntRange(min=1), metavar="LENGTH", help="Pack the documents into rows of this length."
)
@click.option("--pack-method", type=click.Choice(["end_to_end", "best_fit"]), help="Default: best_fit for chats.")
@click.option("--chat", is_flag=True, help="The records are chats: apply the model's template, and add a loss mask.")
@click.option("--template", metavar="NAME|FILE", help="The chat template. Default: the model's own.")
@click.option(
    "--train-on", type=click.Choice(["assistant", "last", "all"]), help="Default: all of the assistant's turns."
)
@click.option("--max-length", type=click.IntRange(min=2), metavar="N", help="Of a chat, in tokens. Default: --pack.")
@click.option("--too-long", type=click.Choice(["reject", "truncate"]), help="What a longer chat gets. Default: reject.")
@click.option("--date", metavar="YYYY-MM-DD", help="For a template that writes today's date. Default: 2025-01-01.")
@click.option(
    "--variables", multiple=True, metavar="NAME=VALUE", help="For the template, such as enable_thinking=false."
)
@click.option("--special-tokens", type=click.Choice(["text", "match"]), help="What a marker typed in a chat becomes.")
@_overwrite
@click.option("--print-config", is_flag=True, help="Print the config that `run` would take, and stop.")
@_launch_options
def tokenize(print_config: bool, overwrite: bool, **flags: Any) -> None:
    """Tokenize JSONL, tars, Parquet, Arrow, CSV or text files, or rearrange finished datasets."""
    if not flags["inputs"] and not flags["sources"]:
        raise click.UsageError("Name an INPUT, or give --source NAME=PATH.")
    from .commands.tokenize import tokenize

    settings = Settings(**{name: flags.pop(name) for name in Settings._fields})
    tokenize(flags, overwrite, print_config, settings)


@tokenbeam.command(cls=_PassesBeamOptions, epilog=_BEAM_OPTIONS)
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
    from .commands.pieces import pieces

    pieces(input_dir, output_dir, spiece_model, file_name, overwrite, Settings(**settings))


@tokenbeam.command(cls=_PassesBeamOptions, epilog=_BEAM_OPTIONS)
@click.argument("config")
@_variables
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="To estimate the time for. Default: all cores."
)
@click.option("--verbose", is_flag=True, help="Show tracebacks.")
def plan(config: str, variables: tuple[str, ...], **settings: Any) -> None:
    """Check a config, run a sample, and estimate tokens, disk and time. Writes nothing."""
    from .commands.plan import plan

    plan(config, variables, Settings(**settings))


@tokenbeam.command(cls=_ReadsADataset, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option(
    "--resample", type=click.IntRange(min=1), metavar="N", help="Also tokenize N source rows again, and compare."
)
@_verbose
def verify(folder: str, resample: int | None) -> None:
    """Check a dataset's hashes, indexes, ids and totals."""
    from .commands.verify import verify

    verify(folder, resample)


@tokenbeam.command(cls=_ReadsADataset, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option("--split", help="Default: train.")
@click.option("--shard", type=click.IntRange(min=0), metavar="S", help="Count --token or --row within this shard.")
@click.option("--token", type=click.IntRange(min=0), metavar="T", help="Show the document that holds this token.")
@click.option("--row", type=click.IntRange(min=0), metavar="R", help="Show this row's documents.")
@click.option("--duplicates", is_flag=True, help="List the duplicates, each with the document that was kept.")
@click.option("--contaminated", is_flag=True, help="List the contaminated documents, each with what it matched.")
@click.option("--tokenizer", help="To decode with, if the job's has moved.")
@_verbose
def show(folder: str, **wanted: Any) -> None:
    """Summarise a dataset, or trace a token or row to its source. Everything counts from 0."""
    from .commands.show import show

    show(folder, **wanted)


@tokenbeam.command(cls=_ReadsADataset, epilog=_STORAGE_OPTIONS)
@click.argument("folder", metavar="DIR")
@click.option("--examples", type=click.IntRange(min=0), default=3, show_default=True, help="For each group.")
@_verbose
def rejects(folder: str, examples: int) -> None:
    """List a dataset's rejects and nulled cells, grouped by step and kind."""
    from .commands.rejects import rejects

    rejects(folder, examples)


@tokenbeam.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--tokenizer", "tokenizers", required=True, multiple=True, help="May be given several times.")
@click.option("--column", help=_COLUMN_HELP)
@_pattern
@click.option("--limit", metavar="SIZE", help="Stop after this much text of each input, such as 100MB.")
@_verbose
def compare(**flags: Any) -> None:
    """Check that every document's ids equal the reference library's."""
    from .commands.compare import compare

    compare(**flags)


@tokenbeam.command()
def providers() -> None:
    """Print the path of the provider listing for Beam's own YAML launcher."""
    from .commands.providers import providers

    providers()


def spelling_for(command_name: str) -> Spelling:
    """How advice names an option to the user of a command: as its flag, or else as in a config."""
    command = tokenbeam.commands.get(command_name)
    flags = {flag for parameter in command.params for flag in parameter.opts} if command else set()
    if command in (pieces, compare):  # no config can do what they do
        return lambda option: as_flag(option, flags)
    return lambda option: as_flag(option, flags) or in_yaml(option)
