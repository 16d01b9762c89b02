"""What a finished dataset holds, in a few lines."""

from collections.abc import Iterator, Mapping
from typing import Any

from transforms.dataset import FinishedDataset, Manifest
from transforms.errors import listed
from transforms.job import partial_runs

from .terminal import amount, counted, duration, print_result, print_table, shell_words
from .tokenizer import choices_of

_SHOWN_DAMAGED = 10
_NEED_NO_EXAMPLES = {"dedup", "Decontaminate", "mix", "Sample"}  # they have lists of their own, or go by chance
_INEXACT_COUNTS = (
    "Transforms that keep no accounts stood between tokenbeam's steps, so filtered and added are only the net change."
)


def summarise(dataset: FinishedDataset, seconds: float | None = None) -> None:
    folder, manifest = dataset.folder, dataset.manifest
    formats = ", ".join(dict.fromkeys(file.format for file in manifest.files))
    size = amount(sum(file.bytes for file in manifest.files), "B")
    took = f", in {duration(seconds)}" if seconds else ""
    print_result(f"{folder}: {counted(len(manifest.indexes), 'shard')} of {formats}, {size}{took}")
    for line in (*_counts_and_tokens(manifest), *_split_lines(dataset)):
        print_result(f"  {line}")
    _print_sources(manifest)
    for line in _remarks(manifest):
        print_result(f"  {line}")
    if manifest.rejects or manifest.nulled:
        what = "was rejected" if manifest.rejects else "was set to null"
        print_result(f"See what {what}: tokenbeam rejects {shell_words([folder])}")
    if manifest.filtered_files and any(why.step not in _NEED_NO_EXAMPLES for why in manifest.filtered):
        print_result(f"See what was filtered: tokenbeam show {shell_words([folder])} --filtered")
    if manifest.duplicates:
        print_result(f"List the duplicates: tokenbeam show {shell_words([folder])} --duplicates")
    if manifest.contaminated:
        print_result(f"List the contaminated documents: tokenbeam show {shell_words([folder])} --contaminated")
    for warning in warnings_about(dataset):
        print_result(f"Warning: {warning}")
    for arguments in dataset.trainer_arguments():
        for warning in arguments.warnings:
            print_result(f"Warning: {warning}")
        if arguments.words:
            print_result(f"{arguments.trainer}: {shell_words(arguments.words)}")
        if arguments.code:
            print_result(f"{arguments.trainer}:")
            for line in arguments.code:
                print_result(f"  {line}")


def summary_as_json(dataset: FinishedDataset) -> dict[str, Any]:
    manifest, trainers = dataset.manifest, list(dataset.trainer_arguments())
    packing: dict[str, Any] = {"length": manifest.pack_length, "method": manifest.pack_method}
    packing |= {"rows": manifest.pack_rows, "waste": manifest.pack_waste}
    return {
        "folder": dataset.folder,
        "finished": True,
        "formats": manifest.format_names,
        "bytes": sum(file.bytes for file in manifest.files),
        "counts": manifest.counts,
        "exact_counts": manifest.exact_counts,
        "filtered": manifest.filtered,
        "notes": manifest.notes,
        "splits": {name: sizes for name, sizes in split_sizes(dataset).items() if sizes["shards"]},
        "sources": manifest.sources,
        "tokenizer": manifest.tokenizer,
        "mask": manifest.mask,
        "packing": packing if manifest.pack_length else None,
        "damaged": [file.path for file in manifest.inputs if file.damaged],
        "warnings": warnings_about(dataset) + [warning for arguments in trainers for warning in arguments.warnings],
        "trainers": [{"name": name, "arguments": words, "code": "\n".join(code)} for name, words, *_, code in trainers],
    }


def warnings_about(dataset: FinishedDataset) -> list[str]:
    return ([] if dataset.manifest.exact_counts else [_INEXACT_COUNTS]) + dataset.warnings()


def split_sizes(dataset: FinishedDataset) -> dict[str, dict[str, int]]:
    """Counts the shards, documents and tokens of each split, and last of the held-out ones that are empty."""
    splits = dataset.splits
    splits |= {name: [] for name in dataset.manifest.held_out_splits if name not in splits}
    return {
        name: {
            "shards": len(shards),
            "documents": sum(shard.documents for shard in shards),
            "tokens": sum(shard.tokens for shard in shards),
        }
        for name, shards in splits.items()
    }


