"""Errors as data: where it happened, why, and what to do. They are put into words only when they are shown."""

import base64
import difflib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

_ENVELOPE_START = "For the launcher: tokenbeam/"
_ENVELOPE = re.compile(re.escape(_ENVELOPE_START) + r"([A-Za-z0-9+/=]+)\.")

#: Captures a URL's password, which may have a slash in it, as AWS's keys do. Digits and a slash are a port and a path.
URL_PASSWORD = re.compile(r"(?<=://)[^\s/:]*:(?!\d*/)(\S*)@")
#: Captures the start of a URL and its query. In a bucket's URL, a "?" without a "name=" is a wildcard. The link to a
#: Dataflow job needs its query, which names only the project.
URL_QUERY = re.compile(
    r"""(https?://[^\s?]*|://[^\s?]*(?=\?[\w-]+=[^\s'"]))\?(?!project=[^\s&]*+(?!&))([^\s'"]*[^\s'".,:)])"""
)


class Place(NamedTuple):
    """A file, or a line, row or sample of it."""

    path: str
    unit: str = "file"
    position: int | str | None = None

    def __str__(self) -> str:
        if self.position is None or self.unit == "file":
            return self.path
        return f"{self.path}, {self.unit} {quoted(self.position) if isinstance(self.position, str) else self.position}"


class Option(NamedTuple):
    """An option that advice names, with the value to give it if one is known."""

    name: str
    value: str | bool | None = None

    @property
    def outside_flags(self) -> "Option":
        """The flag `--split-by` stands for a key of the option `split`."""
        return self._replace(name="by") if self.name == "split_by" else self

    @property
    def setting(self) -> Any:
        """The value as Python and YAML take it. A flag writes a mapping as `key=value`, and a list with commas."""
        if self.name == "fields" and isinstance(self.value, str) and "=" in self.value:
            return dict([self.value.split("=", 1)])
        return self.value.split(",") if self.name == "allow_dropped" and isinstance(self.value, str) else self.value


#: Spells an option as the user would type it. It gives None for one that the user cannot set.
Spelling = Callable[[Option], str | None]


def in_python(option: Option) -> str:
    option = option.outside_flags
    if option.value is None:
        return f"{option.name}="
    if isinstance(value := option.setting, dict | list):
        return f"{option.name}={json.dumps(value, ensure_ascii=False)}"
    return f"{option.name}={quoted(option.value) if isinstance(option.value, str) else option.value}"


class Advice(NamedTuple):
    """What to do, as a sentence without its full stop. The template has a {} for each of the options."""

    template: str
    options: tuple[Option, ...] = ()

    @classmethod
    def of(cls, template: str, *options: Option) -> Self:
        return cls(template, options)

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        template, options = stored
        return cls(template, tuple(map(Option._make, options)))

    def worded(self, spell: Spelling = in_python) -> str | None:
        """None if the user cannot follow it."""
        if not self.options:
            return self.template
        spelled = [spell(option) for option in self.options]
        return None if None in spelled else self.template.format(*spelled)


class UserError(ValueError):
    """A mistake that is the user's to mend. `str` gives it in Python's terms."""

    def __init__(
        self, message: str, *, place: Place | None = None, advice: Sequence[Advice] = (), details: Sequence[str] = ()
    ) -> None:
        self.reason, self.place, self.advice = message, place, tuple(advice)
        #: Each is shown on a line of its own.
        self.details = tuple(details)
        super().__init__("\n  ".join([self.worded(in_python), *details]))

    def worded(self, spell: Spelling) -> str:
        sentences = [f"{self.place}: {self.reason}" if self.place else self.reason]
        sentences += [f"{text}." for advice in self.advice if (text := advice.worded(spell))]
        return " ".join(sentences)


class ConfigError(UserError):
    """The command, the config or an argument is wrong. Raised before any work starts."""

    def __init__(
        self,
        message: str,
        option: str | None = None,
        *,
        place: Place | None = None,
        advice: Sequence[Advice] = (),
        details: Sequence[str] = (),
    ) -> None:
        super().__init__(message, place=place, advice=advice, details=details)
        #: The argument at fault, if it is one argument.
        self.option = option


class DataError(UserError):
    """The data, or the state of the output folder, stops the job."""


def is_utf8_name(name: str) -> bool:
    """Python gives each byte of a file's name that is not UTF-8 as a lone surrogate."""
    return not re.search("[\ud800-\udfff]", name)


def changed_input(path: str) -> DataError:
    return DataError(f"{path} changed while the job was reading it. Run the job again once nothing writes to it.")


class WorkerFailure(NamedTuple):
    """Any exception of a worker, in a form that reaches the launcher whole: in a file, or in a runner's report."""

    reason: str
    is_data_error: bool  # then a retry cannot mend it
    place: Place | None = None
    advice: tuple[Advice, ...] = ()
    is_out_of_memory: bool = False

    @classmethod
    def of(cls, error: Exception) -> Self:
        if isinstance(error, UserError):
            return cls(error.reason, True, error.place, error.advice)
        return cls(f"{type(error).__name__}: {error}", False, is_out_of_memory=isinstance(error, MemoryError))

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        reason, is_data_error, place, advice, is_out_of_memory = stored
        advice = tuple(map(Advice.from_json, advice))
        return cls(reason, is_data_error, Place(*place) if place else None, advice, is_out_of_memory)

    def as_data_error(self) -> DataError:
        return DataError(self.reason, place=self.place, advice=self.advice)

    def envelope(self) -> str:
        """A runner passes on only the text of a traceback, and may quote or wrap it. Base64 survives that."""
        return f"{_ENVELOPE_START}{base64.b64encode(json.dumps(self).encode()).decode()}."

    @classmethod
    def enclosed_in(cls, report: str) -> Self | None:
        envelopes = _ENVELOPE.findall(report)
        return cls.from_json(json.loads(base64.b64decode(envelopes[-1]))) if envelopes else None


def quoted(text: str, limit: int = 200) -> str:
    """Quotes users' text on one line, with control characters made visible."""
    shown = visible(text[:limit])
    return f'"{shown}"' if len(text) <= limit else f'"{shown}..." ({len(text):,} characters)'


def visible(text: str, keep: str = "") -> str:
    """Spells out every character that a terminal would act on or hide, but for those in `keep`."""
    if not text.isprintable():
        for character in set(text).difference(keep):
            if not character.isprintable():
                text = text.replace(character, character.encode("unicode_escape").decode())
    return text


def listed(names: Iterable[str], limit: int = 30) -> str:
    every = [json.dumps(name, ensure_ascii=False) for name in names]
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more if every else "none"


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    by_folded = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
