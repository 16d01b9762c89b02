"""The flags that describe a job, which `tokenize` and `plan` share."""

from collections.abc import Callable
from typing import Any

import click

from transforms.outputs import FORMAT_NAMES

from .parsing import OptionInSection

Command = Callable[..., Any]

COLUMN_HELP = "Where the text is; json/caption reaches inside. Default: text, or txt in a tar."
PATTERN_HELP = "For a tiktoken file: gpt2, cl100k, llama3, qwen, o200k, or a regex."


def _flag(*names: str, help: str, **settings: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    return names, settings | {"help": help}


def _number(lowest: int, metavar: str = "N") -> dict[str, Any]:
    return {"type": click.IntRange(min=lowest), "metavar": metavar}


def _one_of(*choices: str) -> dict[str, Any]:
    return {"type": click.Choice(choices)}


def _several(metavar: str) -> dict[str, Any]:
    return {"multiple": True, "metavar": metavar}


_SECTIONS = {
    "Input": [
        _flag("--source", "sources", **_several("NAME=PATH"), help="An input with a name. May be repeated."),
        _flag("--column", "columns", **_several("[SOURCE=]COLUMN"), help=COLUMN_HELP),
        _flag(
            "--input-format",
            **_several("[SOURCE=]FORMAT"),
            help="jsonl, lines, text, csv, tsv, parquet, arrow, webdataset or warc. Default: as the files' names say.",
        ),
        _flag("--separator", metavar="TEXT", help="What stands between the documents of a text file."),
        _flag("--delimiter", metavar="CHARACTER", help="Between the cells of CSV. Default: as the header shows."),
        _flag("--escapes", **_one_of("backslash", "none"), help="Whether a backslash in CSV escapes what follows."),
        _flag("--quoting", is_flag=True, help="Quotes around a cell of CSV or TSV are no part of its text."),
        _flag("--no-quoting", is_flag=True, help="A quote in CSV or TSV is a character like any other."),
        _flag("--header", metavar="NAME,NAME", help="The columns of CSV that has no header."),
        _flag("--joined-archives", is_flag=True, help="Tars were joined with cat, so zeros inside one are no damage."),
        _flag("--encoding", metavar="NAME", help="The input's text encoding. Default: UTF-8."),
        _flag("--limit", **_number(1), help="Read only the first records of each source."),
    ],
    "Tokenizer": [
        _flag(
            "--tokenizer",
            metavar="NAME",
            help="A Hub name, folder, file or URL. Needed unless all inputs are datasets.",
        ),
        _flag("--no-bos", is_flag=True, help="Do not start each document with BOS, even if the model does."),
        _flag("--no-eos", is_flag=True, help="Do not end each document with EOS."),
        _flag("--bos", is_flag=True, help="Start each document with BOS, even if the model does not."),
        _flag("--eos-token", metavar="NAME", help="End each document with this token. Default: end-of-text."),
        _flag("--bos-token", metavar="NAME", help="Start each document with this token."),
        _flag(
            "--special-tokens",
            **_one_of("text", "match"),
            help="Whether a special token that is typed in a document stays text, or gets its id.",
        ),
        _flag("--max-unknown", type=float, metavar="FRACTION", help="Of a source's tokens. Default: 0.1."),
        _flag("--pattern", help=PATTERN_HELP),
    ],
    "Output": [
        _flag("--output", metavar="DIR", help="The dataset's folder, on a disk or in a bucket."),
        _flag(
            "--format",
            "formats",
            **_several("NAME"),
            **_one_of(*FORMAT_NAMES),
            help=f"One or more of {', '.join(FORMAT_NAMES)}. Default: megatron, or trl with --chat.",
        ),
        _flag("--keep", **_several("COLUMN"), help="A column to carry into a format that holds columns."),
        _flag("--shard-tokens", metavar="SIZE", help="The most tokens in a shard. Default: 100M."),
        _flag("--uneven-shards", is_flag=True, help="Write the ids only once, which is faster. Shard sizes then vary."),
        _flag("--overwrite", is_flag=True, help="Replace the dataset that the output folder holds."),
    ],
    "Bad records": [
        _flag(
            "--on-error",
            **_one_of("fail", "reject"),
            default="fail",
            help="Stop at a bad record, or set it aside and go on. Default: fail.",
        ),
        _flag("--max-reject-rate", type=float, metavar="FRACTION", help="Fail if more records than this are rejected."),
        _flag("--max-record-bytes", **_number(1), help="A larger record is bad. Default: 256 MiB, or 16 in a crawl."),
    ],
    "Filtering": [
        _flag("--sample", type=float, metavar="FRACTION", help="Keep this share of the records, drawn at random."),
        _flag("--sample-seed", **_number(0, "SEED"), help="For another sample. Default: 0."),
        _flag("--compute", **_several("NAME=SQL"), help="Add or replace a column, such as text=title || body."),
        _flag("--where", **_several("SQL"), help="Keep the records for which this is true, such as score > 3."),
        _flag("--language", **_several("CODES"), help="Keep the documents in these languages, such as en,de."),
        _flag("--quality", **_one_of("gopher", "c4", "fineweb"), help="Apply these published rules."),
        _flag("--threshold", "thresholds", **_several("RULE=VALUE"), help="Change a rule, such as min_words=20."),
        _flag("--classifier", metavar="FILE", help="A fastText model. Adds the columns label and score."),
        _flag("--classifier-prefix", metavar="TEXT", help="Goes before those names, if the input has them too."),
        _flag("--score-of", metavar="LABEL", help="The label whose probability is the score. Default: the likeliest."),
        _flag("--redact", **_several("KINDS"), help="Replace addresses: email, ip, or email,ip."),
        _flag("--min-tokens", **_number(0), help="Filter shorter documents. EOS counts."),
        _flag("--max-tokens", **_number(0), help="Filter longer documents."),
        _flag("--decontaminate", **_several("PATH"), help="Filter documents that quote these evaluations."),
        _flag("--dedup", is_flag=True, help="Keep only one of equal documents."),
        _flag("--near-dedup", is_flag=True, help="Keep only one of documents that are equal or nearly so."),
        _flag(
            "--similarity",
            type=float,
            metavar="FRACTION",
            help="How alike near-duplicates are, from 0.5 to 1. Default: 0.8.",
        ),
    ],
    "Splitting, mixing and packing": [
        _flag(
            "--input-splits",
            **_one_of("keep", "ignore"),
            help="Whether files named test, val and the like are held out. Default: keep, if the names are clear.",
        ),
        _flag("--split", "splits", **_several("NAME=FRACTION"), help="Such as val=0.001; the rest is train."),
        _flag(
            "--split-by",
            metavar="COLUMN",
            help="The column that decides the split. Default: the text, or a chat's question.",
        ),
        _flag("--mix", "weights", **_several("SOURCE=WEIGHT"), help="Each source's share of train's tokens."),
        _flag("--mix-tokens", metavar="SIZE", help="The size of the mix. Default: as large as --max-repeats allows."),
        _flag("--max-repeats", **_number(1), help="How often a document may appear in the mix. Default: 1."),
        _flag("--shuffle", **_number(0, "SEED"), help="Shuffle all documents. Default: only a mix, with seed 0."),
        _flag("--no-shuffle", is_flag=True, help="Leave the sources of a mix in blocks, one after another."),
        _flag("--pack", **_number(1, "LENGTH"), help="Pack the documents into rows of this length."),
        _flag("--pack-method", **_one_of("end_to_end", "best_fit"), help="Default: end_to_end, or best_fit for chats."),
    ],
    "Chats": [
        _flag("--chat", is_flag=True, help="The records are chats: apply the model's template, and add a loss mask."),
        _flag("--template", metavar="NAME|FILE", help="The chat template. Default: the model's own."),
        _flag("--field", "fields", **_several("PART=NAME"), help="A field with another name, such as prompt=q."),
        _flag("--allow-dropped", **_several("KIND"), help="What the template may leave out, such as reasoning."),
        _flag("--train-on", **_one_of("assistant", "last", "all"), help="Default: all of the assistant's turns."),
        _flag("--max-length", **_number(2), help="The most tokens in a chat. Default: as --pack."),
        _flag(
            "--too-long", **_one_of("fail", "reject", "truncate"), help="What becomes of a longer chat. Default: fail."
        ),
        _flag("--date", metavar="YYYY-MM-DD", help="For a template that writes today's date. Default: 2025-01-01."),
        _flag("--variables", **_several("NAME=VALUE"), help="For the template, such as enable_thinking=false."),
    ],
}

JOB_FLAGS = frozenset(names[0] for flags in _SECTIONS.values() for names, _ in flags)


def job_flags(needs_output: bool) -> Callable[[Command], Command]:
    def add_flags(command: Command) -> Command:
        for section, flags in reversed(_SECTIONS.items()):
            for names, settings in reversed(flags):
                is_required = needs_output and names[0] == "--output"
                option = click.option(*names, cls=OptionInSection, section=section, required=is_required, **settings)
                command = option(command)
        return command

    return add_flags
