"""The flags of `tokenbeam tokenize` that choose and clean the records before they are tokenized."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from transforms import Classify, Compute, FilterLanguage, FilterQuality, Redact, Sample, Where
from transforms.errors import ConfigError, quoted
from transforms.steps import ColumnStep, comma_separated

from .inputs import named_value

_SWITCHES = {"on": True, "true": True, "off": False, "false": False, "none": False}


class _Step(NamedTuple):
    type: type[ColumnStep]
    options: dict[str, Any]
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


@dataclasses.dataclass
class CleaningFlags:
    sample: float | None
    sample_seed: int | None
    compute: Sequence[str]
    where: Sequence[str]
    language: Sequence[str]
    quality: str | None
    thresholds: Sequence[str]
    classifier: str | None
    classifier_prefix: str | None
    score_of: str | None
    redact: Sequence[str]

    def __post_init__(self) -> None:
        needs = {
            "--sample-seed": (self.sample_seed, "sample"),
            "--threshold": (self.thresholds or None, "quality"),
            "--score-of": (self.score_of, "classifier"),
            "--classifier-prefix": (self.classifier_prefix, "classifier"),
        }
        for flag, (given, needed) in needs.items():
            if given is not None and getattr(self, needed) is None:
                raise ConfigError(f"{flag} needs --{needed}.")

    @property
    def of_classifier(self) -> list[str]:
        """The names of its label and its score, if there is one."""
        return [f"{self.classifier_prefix or ''}{name}" for name in ("label", "score") if self.classifier]

    @property
    def of_text(self) -> list[str]:
        """The given flags that need plain text."""
        return [f"--{name}" for name in ("language", "quality", "classifier", "redact") if getattr(self, name)]

    def entries(self, text: str, on_error: str | None) -> list[dict[str, Any]]:
        entries = []
        for step in self._steps(text):
            options = step.options | ({} if step.type is Sample else {"on_error": on_error})
            config = {name: value for name, value in options.items() if value is not None}
            entries.append({"type": step.type.__name__, "config": config})
        return entries

    def columns_written(self, text: str) -> list[str]:
        return list(dict.fromkeys(name for step in self._steps(text) for name in step.writes))

    @property
    def columns_in_sql(self) -> set[str]:
        return {name for steps in self._sql for step in steps for name in (*step.reads, *step.writes)}

    def columns_used(self, text: str) -> set[str]:
        return {name.partition("/")[0] for step in self._steps(text) for name in step.reads}

    def columns_read(self, text: str, later: Sequence[str] = ()) -> list[str]:
        """Gives the columns that the input must have, for these steps and for what reads `later` after them."""
        needed, made = list[str](), set[str]()
        for step in (*self._steps(text), _Step(ColumnStep, {}, later)):
            needed += [name for name in step.reads if name not in made and name.partition("/")[0] not in made]
            made.update(step.writes)
        return sorted(dict.fromkeys(needed), key=lambda name: later.index(name) if name in later else len(later))

    def _steps(self, text: str) -> Iterator[_Step]:
        """Gives the cheap steps first. SQL that needs the classifier's columns waits for those."""
        column, (early, late) = {"column": None if text == "text" else text}, self._sql
        if self.sample is not None:
            yield _Step(Sample, {"fraction": self.sample, "seed": self.sample_seed})
        yield from early
        if self.language:
            yield _Step(FilterLanguage, {"languages": comma_separated(self.language), **column}, [text])
        if self.quality:
            english = False if set(comma_separated(self.language)) - {"en"} else None
            options = {"rules": self.quality, "thresholds": self._thresholds() or None, "english": english, **column}
            yield _Step(FilterQuality, options, [text], [] if self.quality == "gopher" else [text])
        if self.classifier:
            options = {"model": self.classifier, "score_of": self.score_of, "prefix": self.classifier_prefix, **column}
            yield _Step(Classify, options, [text], self.of_classifier)
        yield from late
        if self.redact:
            yield _Step(Redact, {"kinds": comma_separated(self.redact), **column}, [text], [text])

    @functools.cached_property
    def _sql(self) -> tuple[list[_Step], list[_Step]]:
        """The steps of SQL that go before the classifier, and those that go after it."""
        early, late = list[_Step](), list[_Step]()
        waiting = set(self.of_classifier)
        for given in self.compute:
            name, sql = (part.strip() for part in named_value("--compute", given, "NAME=SQL, such as text=a || b"))
            step = _Step(Compute, {"columns": {name: sql}}, Compute({name: sql}).part().inputs, [name])
            (late if late or waiting.intersection(step.reads) else early).append(step)
            waiting.update([name] if late else [])
        for condition in self.where:
            step = _Step(Where, {"condition": condition}, Where(condition).part().inputs)
            (late if waiting.intersection(step.reads) else early).append(step)
        self._check_use_of_labels({name for step in late for name in step.reads})
        return early, late

    def _check_use_of_labels(self, used: set[str]) -> None:
        uses_label, uses_score = [name in used for name in self.of_classifier] or [False, False]
        if uses_score and not uses_label and not self.score_of:
            raise ConfigError(
                "score is the probability of whichever label is likeliest, so a sure verdict of any kind would pass. "
                "Name the label that you mean with --score-of, or test label too."
            )
        if uses_label and any("__label__" in sql for sql in (*self.where, *self.compute)):
            raise ConfigError("The column label holds the labels without __label__, so leave that out of the SQL.")

    def _thresholds(self) -> dict[str, float | bool]:
        thresholds: dict[str, float | bool] = {}
        for given in self.thresholds:
            name, value = named_value("--threshold", given, "RULE=VALUE, such as min_words=20")
            try:
                thresholds[name] = _SWITCHES[value.lower()] if value.lower() in _SWITCHES else float(value)
            except ValueError:
                raise ConfigError(f"--threshold {name} takes a number, on or off, not {quoted(value)}.") from None
        return thresholds


def take_cleaning_flags(flags: dict[str, Any]) -> CleaningFlags:
    """Removes them from `flags`."""
    return CleaningFlags(**{field.name: flags.pop(field.name) for field in dataclasses.fields(CleaningFlags)})
