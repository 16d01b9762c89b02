"""How a job is to be launched, and the Beam options that follow from that."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from transforms import storage
from transforms.errors import ConfigError, did_you_mean, listed

from ..beam_internals import hiding, options_parser
from ..display.wording import nearest_flags

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

    from ..config.document import Config

LOCAL, DATAFLOW, PRISM, PORTABLE, SLURM = "direct", "dataflow", "prism", "portable", "slurm"
_RUNNERS = {
    "DirectRunner": LOCAL,
    "FnApiRunner": LOCAL,
    "DataflowRunner": DATAFLOW,
    "PrismRunner": PRISM,
    "FlinkRunner": PORTABLE,
    "SparkRunner": PORTABLE,
    "PortableRunner": PORTABLE,
    "SlurmRunner": SLURM,  # ours, which starts Flink
}
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0", "none", "")
_UNUSED_LOCALLY = (
    "apache_beam.io.gcp.bigquery",
    "apitools",
    "boto3",
    "google.api_core",
    "google.auth",
    "google.cloud",
    "pandas",
    "pymongo",
)


def runner_kind(options: "PipelineOptions") -> str:
    from apache_beam.options.pipeline_options import StandardOptions

    name = str(options.view_as(StandardOptions).runner or "DirectRunner").rpartition(".")[2]
    kinds = {runner.lower().removesuffix("runner"): kind for runner, kind in _RUNNERS.items()}
    if "dask" in name.lower():
        raise ConfigError("DaskRunner can report success after dropping part of a job, so it is refused.", "runner")
    if (kind := kinds.get(name.lower().removesuffix("runner"))) is None:
        raise ConfigError(
            f"{name} is not a runner.{did_you_mean(name, _RUNNERS)} Runners: {', '.join(_RUNNERS)}.", "runner"
        )
    return kind


def takes_as_value(flag: str, word: str) -> bool | None:
    """Whether the word after one of Beam's flags belongs to it. None if Beam has no such flag."""
    if flag == "--dry_run":
        return word.lower() in (*_YES, *_NO)
    action = next((known for known in options_parser()[1] if flag in known.option_strings), None)
    return None if action is None else action.nargs != 0


def parse_options(arguments: Sequence[str], named: Mapping[str, Any]) -> "PipelineOptions":
    """As Beam would, but --dry_run is a switch. Beam needs a value for it, and takes "false" for true."""
    from apache_beam.options.pipeline_options import PipelineOptions, TestOptions

    options = PipelineOptions(_with_dry_run_value(arguments), **named)
    test = options.view_as(TestOptions)
    test.dry_run = str(test.dry_run).lower() not in _NO
    return options


def _with_dry_run_value(arguments: Sequence[str]) -> list[str]:
    following = [*arguments[1:], "--"]
    return [
        "--dry_run=true" if word == "--dry_run" and after.startswith("--") else word
        for word, after in zip(arguments, following, strict=False)
    ]


def is_dry_run(options: "PipelineOptions") -> bool:
    return bool(options.get_all_options()["dry_run"])


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(NamedTuple):
    workers: int | None = None
    detach: bool = False
    verbose: bool = False
    beam_arguments: Sequence[str] = ()
    own_flags: Sequence[str] = ()  # of the command, to suggest for one that is mistyped

    def connect_storage(self) -> None:
        """Options such as an S3 endpoint must hold for the first listing too."""
        if self.beam_arguments:
            self.beam_options()

    def beam_options(self, config: "Config | None" = None) -> "PipelineOptions":
        """The config's `options`, overridden by the command line."""
        from apache_beam.io.filesystems import FileSystems

        parser, actions = options_parser()
        destinations = {flag: action.dest for action in actions for flag in action.option_strings}
        flags = [word.partition("=")[0] for word in self.beam_arguments if word.startswith("--")]
        try:
            parser.parse_known_args(_with_dry_run_value(self.beam_arguments))
        except argparse.ArgumentError as error:
            raise ConfigError(str(error)) from None
        given: dict[str, Any] = config.options if config else {}
        overridden = {destinations.get(flag, flag[2:]) for flag in flags}
        kept = {name: value for name, value in given.items() if name not in overridden}
        options = parse_options(self.beam_arguments, kept)
        try:
            # A job server has options of its own, which only it can check.
            takes_any_option = runner_kind(options) in (PORTABLE, SLURM)
        except ConfigError as error:
            if config and "runner" in kept:
                raise config.error(("options", "runner"), error.reason) from None
            raise
        for flag in flags:
            if flag not in destinations:
                self._check_unknown_flag(flag, list(destinations), takes_any_option)
        if config:
            _check_config_options(config, kept, actions, takes_any_option)
        FileSystems.set_options(options)
        return options

    def _check_unknown_flag(self, flag: str, beam_flags: list[str], takes_any_option: bool) -> None:
        looks_like_ours = flag.replace("_", "-") in self.own_flags or "-" in flag[2:]
        if not takes_any_option or (looks_like_ours and nearest_flags(flag, self.own_flags)):
            raise ConfigError(f"There is no option {flag}.{nearest_flags(flag, self.own_flags, beam_flags)}")


def _check_config_options(
    config: "Config", options: Mapping[str, Any], actions: Sequence[argparse.Action], takes_any_option: bool
) -> None:
    known = [action.dest for action in actions]
    for name in options:
        if name not in known and not takes_any_option:
            raise config.error(("options", name), f'"{name}" is no Beam option.{did_you_mean(name, known)}')
    for action in actions:
        if (value := options.get(action.dest)) is None:
            continue
        if (action.type is int and type(value) is not int) or (action.choices and value not in action.choices):
            expected = f"one of {listed(action.choices)}" if action.choices else "a whole number"
            raise config.error(("options", action.dest), f"{action.dest} must be {expected}, not {value!r}.")


def without_unused_libraries(paths: Iterable[str]) -> contextlib.AbstractContextManager[None]:
    """Hides the optional libraries that Beam would import, which double a command's start, unless a bucket needs them.

    It is for a local job that runs none of the user's code.
    """
    if "apache_beam" in sys.modules or any(
        storage.traits(path).is_shared and not storage.is_on_hub(path) for path in paths
    ):
        return contextlib.nullcontext()
    return hiding(_UNUSED_LOCALLY)
