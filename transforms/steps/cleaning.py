"""FilterQuality, FilterLanguage, Classify and Redact, which judge and clean text."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal

from .. import storage
from ..data.documents import Json
from ..errors import ConfigError, did_you_mean, listed, quoted
from ..job.spec import StepSpec
from ..operations.classify import LABEL_PREFIX, AddLabels, labels_of, shipped_model
from ..operations.language import KeepLanguages, language_names
from ..operations.quality.operation import KeepByQuality
from ..operations.quality.rules import thresholds_of
from ..operations.redact import KINDS, ReplaceAddresses
from .arguments import OnError, Path, as_recorded, check_keys, comma_separated
from .column_step import ColumnStep


def _names(given: str | Sequence[str], option: str) -> list[str]:
    if not (names := comma_separated(given)):
        raise ConfigError(f"{option} names none.", option)
    return names


class FilterQuality(ColumnStep):
    """Drops the documents that break the published rules of Gopher, C4 or FineWeb.

    C4's rules, which FineWeb's include, also remove lines. `thresholds` changes rules by their names, and None turns
    one off. The rules were made for English: with `english=False`, each text meets only those that suit its script.

    >>> rows | FilterQuality("fineweb", thresholds={"min_words": 20})
    """

    rules: Literal["gopher", "c4", "fineweb"]
    thresholds: dict[str, bool | float | None] | None = None
    english: bool = True
    column: str = "text"
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        published = thresholds_of(self.rules)
        check_keys("thresholds", self.thresholds or {}, (), list(published))
        for name, value in (self.thresholds or {}).items():
            is_switch = isinstance(published[name], bool)
            is_share = name.endswith(("_lines", "_text", "_paragraphs", "_gram", "_grams", "alphabetic_words"))
            is_number = value is not True and 0 <= (value or 0) <= (1 if is_share else math.inf)
            if not (value in (None, 0, 1) if is_switch else is_number):
                wanted = "on or off" if is_switch else "from 0 to 1" if is_share else "a number from 0 up"
                raise ConfigError(f"The threshold {name} must be {wanted}, not {value}.", "thresholds")

    def part(self) -> KeepByQuality:
        thresholds = thresholds_of(self.rules) | (self.thresholds or {})
        return KeepByQuality(thresholds, self.english, column=self.column, on_error=self.on_error)


class FilterLanguage(ColumnStep):
    """Keeps the documents whose main language is one of `languages`, which are codes such as "en".

    The others are counted as filtered, each under its own language.

    >>> rows | FilterLanguage(["en", "de"])
    """

    libraries = ("pycld2",)

    languages: str | Sequence[str]
    column: str = "text"
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.library_versions()
        codes, names = _names(self.languages, "languages"), language_names()
        self._codes = frozenset("no" if code == "nb" else code for code in codes)  # CLD2's Norwegian is Bokmål
        for code in sorted(self._codes - names.keys()):
            near = [known for known, name in names.items() if name.lower().startswith(code) or known == code[:2]]
            hint = f" Did you mean {' or '.join(f'{known} ({names[known]})' for known in near[:3])}?" if near else ""
            raise ConfigError(
                f"No language has the code {quoted(code)}.{hint} Use codes such as en or zh.", "languages"
            )

    def part(self) -> KeepLanguages:
        return KeepLanguages(self._codes, column=self.column, on_error=self.on_error)


class Classify(ColumnStep):
    """Adds the columns `label` and `score`: the likeliest label of a fastText model, and its probability.

    With `score_of`, the score is the probability of that label, whichever is the likeliest. `prefix` goes before the
    names of both columns.

    >>> rows | Classify("quality.bin", score_of="good") | Where("score > 0.9")
    """

    libraries = ("fasttext-predict",)
    options_outside_identity = ("model",)

    model: Path
    score_of: str | None = None
    prefix: str = ""
    column: str = "text"
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._path = storage.absolute(self.model)

    def part(self) -> AddLabels:
        return self._operation

    def recorded_options(self) -> Json:
        return super().recorded_options() | {"model": as_recorded(self._pinned_path)}

    def describe(self) -> StepSpec:
        return self._described(model=self._operation.sha256)

    @functools.cached_property
    def _pinned_path(self) -> str:
        return storage.pinned([self._path], {})[0]

    @functools.cached_property
    def _operation(self) -> AddLabels:
        self.library_versions()
        model, label = shipped_model(self._pinned_path), self.score_of and self.score_of.removeprefix(LABEL_PREFIX)
        if label is not None and label not in (labels := labels_of(model)):
            hint = did_you_mean(label, labels)
            raise ConfigError(f"The model has no label {quoted(label)}.{hint} It has {listed(labels)}.", "score_of")
        return AddLabels(model, label, self.prefix, column=self.column, on_error=self.on_error)


class Redact(ColumnStep):
    """Replaces e-mail addresses and public IP addresses by ones that are reserved for examples, and counts them.

    >>> rows | Redact(["email", "ip"])
    """

    kinds: str | Sequence[str] = ("email", "ip")
    column: str = "text"
    _: KW_ONLY
    on_error: OnError = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._kinds = tuple(_names(self.kinds, "kinds"))
        for kind in (kind for kind in self._kinds if kind not in KINDS):
            hint = did_you_mean(kind, KINDS)
            raise ConfigError(f"Redact has no kind {quoted(kind)}.{hint} Expected {listed(KINDS)}.", "kinds")

    def part(self) -> ReplaceAddresses:
        return ReplaceAddresses(self._kinds, column=self.column, on_error=self.on_error)
