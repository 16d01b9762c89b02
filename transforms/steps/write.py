"""WriteDataset."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, get_args

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions

from .. import storage
from ..data.batch import Batch
from ..data.best_fit import BestFit
from ..data.documents import Json
from ..data.packing import SEQ_LENGTHS, PackMethod, packing_of
from ..data.sizes import parse_size
from ..data.tokens import TokenColumns, TooLong
from ..dataset.folder import TRAIN
from ..dataset.manifest import SplitRule
from ..errors import ConfigError, is_utf8_name, listed, quoted
from ..job.rounds import Writing
from ..outputs import FORMAT_NAMES, FormatName, format_named
from ..passes import pass_named
from ..passes.base import Pass
from ..writer.launch import Launch
from ..writer.output import OutputSpec
from ..writer.resume import refuse_other_dataset
from ..writer.splits import Holdout
from .arguments import Keys, OnError, Path, as_recorded
from .graph import Writer, unwindowed, write_batches
from .lineage import AppliedWriter, add_writer, job_ending_in, lineage, link_of, receive_ledgers
from .rows import as_batches
from .step import Elements, Step
from .workers import Parcel, stage_files

_SPLIT_NAME = re.compile(r"[A-Za-z0-9][\w-]*")


_PASS = "pass"


def _pass() -> Any:
    """Makes an option turn on the pass of its name."""
    return dataclasses.field(default=None, metadata={_PASS: True})


def _pass_types(step_type: Any) -> list[type[Pass]]:
    types = [pass_named(field.name) for field in dataclasses.fields(step_type) if _PASS in field.metadata]
    return sorted(types, key=lambda kind: kind.turn)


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

    path: Path
    format: FormatName | Sequence[FormatName] = "megatron"
    token_column: str = "input_ids"
    columns: Sequence[str] | None = None
    shard_tokens: int | float | str = "100M"
    shard_bytes: int | float | str = "1GB"
    split: dict[str, Any] | None = None
    shuffle: dict[str, int] | bool | None = _pass()
    pack: dict[str, Any] | None = None
    max_reject_rate: float | None = None
    overwrite: bool = False
    _: KW_ONLY
    on_error: OnError = "fail"
    dedup: dict[str, str | float] | None = _pass()
    mix: dict[str, Any] | None = _pass()
    even_shards: bool = True

    @classmethod
    def option_keys(cls) -> Mapping[str, Keys]:
        own = {"split": Keys(["fractions"], ["by"]), "pack": Keys(["length"], ["method", "columns", "too_long"])}
        return own | {kind.option: Keys(kind.required_keys, kind.optional_keys) for kind in _pass_types(cls)}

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
        given = {kind: getattr(self, kind.option) for kind in _pass_types(type(self))}
        self._output = OutputSpec(
            path=folder,
            format_names=(self.format,) if isinstance(self.format, str) else tuple(dict.fromkeys(self.format)),
            tokens=TokenColumns(self.token_column),
            columns=tuple(self.columns) if self.columns else None,
            shard_tokens=parse_size(self.shard_tokens, "shard_tokens", counts_tokens=True),
            shard_bytes=parse_size(self.shard_bytes, "shard_bytes"),
            holdout=None if self.split is None else _holdout(self.split),
            passes=tuple(kind.of(settings) for kind, settings in given.items() if isinstance(settings, dict)),
            max_reject_rate=self.max_reject_rate,
            overwrite=self.overwrite,
            on_error=self.on_error,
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
        job, links = job_ending_in(pcoll, self.describe()), lineage(pcoll)
        for warning in job.output.warnings():
            logging.getLogger(__name__).warning(warning)
        writing, launch = Writing.of(job), Launch.of(job.output)
        refuse_other_dataset(launch, writing.record.identity)
        # A job numbers its sources from 0, and batches carry their reader's number among all of the pipeline's.
        readers = sorted(link.reader_number for link in links if link.reader_number is not None)
        writer = Writer(launch, Parcel(writing), {reader: source for source, reader in enumerate(readers)})
        stage_files(pipeline, writer.parcel.files)
        add_writer(pipeline, AppliedWriter(job, writing.record.identity, writer, links))
        batches = pcoll if pcoll.element_type is Batch else as_batches(unwindowed(pcoll, "Rows"))
        manifest = write_batches(writer, [batches, *receive_ledgers(pcoll)], writing)
        link_of(manifest).ends_lineage = True
        return manifest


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