def describe_leaks(leaks: Mapping[str, int]) -> str:
    """Says how many of each held-out split's documents are also in train."""
    if not (total := sum(leaks.values())):
        return "No held-out document is also in train."
    by_split = ", ".join(f"{split} {count:,}" for split, count in leaks.items() if count)
    return (
        f"{counted(total, 'held-out document')} {'is' if total == 1 else 'are'} also in train ({by_split}). "
        "To keep only the held-out copies, give the dataset to tokenize with --dedup."
    )


def _counts_and_tokens(manifest: Manifest) -> Iterator[str]:
    counts, tokenizer = manifest.counts, manifest.tokenizer
    yield counts.balance()
    for filtered in manifest.filtered:
        yield f"filtered {filtered.records:,} in {filtered.step}: {filtered.reason}"
    if counts.tokens:
        whose = f" ({tokenizer.name}, {tokenizer.id_type}, {tokenizer.engine})" if tokenizer else ""
        yield f"tokens {counts.tokens:,}{whose}"
    if tokenizer:
        yield f"ids {choices_of(tokenizer, bool(manifest.chats))}"
    if mask := manifest.mask:
        yield f"trained tokens {mask.trained_tokens:,} ({mask.trained_tokens / max(counts.tokens, 1):.1%})"
    for chat in {(chat.sha256, chat.train_on, chat.date): chat for chat in manifest.chats}.values():
        date = f", date {chat.date}" if chat.date else ""
        yield f"template {chat.template} ({chat.sha256:.8}), training on {chat.train_on}{date}"
    if manifest.pack_method == "best_fit":
        rows = counted(manifest.pack_rows or 0, "row")
        yield f"packed by best fit into {rows} of {manifest.pack_length:,}, wasting {manifest.pack_waste:.3%}"


def _split_lines(dataset: FinishedDataset) -> Iterator[str]:
    has_only_train = list(dataset.splits) == ["train"]
    for name, sizes in split_sizes(dataset).items():
        if not sizes["shards"]:
            yield f"{name}: no document fell into this split"
        elif not has_only_train:
            yield f"{name}: {counted(sizes['documents'], 'document')}, {counted(sizes['tokens'], 'token')}"


def _print_sources(manifest: Manifest) -> None:
    if len(manifest.sources) < 2 and all(source.epochs == 1 for source in manifest.sources):
        return
    added = ["added"] if manifest.counts.added else []
    names = ["read", *added, "filtered", "rejected", "repeated", "written", "tokens"]
    rows = [["source", *names, "train share", "epochs"]]
    for source in manifest.sources:
        counts = [f"{getattr(source, name):,}" for name in names]
        rows.append([source.name, *counts, f"{source.share:.1%}", f"{source.epochs:.2f}"])
    print_table(rows)
    for source in manifest.sources:
        for filtered in source.reasons:
            print_result(f"  {source.name}: filtered {filtered.records:,} in {filtered.step}: {filtered.reason}")


def _remarks(manifest: Manifest) -> Iterator[str]:
    for note, count in manifest.notes.items():
        yield f"{note.replace('_', ' ')} {count:,}"
    if manifest.columns_left_out and manifest.pack_length:
        yield f"packed rows hold only tokens, so they do not have {listed(manifest.columns_left_out)}"
    elif manifest.columns_left_out:
        yield f"shards of chats hold only the columns that you keep, and not {listed(manifest.columns_left_out)}"
    for limit in dict.fromkeys(filter(None, (step.config.get("limit") for step in manifest.config))):
        yield f"reading stops after the first {counted(limit, 'record')} of a source"
    yield from partial_runs(file.path for file in manifest.inputs)
    damaged = [file.path for file in manifest.inputs if file.damaged]
    yield from (f"damaged: {path}" for path in damaged[:_SHOWN_DAMAGED])
    if len(damaged) > _SHOWN_DAMAGED:
        yield f"and {len(damaged) - _SHOWN_DAMAGED:,} more damaged files, marked in manifest.json"
    if not manifest.ordered:
        yield "rows came from ordinary Beam elements, so their order is not the input's"
