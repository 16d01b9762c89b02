"""Reads a command line that mixes our flags with Beam's, and lists ours by section."""

import collections
import os
import re
from collections.abc import Collection
from typing import Any

import click

from transforms.outputs import FORMAT_NAMES

from ..display.wording import nearest_flags
from ..runners.options import Settings, takes_as_value

_ADDING_UP = ("--format", "--source", "--decontaminate", "--keep", "--allow-dropped")
_FOR_ALL_SOURCES = ("--column", "--input-format")  # unless they name one


class OptionInSection(click.Option):
    def __init__(self, *names: Any, section: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section


def _refuse_repeats(given: dict[str, list[str]]) -> None:
    for setting, values in given.items():
        if len(different := list(dict.fromkeys(values))) > 1:
            raise click.UsageError(
                f"{setting} is given more than once, as {' and as '.join(different)}. Give only one."
            )


def _refuse_misspelling(unknown_words: list[str], missing_flags: list[str]) -> None:
    for flag in (word.partition("=")[0] for word in unknown_words if word.startswith("--")):
        if (hint := nearest_flags(flag, missing_flags)) and takes_as_value(flag, "") is None:
            raise click.UsageError(f"There is no option {flag}.{hint}")


class PassesBeamOptions(click.Command):
    """Sets unknown options aside, each with its value, so that a value is not taken for an input."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name: flag for flag in self.get_params(ctx) if isinstance(flag, click.Option) for name in flag.opts}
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
            adds_up = name in _ADDING_UP or (name == "--field" and value.startswith("ignore="))
            if name in own and not own[name].is_flag and not adds_up:
                is_named = own[name].multiple and (name not in _FOR_ALL_SOURCES or "=" in value)
                setting = f"{name} {value.partition('=')[0]}" if is_named else name
                given.setdefault(setting, []).append(value)
            while name == "--format" and left and left[0] in FORMAT_NAMES:
                if os.path.exists(left[0]) and args.count(left[0]) == 1:  # it is not the output or an input already
                    raise click.UsageError(
                        f"{left[0]} may be a format or an input. Write --format {left[0]}, or ./{left[0]}."
                    )
                mine += [name, left.pop(0)]
        try:
            rest = super().parse_args(ctx, mine + left)
        except click.MissingParameter as missing:
            _refuse_misspelling(beam, missing.param.opts if missing.param else [])
            raise
        _refuse_repeats(given)
        ctx.params["beam_arguments"] = beam
        ctx.params["own_flags"] = list(own)
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = collections.defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections[getattr(parameter, "section", "Options")].append(record)
        for title in sorted(sections, key=lambda title: title == "Options"):
            with formatter.section("Other options" if title == "Options" and len(sections) > 1 else title):
                formatter.write_dl(sections[title])

    def _is_value_of(self, flag: str, word: str, own_flags: Collection[str]) -> bool:
        if word.startswith("--") or word in own_flags:
            return False
        if (takes_value := takes_as_value(flag, word)) is not None:
            return takes_value
        # It is a job server's own option, or mistyped, which is said later.
        takes_inputs = any(parameter.nargs == -1 for parameter in self.params)
        if takes_inputs and (os.path.exists(word) or re.search(r"://|[*{]", word)):
            hint = nearest_flags(flag, own_flags) or f" Write {flag}=VALUE, or put the inputs first."
            raise click.UsageError(f"{flag} is not known here, so {word} may be its value or an input.{hint}")
        return True


class ReadsData(PassesBeamOptions):
    """Runs no pipeline, so Beam's options only say how to reach a bucket."""

    def invoke(self, ctx: click.Context) -> Any:
        Settings(**{name: ctx.params.pop(name) for name in ("beam_arguments", "own_flags")}).connect_storage()
        return super().invoke(ctx)
