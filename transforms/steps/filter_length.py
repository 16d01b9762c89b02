"""FilterLength."""

from ..errors import ConfigError
from ..operations.length import KeepByLength
from ..operations.operation import Operation
from .arguments import OnError
from .column_step import ColumnStep


class FilterLength(ColumnStep):
    """Keeps the rows whose string has from `min` to `max` characters, or whose list has that many items.

    The others are counted as filtered, and so is a row without a value. A row that holds anything else fails the job,
    or is rejected.

    >>> rows | Encode("openai-community/gpt2", eos=True) | FilterLength("input_ids", min=50)
    """

    column: str
    min: int | None = None
    max: int | None = None
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is None and self.max is None:
            raise ConfigError("FilterLength needs min, max or both.", "min")
        for option, bound in (("min", self.min), ("max", self.max)):
            if bound is not None and not 0 <= bound < 2**31:
                raise ConfigError(f"FilterLength: {option} must be from 0 to {2**31 - 1:,}, not {bound:,}.", option)
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ConfigError(f"No length is at least {self.min:,} and at most {self.max:,}.", "max")

    def part(self) -> Operation:
        return KeepByLength(self.min, self.max, column=self.column, on_error=self.on_error)
