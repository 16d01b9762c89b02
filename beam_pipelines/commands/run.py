"""`tokenbeam run`, and the same from Python."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from transforms.dataset import FinishedDataset
from transforms.errors import ConfigError

from ..config.document import Config, config_of, forgetting_imports, read_config
from ..display.summary import summarise, summary_as_json
from ..display.terminal import print_json, print_result, print_status
from ..errors import Interrupted
from ..runners.options import Settings

_ONE_AT_A_TIME = threading.Lock()  # a job learns of its failures from the log, which the whole process shares


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Also redirects what worker processes and compiled code print."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def run_and_report(config: Config, settings: Settings, as_json: bool, overwrite: bool = False) -> None:
    from ..runners.launch import launch_config  # only now, so that a mistake in the config does not wait for Beam

    with _printing_to_stderr() if as_json else contextlib.nullcontext():
        ended = launch_config(config, settings, overwrite)
        if ended.remark:
            print_result(ended.remark)
    if as_json:
        results = [
            summary_as_json(FinishedDataset(folder)) if ended.is_finished else {"folder": folder, "finished": False}
            for folder in ended.folders
        ]
        print_json(results[0] if len(results) == 1 else results)
    elif ended.is_finished:
        for folder in ended.folders:
            summarise(FinishedDataset(folder), ended.seconds)


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    variables: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] = (),
) -> Any:
    """Runs a config, given as a path or as a dict, as `tokenbeam run` does, and returns the dataset's manifest.

    It locks the output folder, resumes, and uses every core. A config with several outputs, or with none, gives a list
    of manifests. Raises ConfigError, DataError or JobFailed.

    >>> run("configs/quickstart.yaml", overwrite=True)["counts"]
    """
    from ..runners.launch import launch_config
    from ..runners.reports import leaving_the_process_as_it_was

    if workers is not None and (type(workers) is not int or workers < 1):
        raise ConfigError(f"workers must be a whole number from 1 up, not {workers!r}.", "workers")
    if isinstance(beam_options, str):
        raise ConfigError('beam_options must be a list, such as ["--runner=FlinkRunner"].', "beam_options")
    if isinstance(config, str | os.PathLike):
        read = read_config(os.fspath(config), [f"{name}={value}" for name, value in (variables or {}).items()])
    elif variables:
        raise ConfigError("variables are for a config file, and this config is a dict.", "variables")
    else:
        read = config_of(config)
    try:
        with _ONE_AT_A_TIME, forgetting_imports(), leaving_the_process_as_it_was():
            ended = launch_config(read, Settings(workers, beam_arguments=beam_options), overwrite)
    except Interrupted as stop:
        raise KeyboardInterrupt(str(stop)) from None
    if ended.remark:
        print_status(ended.remark)
    manifests = [FinishedDataset(folder).manifest_json for folder in ended.folders if ended.is_finished]
    return manifests[0] if len(manifests) == 1 else manifests
