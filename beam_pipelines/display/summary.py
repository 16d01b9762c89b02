"""What a finished dataset holds, in a few lines."""

from collections.abc import Mapping
from typing import Any

from transforms.dataset import FinishedDataset
from transforms.errors import listed
from transforms.job import partial_runs

from .terminal import amount, counted, duration, print_result, print_table, shell_words
from .tokenizer import choices_of

_SHOWN_DAMAGED = 10


def summarise(dataset: FinishedDataset, seconds: float | None = None) -> None:
    folder, manifest = dataset.folder, dataset.manifest
    counts, tokenizer = manifest.counts, manifest.tokenizer
    formats = ", ".join(dict.fromkeys(file.format for file in manifest.files))
    size = amount(sum(file.bytes for file in manifest.files), "B")
    took = f", in {duration(seconds)}" if seconds else ""
    print_result(f"{folder}: {counted(len(manifest.indexes), 'shard')} of {formats}, {size}{took}")
    print_result(f"  {counts.balance()}")
    for filtered in manifest.filtered or ():
        print_result(f"  filtered {filtered.records:,} in {filtered.step}: {filtered.reason}")
    if counts.tokens:
        whose = f" ({tokenizer.name}, {tokenizer.id_type}, {tokenizer.engine})" if tokenizer else ""
        print_result(f"  tokens {counts.tokens:,}{whose}")
    if tokenizer:
        print_result(f"  ids {choices_of(tokenizer, bool(manifest.chats))}")
    _print_mask(dataset)
    _print_packing(dataset)
    splits = list(dict.fromkeys(index.split for index in manifest.indexes))
    _print_splits(dataset, splits)
    _print_sources(dataset)
    for note, count in manifest.notes.items():
        print_result(f"  {note.replace('_', ' ')} {count:,}")
    if manifest.columns_left_out and manifest.pack_length:
        print_result(f"  packed rows hold only tokens, so they do not have {listed(manifest.columns_left_out)}")
    elif manifest.columns_left_out:
        print_result(
            f"  shards of chats hold only the columns that you keep, and not {listed(manifest.columns_left_out)}"
        )
    for sentence in partial_runs(file.path for file in manifest.inputs):
        print_result(f"  {sentence}")
    damaged = [file.path for file in manifest.inputs if file.damaged]
    for path in damaged[:_SHOWN_DAMAGED]:
        print_result(f"  damaged: {path}")
    if len(damaged) > _SHOWN_DAMAGED:
        print_result(f"  and {len(damaged) - _SHOWN_DAMAGED:,} more damaged files, marked in manifest.json")
    if not manifest.ordered:
        print_result("  rows came from ordinary Beam elements, so their order is not the input's")
    if counts.rejected or manifest.nulled:
        what = "was rejected" if counts.rejected else "was set to null"
        print_result(f"See what {what}: tokenbeam rejects {shell_words([folder])}")
    for kind in ("duplicates", "contaminated"):
        if getattr(manifest, kind):
            what = "duplicates" if kind == "duplicates" else "contaminated documents"
            print_result(f"List the {what}: tokenbeam show {shell_words([folder])} --{kind}")
    for warning in dataset.warnings():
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
    splits: dict[str, dict[str, int]] = {}
    for shard in dataset.shards:
        of_split = splits.setdefault(shard.split, {"shards": 0, "documents": 0, "tokens": 0})
        for name, count in {"shards": 1, "documents": shard.documents, "tokens": shard.tokens}.items():
            of_split[name] += count
    packing: dict[str, Any] = {"length": manifest.pack_length, "method": manifest.pack_method or "end_to_end"}
    packing |= {"rows": manifest.pack_rows, "waste": manifest.pack_waste}
    return {
        "folder": dataset.folder,
        "finished": True,
        "formats": manifest.format_names,
        "bytes": sum(file.bytes for file in manifest.files),
        "counts": manifest.counts,
        "filtered": manifest.filtered or [],
        "notes": manifest.notes,
        "splits": splits,
        "sources": manifest.sources,
        "tokenizer": manifest.tokenizer,
        "mask": manifest.mask,
        "packing": packing if manifest.pack_length else None,
        "damaged": [file.path for file in manifest.inputs if file.damaged],
        "warnings": dataset.warnings() + [warning for it in trainers for warning in it.warnings],
        "trainers": [{"name": it.trainer, "arguments": it.words, "code": "\n".join(it.code)} for it in trainers],
    }


def describe_leaks(leaks: Mapping[str, int]) -> str:
    """`leaks` has the number of each held-out split's documents that are also in train."""
    if not (total := sum(leaks.values())):
        return "No held-out document is also in train."
    by_split = ", ".join(f"{split} {count:,}" for split, count in leaks.items() if count)
    return (
        f"{counted(total, 'held-out document')} {'is' if total == 1 else 'are'} also in train ({by_split}). "
        "To keep only the held-out copies, give the dataset to tokenize with --dedup."
    )


def _print_mask(dataset: FinishedDataset) -> None:
    manifest = dataset.manifest
    if mask := manifest.mask:
        share = mask.trained_tokens / max(manifest.counts.tokens, 1)
        print_result(f"  trained tokens {mask.trained_tokens:,} ({share:.1%})")
    for chat in {(chat.sha256, chat.train_on, chat.date): chat for chat in manifest.chats}.values():
        date = f", date {chat.date}" if chat.date else ""
        print_result(f"  template {chat.template} ({chat.sha256:.8}), training on {chat.train_on}{date}")


def _print_packing(dataset: FinishedDataset) -> None:
    manifest = dataset.manifest
    if manifest.pack_method == "best_fit":
        rows = counted(manifest.pack_rows or 0, "row")
        print_result(f"  packed by best fit into {rows} of {manifest.pack_length:,}, wasting {manifest.pack_waste:.3%}")


def _print_sources(dataset: FinishedDataset) -> None:
    sources = dataset.manifest.sources
    if len(sources) < 2 and all(source.epochs == 1 for source in sources):
        return
    names = [
        "read",
        *["added"] * bool(dataset.manifest.counts.added),
        "filtered",
        "rejected",
        "repeated",
        "written",
        "tokens",
    ]
    rows = [["source", *names, "train share", "epochs"]]
    for it in sources:
        rows.append([it.name, *(f"{getattr(it, name):,}" for name in names), f"{it.share:.1%}", f"{it.epochs:.2f}"])
    print_table(rows)
    for source in sources:
        for filtered in source.reasons:
            print_result(f"  {source.name}: filtered {filtered.records:,} in {filtered.step}: {filtered.reason}")


def _print_splits(dataset: FinishedDataset, splits: list[str]) -> None:
    if splits != ["train"]:
        for split in splits:
            shards = [shard for shard in dataset.shards if shard.split == split]
            documents, tokens = sum(shard.documents for shard in shards), sum(shard.tokens for shard in shards)
            print_result(f"  {split}: {counted(documents, 'document')}, {counted(tokens, 'token')}")
    for split in dataset.manifest.held_out_splits:
        if split not in splits:
            print_result(f"  {split}: no document fell into this split")
