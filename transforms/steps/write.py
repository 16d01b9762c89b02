"""WriteDataset."""

import dataclasses
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, get_args

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from .. import storage
from ..beam_internals import before_each_rerun
from ..data.batch import Batch
from ..data.best_fit import BestFit
from ..data.documents import Json
from ..data.packing import SEQ_LENGTHS, PackMethod, packing_of
from ..data.sizes import parse_size
from ..data.tokens import TokenColumns, TooLong
from ..dataset.folder import TRAIN
from ..dataset.manifest import SplitRule
from ..errors import ConfigError, is_utf8_name, listed, quoted
from ..job.spec import JobSpec, operations
from ..outputs import FORMAT_NAMES, FormatName, format_named
from ..writer.holdout import Holdout
from ..writer.launch import Launch
from ..writer.mix import Mix
from ..writer.output import Dedup, OutputSpec
from .arguments import Keys, OnError, Path, as_recorded
from .from_rows import as_batches
from .shipping import leave_copies
from .step import Elements, Step
from .wiring import job_ending_in, launches_of, lineage, link_of, receive_ledgers
from .write_graph import unwindowed, write_batches

_MOST_REPEATS = 1000
_SPLIT_NAME = re.compile(r"[A-Za-z0-9][\w-]*")


class WriteDataset(Step):
    """Writes shards of even size in one or several formats, the rejects, and last `manifest.json`, which it returns.

    Rows keep their input order unless shuffled, as a mix is by default, and the same job gives the same bytes on any
    runner. It fails unless read + added + repeated = written + filtered + rejected, if more than `max_reject_rate` of
    the records were rejected, or if train or a wanted split is empty. It replaces a finished dataset only with
    `overwrite`, and anyone else's files never.

    The order of its work is `split`, `dedup`, `mix`, `shuffle` and `pack`.

    >>> rows | WriteDataset("out", format=["megatron", "parquet"], shuffle={"seed": 7})
    """

    options_outside_identity = ("path", "overwrite")
    option_keys: ClassVar = {
        "split": Keys(["fractions"], ["by"]),
        "shuffle": Keys(["seed"]),
        "pack": Keys(["length"], ["method", "columns", "too_long"]),
        "dedup": Keys([], ["by"]),
        "mix": Keys(["weights"], ["tokens", "max_repeats", "seed"]),
    }

    path: Path
    format: FormatName | Sequence[FormatName] = "megatron"
    token_column: str = "input_ids"
    columns: Sequence[str] | None = None
    shard_tokens: int | float | str = "100M"
    shard_bytes: int | float | str = "1GB"
    split: dict[str, Any] | None = None
    shuffle: dict[str, int] | bool | None = None
    pack: dict[str, Any] | None = None
    max_reject_rate: float | None = None
    overwrite: bool = False
    _: KW_ONLY
    on_error: OnError = "fail"
    dedup: dict[str, str] | None = None
    mix: dict[str, Any] | None = None
    even_shards: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not str(self.path):
            raise ConfigError("path names no folder.", "path")
        if not is_utf8_name(folder := storage.absolute(self.path)):
            raise ConfigError(f"The name of the output {folder} is not UTF-8. Choose another.", "path")
        storage.require_writable(str(self.path))
        if not self.format:
            raise ConfigError("format needs at least one name.", "format")
        if self.columns is not None and (not self.columns or len(set(self.columns)) < len(self.columns)):
            raise ConfigError("columns needs at least one name, and each only once.", "columns")
        if self.max_reject_rate is not None and not 0 <= self.max_reject_rate <= 1:
            raise ConfigError("max_reject_rate is a fraction from 0 to 1.", "max_reject_rate")
        if self.shuffle is True or (self.mix and self.shuffle is None):
            self.shuffle = {"seed": 0}
        self._output = OutputSpec(
            path=folder,
            format_names=(self.format,) if isinstance(self.format, str) else tuple(dict.fromkeys(self.format)),
            tokens=TokenColumns(self.token_column),
            columns=tuple(self.columns) if self.columns else None,
            shard_tokens=parse_size(self.shard_tokens, "shard_tokens", counts_tokens=True),
            shard_bytes=parse_size(self.shard_bytes, "shard_bytes"),
            holdout=None if self.split is None else _holdout(self.split),
            seed=_seed(self.shuffle) if self.shuffle else None,
            max_reject_rate=self.max_reject_rate,
            overwrite=self.overwrite,
            on_error=self.on_error,
            dedup=None if self.dedup is None else _dedup(self.dedup),
            mix=None if self.mix is None else _mix(self.mix),
            even_shards=self.even_shards,
        )
        if self.pack is not None:
            self._output = _packed(self._output, self.pack)
        if self.columns and not self._output.keeps_columns:
            with_columns = ", ".join(name for name in FORMAT_NAMES if format_named(name).holds_columns)
            raise ConfigError(f"columns applies to {with_columns}, and not when packing.", "columns")

    def part(self) -> OutputSpec:
        return self._output

    def gives(self) -> Elements:
        return Elements.DICTS

    def data_paths(self) -> tuple[str, ...]:
        return (self._output.path,)

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"path": as_recorded(self._output.path)}

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        pipeline = pcoll.pipeline
        if not pcoll.is_bounded:
            raise ConfigError("WriteDataset needs a bounded input: it plans shards once all rows are known.")
        if pipeline.options.view_as(GoogleCloudOptions).template_location:
            raise ConfigError("WriteDataset cannot be in a template: every run would be taken for the first one.")
        job = _by_reader_numbers(job_ending_in(pcoll, self.describe()), pcoll)
        for warning in job.output.warnings():
            logging.getLogger(__name__).warning(warning)

        def new_launch() -> Launch:
            launch = Launch.of(job.output)
            launch.refuse_finished_folder()
            leave_copies(pipeline, operations(job.steps), launch.staging)
            return launch

        launch = new_launch()
        before_each_rerun(pipeline, lambda: launch.give_way_to(new_launch()))
        launches_of(pipeline).append(launch)
        for link in lineage(pcoll):
            link.launches.append(launch)
        batches = pcoll if pcoll.element_type is Batch else as_batches(unwindowed(pcoll, "Rows"))
        manifest = write_batches([batches, *receive_ledgers(pcoll)], launch, job)
        link_of(manifest).ends_lineage = True
        return manifest


