"""A dataset as one HTML page that loads nothing. docs/report.md says how each figure is computed."""

import base64
import functools
import hashlib
import importlib.resources
import itertools

import jinja2
from markupsafe import Markup, escape

from transforms.dataset import FinishedDataset, count_leaks
from transforms.errors import visible
from transforms.tokenization import Tokenizer

from ..funnel import funnel_of
from ..lengths import lengths_of
from ..summary import describe_leaks, split_sizes, warnings_about
from ..terminal import amount, counted, floored
from ..tokenizer import choices_of
from .figures import bad_records_of, densities_of, largest_files, outcomes_of, sources_of
from .filtered import examples_of
from .near_duplicates import near_duplicates_of
from .samples import draw_documents, main_shards, samples_of

#: How every report begins. Only a file that begins like this is replaced.
SIGNATURE = "<!DOCTYPE html>\n<!-- tokenbeam report -->\n"
_MOST_COMPARED_TOKENS = 10**9
_LONGEST_NAME = 400


def render(dataset: FinishedDataset, name: str, samples: int, decoder: Tokenizer | None) -> str:
    manifest, style = dataset.manifest, _packaged("page.css")
    sources, lengths = sources_of(manifest), lengths_of(main_shards(dataset))
    row_of_source = {name: row for row, source in enumerate(sources) for name in source.members}
    documents = draw_documents(dataset, row_of_source, samples) if samples or decoder else []
    return SIGNATURE + _template().render(
        name=name,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        manifest=manifest,
        warnings=warnings_about(dataset),
        sources=sources,
        largest_files=largest_files(manifest),
        splits=split_sizes(dataset),
        leaks=_leaks_of(dataset),
        outcomes=outcomes_of(manifest),
        funnel=funnel_of(manifest.counts, manifest.filtered, manifest.config),
        filtered_examples=examples_of(dataset, samples),
        rejects=bad_records_of(dataset, "rejects"),
        nulled=bad_records_of(dataset, "nulled"),
        near=near_duplicates_of(dataset, samples),
        lengths=lengths,
        densities=densities_of(manifest, sources, documents, decoder),
        is_mixed=any(source.epochs != 1 for source in manifest.sources),
        markers=choices_of(manifest.tokenizer, bool(manifest.chats)) if manifest.tokenizer else None,
        decoder=decoder,
        shows_data=samples > 0,
        samples=samples_of(documents, samples, decoder),
    )


def _leaks_of(dataset: FinishedDataset) -> str | None:
    if dataset.manifest.counts.tokens > _MOST_COMPARED_TOKENS:
        return "To count the held-out documents that are also in train, run tokenbeam verify, which reads every shard."
    return describe_leaks(leaks) if (leaks := count_leaks(dataset)) else None


def _packaged(name: str) -> str:
    return importlib.resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    """Loads the template. Every value passes `_as_name` and is then escaped, so it cannot forget either."""
    environment = jinja2.Environment(
        autoescape=True, finalize=_as_name, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(amount=amount, counted=counted, floored=floored)
    environment.filters.update(lines=_as_lines, number="{:,}".format, percent=_percent)
    return environment.from_string(_packaged("page.html"))


def _as_name(value: object) -> object:
    """Spells a value on one line, hidden characters too. A long name keeps both ends, since paths differ at theirs."""
    if isinstance(value, Markup | int | float):
        return value
    text, kept = str(value), _LONGEST_NAME // 2
    return visible(text if len(text) <= _LONGEST_NAME else f"{text[:kept]} … {text[-kept:]}")


def _as_lines(text: str) -> Markup:
    """Spells text with its lines and tabs. Escapes are set apart, or they would pass for a backslash in the text."""
    parts = []
    for is_plain, characters in itertools.groupby(
        text, lambda character: character.isprintable() or character in "\n\t"
    ):
        run = "".join(characters)
        parts.append(escape(run) if is_plain else Markup('<span class="spelled">{}</span>').format(visible(run)))
    return Markup().join(parts)


def _percent(share: float) -> str:
    """Spells a share. Rounding never turns a few into none, or most into all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
