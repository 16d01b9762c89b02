"""The flags of `tokenbeam tokenize` that say how its input files are read."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Any

from transforms import ReadArrow, ReadCsv, ReadJsonl, ReadParquet, ReadText, ReadWarc, ReadWebDataset
from transforms.errors import ConfigError, did_you_mean, listed, quoted
from transforms.steps import ReadStep, parameters

#: The reader of each value of `--input-format`, with the options that the value stands for.
_FORMATS: dict[str, tuple[type[ReadStep], dict[str, Any]]] = {
    "jsonl": (ReadJsonl, {}),
    "lines": (ReadText, {"per": "line"}),
    "text": (ReadText, {}),
    "csv": (ReadCsv, {}),
    "tsv": (ReadCsv, {"delimiter": "\t"}),
    "parquet": (ReadParquet, {}),
    "arrow": (ReadArrow, {}),
    "webdataset": (ReadWebDataset, {}),
    "warc": (ReadWarc, {}),
}
_TYPED_ESCAPE = re.compile(r"\\([nrtfv\\]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|0[0-7]{0,2})")


@dataclasses.dataclass
class InputFlags:
    input_format: Sequence[str]
    separator: str | None
    delimiter: str | None
    escapes: str | None
    quoting: bool
    no_quoting: bool
    header: str | None
    joined_archives: bool
    encoding: str | None
    max_record_bytes: int | None
    limit: int | None

    def __post_init__(self) -> None:
        if self.quoting and self.no_quoting:
            raise ConfigError("--quoting and --no-quoting contradict each other. Give only one.")

    @property
    def implied_reader(self) -> type[ReadStep] | None:
        """For files whose names do not tell their format."""
        if self.delimiter or self.escapes or self.quoting or self.no_quoting or self.header:
            return ReadCsv
        return ReadText if self.separator else None

    def options_for(self, reader: type[ReadStep], format: str | None) -> dict[str, Any]:
        """Gives the options that the flags and the input's format have for its reader."""
        of_format = _FORMATS[format][1] if format else {}
        return of_format | {name: value for name, value in self._given().items() if _takes(reader, format, name)}

    def require_all_used(self, readers: Collection[tuple[type[ReadStep], str | None]]) -> None:
        """Refuses a flag that none of the readers takes. Each comes with its `--input-format`, if it has one."""
        for name in self._given():
            if not any(_takes(reader, format, name) for reader, format in readers):
                formats = [format for format, (reader, _) in _FORMATS.items() if _takes(reader, format, name)]
                used = dict.fromkeys(format or reader.__name__ for reader, format in readers)
                flag = "no-quoting" if name == "quoting" and self.no_quoting else name.replace("_", "-")
                raise ConfigError(
                    f"--{flag} applies to no input: it is for {', '.join(formats)}, and the inputs "
                    f"are read with {', '.join(used)}. Leave it out, or name the format with --input-format."
                )

    def _given(self) -> dict[str, Any]:
        options = {
            "separator": _unescaped(self.separator),
            "delimiter": _unescaped(self.delimiter),
            "escapes": self.escapes,
            "quoting": False if self.no_quoting else self.quoting or None,
            "header": self.header,
            "joined_archives": self.joined_archives or None,
            "encoding": self.encoding,
            "max_record_bytes": self.max_record_bytes,
            "limit": self.limit,
        }
        return {name: value for name, value in options.items() if value is not None}


def reader_of_format(format: str) -> type[ReadStep]:
    if format not in _FORMATS:
        hint = did_you_mean(format, _FORMATS)
        raise ConfigError(f"--input-format: there is no format {quoted(format)}.{hint} Expected {listed(_FORMATS)}.")
    return _FORMATS[format][0]


def _takes(reader: type[ReadStep], format: str | None, option: str) -> bool:
    return option in parameters(reader) and (option, format) != ("separator", "lines")


def _unescaped(typed: str | None) -> str | None:
    r"""Turns \n, \t, \x01 and the like into their characters. Any other backslash stays."""
    return typed and _TYPED_ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), typed)


def take_input_flags(flags: dict[str, Any]) -> InputFlags:
    """Removes them from `flags`."""
    return InputFlags(**{field.name: flags.pop(field.name) for field in dataclasses.fields(InputFlags)})