def _by_reader_numbers(job: JobSpec, pcoll: beam.PCollection) -> JobSpec:
    """A job numbers its sources from 0, and batches carry their reader's number among all of the pipeline's."""
    numbers = sorted(link.reader_number for link in lineage(pcoll) if link.reader_number is not None)
    output = job.output
    if holdout := output.holdout:
        holdout = dataclasses.replace(holdout, names={numbers[source]: it for source, it in holdout.names.items()})
    masks = {numbers[source]: mask for source, mask in output.source_masks.items()}
    return dataclasses.replace(job, output=dataclasses.replace(output, source_masks=masks, holdout=holdout))


def _seed(shuffle: dict[str, int]) -> int:
    if shuffle["seed"] < 0:
        raise ConfigError(f"shuffle: seed cannot be {shuffle['seed']}.", "shuffle")
    return shuffle["seed"]


def _packed(output: OutputSpec, pack: dict[str, Any]) -> OutputSpec:
    length, method, columns = pack["length"], pack.get("method"), pack.get("columns", ())
    if type(length) is not int or not 1 <= length < 2**31:
        raise ConfigError(f"pack: length cannot be {length!r}.", "pack")
    for key, choices in {"method": get_args(PackMethod), "too_long": get_args(TooLong)}.items():
        if pack.get(key) not in (None, *choices):
            raise ConfigError(f"pack: {key} must be one of {listed(choices)}, not {pack[key]!r}.", "pack")
    if not isinstance(columns, list | tuple) or not all(isinstance(name, str) and name for name in columns):
        raise ConfigError(f'pack: columns must be a list of names, such as ["loss_mask"], not {columns!r}.', "pack")
    if SEQ_LENGTHS in columns:
        raise ConfigError(f"pack: columns cannot have {quoted(SEQ_LENGTHS)}, which packing makes itself.", "pack")
    aligned = tuple(name for name in dict.fromkeys(columns) if name != output.tokens.ids)
    return dataclasses.replace(
        output,
        tokens=TokenColumns(output.tokens.ids, aligned),
        packing=BestFit(length) if method == "best_fit" else packing_of(length),
        pack_method=method,
        too_long=pack.get("too_long"),
    )


def _dedup(dedup: dict[str, str]) -> Dedup:
    if dedup.get("by") == "":
        raise ConfigError('dedup is written as {"by": "text"}.', "dedup")
    return Dedup(dedup.get("by"))


def _mix(mix: dict[str, Any]) -> Mix:
    weights, tokens = mix["weights"], mix.get("tokens")
    if not isinstance(weights, dict) or not weights:
        raise ConfigError('mix is written as {"weights": {"web": 0.7, "code": 0.3}}.', "mix")
    for name, weight in weights.items():
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise ConfigError(f"mix: the weight of {name} must be a number from 0 up, not {weight!r}.", "mix")
    if not any(weights.values()):
        raise ConfigError("mix: every weight is 0.", "mix")
    numbers = {"max_repeats": mix.get("max_repeats", 1), "seed": mix.get("seed", 0)}
    for key, (lowest, highest) in {"max_repeats": (1, _MOST_REPEATS), "seed": (0, 2**64 - 1)}.items():
        if type(numbers[key]) is not int or not lowest <= numbers[key] <= highest:
            wanted = f"a whole number from {lowest} to {highest:,}"
            raise ConfigError(f"mix: {key} must be {wanted}, not {numbers[key]!r}.", "mix")
    target = None if tokens is None else parse_size(tokens, "mix", counts_tokens=True)
    return Mix({str(name): weight for name, weight in weights.items()}, target, **numbers)


def _holdout(split: dict[str, Any]) -> Holdout:
    fractions, by = split["fractions"], split.get("by", "text")
    if not isinstance(fractions, dict) or not fractions or not isinstance(by, str) or not by:
        raise ConfigError('split is written as {"by": "url", "fractions": {"val": 0.001}}.', "split")
    for name, fraction in fractions.items():
        if not isinstance(name, str) or not _SPLIT_NAME.fullmatch(name) or name.lower() in (TRAIN, "rejects"):
            raise ConfigError(f"split: {quoted(str(name))} cannot name a split. What is left over is {TRAIN}.", "split")
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise ConfigError(
                f"split: the fraction of {name} must be a number between 0 and 1, not {fraction!r}.", "split"
            )
    if sum(fractions.values()) >= 1:
        raise ConfigError(f"split: the fractions leave nothing for {TRAIN}.", "split")
    return Holdout(SplitRule(dict(fractions), split.get("by")), asked=tuple(fractions), names_a_column="by" in split)
