"""Reads the manifests of format versions 1 and 2, which releases 0.1.0 and 0.2.0 wrote."""

import dataclasses

from ..data.documents import Json, from_document
from .identity import SourceRecord
from .manifest import FilterCount, Manifest, SourceCounts, SplitRule, checksum_of, names_in

#: What their checksum covers. They do not list that themselves.
_CHECKED_KEYS = (
    "written_by format_version run launch counts filtered notes ordered id_type token_column text_column "
    "pack_length pack_method pack_rows pack_waste aligned_columns mask chats columns_left_out tokenizer config "
    "columns split_rule sources routes splits identity versions files split_files indexes rejects nulled "
    "duplicates contaminated inputs origins"
)
#: The keys that they may lack, by the value that says "none".
_EMPTY_LISTS = (
    "filtered aligned_columns chats columns_left_out columns sources routes splits split_files nulled duplicates "
    "contaminated filtered_files origins short_items passed_over"
)
_NULLS = "text_column pack_method pack_rows pack_waste mask split_rule"


def upgrade(stored: Json) -> Manifest:
    """Checks an old manifest, and fills in what it lacks. Its `format_version` stays as it is stored."""
    absent: Json = {key: [] for key in _EMPTY_LISTS.split()} | dict.fromkeys(_NULLS.split())
    absent |= {"launch": stored.get("run"), "split_salt": 0, "passed_over_count": 0}
    manifest = from_document(Manifest, absent | {"checked_keys": _CHECKED_KEYS.split()} | stored)
    if not stored.keys() & {"launch", "checksum"}:  # release 0.1.0 wrote neither, so there is nothing to compare with
        manifest = dataclasses.replace(manifest, checksum=checksum_of({"checked_keys": manifest.checked_keys} | stored))
    if "splits" not in stored and manifest.config:
        manifest = _from_first_release(manifest)

    rule, routes = manifest.split_rule, manifest.routes
    if rule and rule.by and manifest.notes.get("rows_without_split_key"):
        rule = dataclasses.replace(rule, covers_all=False)  # those rows all fell into one split
    has_all_inputs = sum(route.files for route in routes) == len(manifest.inputs)
    has_known_steps = all(route.steps and max(route.steps) < len(manifest.config) for route in routes)
    return dataclasses.replace(
        manifest,
        split_rule=rule,
        routes=routes if has_all_inputs and has_known_steps else [],
        exact_counts=all(filtered.step != "other transforms" for filtered in manifest.filtered),
    )


def _from_first_release(manifest: Manifest) -> Manifest:
    """Works out what release 0.1.0 did not record, from its config and its totals. All inputs are one source."""
    counts, writer = manifest.counts, manifest.config[-1].config
    encoders = (step.config for step in manifest.config if "tokenizer" in step.config)
    text_column = next((options.get("column", "text") for options in encoders), None)
    rule = None
    if isinstance(split := writer.get("split"), dict):
        rule = SplitRule(dict(split.get("fractions", ())), None if split.get("by") == text_column else split.get("by"))
    filtered = [FilterCount("some step", "no reason was recorded", counts.filtered)] if counts.filtered else []
    in_train = sum(index.tokens for index in manifest.indexes if index.split == "train")
    source = SourceCounts(
        **dataclasses.asdict(counts), name="", reasons=filtered, train_tokens=in_train, share=1.0, epochs=1.0
    )
    if manifest.pack_length:
        rows = sum({(file.split, file.shard): file.rows for file in manifest.files}.values())
        waste = 1 - counts.tokens / max(rows * manifest.pack_length, 1)
        manifest = dataclasses.replace(manifest, pack_method="end_to_end", pack_rows=rows, pack_waste=waste)
    return dataclasses.replace(
        manifest,
        filtered=filtered,
        text_column=text_column,
        columns=names_in(writer.get("columns") or []),
        split_rule=rule,
        splits=["train", *(rule.fractions if rule else ())],
        sources=[source],
        routes=[SourceRecord(list(range(len(manifest.config) - 1)), len(manifest.inputs))],  # true of one reader
    )
