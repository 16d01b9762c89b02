"""The base of our PTransforms. Each is a dataclass, whose fields are its options."""

import dataclasses
import enum
import reprlib
from collections.abc import Mapping
from typing import Any, ClassVar, dataclass_transform

import apache_beam as beam

from ..beam_internals import stop_timed_flushes
from ..data.batch import Batch
from ..data.documents import Json
from ..dataset.identity import StepRecord
from ..errors import ConfigError
from ..job.input_spec import InputSpec
from ..job.spec import StepSpec
from ..operations.operation import Operation
from ..version import installed_versions
from ..writer.output import OutputSpec
from .arguments import Keys, as_displayed, as_recorded, check_arguments, check_keys, parameters

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxdict = 20


class BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return value.to_bytes()

    def decode(self, encoded: bytes) -> Batch:
        return Batch.from_bytes(encoded)

    def estimate_size(self, value: Batch) -> int:
        """Estimates it. Beam samples sizes even between fused steps, and would otherwise encode the batch."""
        size = value.table.nbytes + value.provenance.nbytes + 1000 * (1 + len(value.listed))
        return min(size, 1 << 30)  # Beam counts in 32 bits, and cells that rows share count for each of them

    def to_type_hint(self) -> type:
        return Batch


beam.coders.registry.register_coder(Batch, BatchCoder)
stop_timed_flushes()  # here, since a pipeline that is built by hand needs it as much as the launcher's


class Elements(enum.Enum):
    BATCHES = "batches"
    ROWS = "Rows"
    DICTS = "dicts"


@dataclass_transform(eq_default=False)
class Step(beam.PTransform):
    #: Options that do not decide the result, or that count by the files which they name.
    options_outside_identity: ClassVar[tuple[str, ...]] = ()
    #: The packages that it needs and that other jobs do not. Their versions decide its result.
    libraries: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def option_keys(cls) -> Mapping[str, Keys]:
        """Gives the keys of each option that is a mapping."""
        return {}

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        super().__init__()
        check_arguments(type(self), {name: getattr(self, name) for name in parameters(type(self))})
        for name, keys in self.option_keys().items():
            if isinstance(given := getattr(self, name), Mapping):
                check_keys(name, given, *keys)

    def part(self) -> InputSpec | Operation | OutputSpec | None:
        """Gives what it does in a job."""
        return None

    def gives(self) -> Elements | None:
        """Says which elements it gives, or None if those are what it gets."""
        return None

    def is_repeatable(self) -> bool:
        """Whether its options and its files are all that decides its result."""
        return True

    def data_paths(self) -> tuple[str, ...]:
        """Gives what the workers will read or write for it. Unlike `describe`, this opens nothing."""
        return ()

    def recorded_options(self) -> Json:
        """Gives its options for the manifest, where they must mean the same from any working directory."""
        return as_recorded(self._given())

    def describe(self) -> StepSpec:
        return self._described()

    def _described(self, **also_deciding: Any) -> StepSpec:
        options = self.recorded_options()
        deciding = {name: value for name, value in options.items() if name not in self.options_outside_identity}
        deciding |= also_deciding | ({"libraries": self.library_versions()} if self.libraries else {})
        return StepSpec(
            StepRecord(type(self).__name__, options), deciding if self.is_repeatable() else None, self.part()
        )

    def library_versions(self) -> dict[str, str]:
        """Gives the versions of its libraries, or raises ConfigError if one is missing."""
        versions = installed_versions(self.libraries)
        for name in (name for name in self.libraries if name not in versions):
            raise ConfigError(f'{type(self).__name__} needs {name}. Install it with: pip install "tokenbeam[web]"')
        return versions

    def display_data(self) -> dict[str, Any]:
        return as_displayed(self._given())

    def _given(self) -> dict[str, Any]:
        """Gives the options that differ from their defaults."""
        options = parameters(type(self))
        return {name: getattr(self, name) for name in options if getattr(self, name) != options[name].default}

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={_SHORT.repr(value)}" for name, value in self._given().items())
        return f"{type(self).__name__}({options})"

    __str__ = __repr__
