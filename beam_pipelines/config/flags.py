"""Turns the flags of `tokenbeam tokenize` into the config that `tokenbeam run` reads."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from transforms import ReadWebDataset
from transforms.dataset import Manifest, text_column_of
from transforms.errors import ConfigError, listed, quoted
from transforms.job import NearDedup, TokenizerInfo, framed_like, is_same_tokenizer
from transforms.steps import ChatEncode, ReadStep, WriteDataset, dataset_at, encoder_for

from .chat_flags import ChatFlags, flag_of
from .cleaning_flags import CleaningFlags
from .input_flags import InputFlags
from .inputs import Input, find_readers, named_value
from .nodes import FLATTEN

_Entry = dict[str, Any]
_IDS = "input_ids"
_TARS = "webdataset"
_CHAT_TEXT = "_chat_text"


def _without_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _entry(step: str, **options: Any) -> _Entry:
    return {"type": step, "config": _without_unset(options)}


def _one_or_list(values: Sequence[str]) -> str | list[str]:
    return values[0] if len(values) == 1 else list(values)


def _numbers(flag: str, given: Sequence[str], example: str) -> dict[str, float]:
    numbers = {}
    for pair in given:
        name, number = named_value(flag, pair, example)
        try:
            numbers[name] = float(number)
        except ValueError:
            raise ConfigError(f"{flag} takes {example}, not {pair}.") from None
    return numbers


@dataclasses.dataclass
class TokenizeFlags:
    inputs: Sequence[str]
    sources: Sequence[str]
    tokenizer: str | None
    output: str
    columns: Sequence[str]
    formats: Sequence[str]
    no_bos: bool
    no_eos: bool
    bos: bool
    eos_token: str | None
    bos_token: str | None
    special_tokens: str | None
    max_unknown: float | None
    pattern: str | None
    reading: InputFlags
    cleaning: CleaningFlags
    on_error: str
    max_reject_rate: float | None
    min_tokens: int | None
    max_tokens: int | None
    decontaminate: Sequence[str]
    dedup: bool
    near_dedup: bool
    similarity: float | None
    shard_tokens: str | None
    input_splits: str | None
    splits: Sequence[str]
    split_by: str | None
    weights: Sequence[str]
    mix_tokens: str | None
    max_repeats: int | None
    shuffle: int | None
    no_shuffle: bool
    pack: int | None
    pack_method: str | None = None
    too_long: str | None = None
    keep: Sequence[str] = ()
    uneven_shards: bool = False
    chat: ChatFlags | None = None

    def document(self, overwrite: bool) -> dict[str, Any]:
        self._check_together()
        inputs = find_readers(self.inputs, self.sources, self.columns, self.reading, self._wanted_ids, bool(self.chat))
        if self.chat:
            self._check_chat_flags_apply(self.chat, inputs)
            routes = [self._chat_route(given, self.chat, len(inputs) > 1) for given in inputs]
            write = self._write(None, overwrite, any(given.gives_ids for given in inputs))
            return {"pipeline": _joined(routes, [*self._length_filter(), write])}
        readers = [given.step for given in inputs]
        columns = [_text_column(given, reader) for given, reader in zip(inputs, readers, strict=True)]
        known = set(filter(None, columns))
        # A tar's members keep their names.
        text = known.pop() if len(known) == 1 else "txt" if "txt" in known and _TARS in self.formats else "text"
        if "text" not in self.cleaning.columns_read("text", ["text"]) and not self.columns and not self._datasets:
            text, columns = "text", ["text"] * len(inputs)  # it is computed, whatever the input calls its own
        self._check_sql(text, columns, all(given.gives_ids for given in inputs))
        routes = []
        for given, reader, column in zip(inputs, readers, columns, strict=True):
            self._tokenize_changed_text(given, text)
            read = self._read_dataset(given, text) if given.dataset else self._read(given, reader, column or text, text)
            route = [_named(read, given, len(inputs) > 1), *self.cleaning.entries(text, self._on_error)]
            routes.append(
                route + self._decontaminating(given, text) + ([] if given.gives_ids else [self._encode(text)])
            )
        has_ids = any(given.gives_ids for given in inputs)
        if self.too_long and not (self.pack and has_ids):
            raise ConfigError("--too-long needs --chat, or --pack and a dataset of chats.")
        compared = _IDS if has_ids and not self._compares_text else text
        last = [*self._length_filter(), self._write(compared, overwrite, has_ids, self._written_columns(text, readers))]
        return {"pipeline": _joined(routes, last)}

    def _check_sql(self, text: str, own_names: Sequence[str | None], has_only_ids: bool) -> None:
        """Refuses SQL that would not reach the text that is tokenized, and new columns that would come to nothing."""
        written = self.cleaning.columns_written(text)
        other_names = {*filter(None, own_names), *({"text"} & set(written))} - {text}
        for name in sorted(other_names & self.cleaning.columns_in_sql):
            raise ConfigError(f"In this job's SQL the text is called {quoted(text)}, and not {quoted(name)}.")
        if _IDS in written and not has_only_ids:
            raise ConfigError(f"--compute cannot make {_IDS}, which the tokenizer writes afterwards.")
        used = {text, _IDS, self._split_by, *self.cleaning.columns_used(text)}
        if used.intersection(self.cleaning.of_classifier):
            used.update(self.cleaning.of_classifier)
        for name in written:
            if name not in used and not self._keeps_columns:
                raise ConfigError(
                    f"Nothing uses the new column {quoted(name)}. Test it with --where, tokenize it with --column, "
                    "or store it with --format parquet."
                )

    def _tokenize_changed_text(self, given: Input, text: str) -> None:
        """Has a dataset tokenized again if its text changes. Without a tokenizer, the job is refused later."""
        can = self.tokenizer and not any(manifest.mask for manifest in self._datasets)
        if can and given.dataset and given.dataset.text_column and text in self.cleaning.columns_written(text):
            given.dataset = given.dataset._replace(needs_tokenizing=True)

    def _written_columns(self, text: str, readers: Sequence[type[ReadStep]]) -> list[str] | None:
        """Names them if some columns are read only for SQL, and so are not to be written."""
        of_tars = [ReadWebDataset.key_column, ReadWebDataset.path_column] if ReadWebDataset in readers else []
        wanted = [text, self._split_by, *self.keep, *of_tars, *self.cleaning.columns_written(text), _IDS]
        if not self._keeps_columns or self._datasets or _TARS in self.formats:
            return None
        has_others = set(self.cleaning.columns_read(text)).difference(wanted)
        return list(dict.fromkeys(filter(None, wanted))) if has_others else None

    def _chat_route(self, given: Input, chat: ChatFlags, has_others: bool) -> list[_Entry]:
        cleaning = self.cleaning.entries("text", self._on_error)
        if given.gives_ids:
            read = _named(self._read_dataset(given, "text"), given, has_others)
            return [read, *cleaning, *self._decontaminating(given, "text")]
        reader, tokenizer = given.step, self._required_tokenizer(given)
        if given.dataset:
            read = _entry("ReadDataset", path=given.paths[0], limit=self.reading.limit)
        else:
            read = _entry(reader.__name__, path=_one_or_list(given.paths), **self._reader_options(given))
        options = {"tokenizer": tokenizer, "column": given.column, "pattern": self.pattern, **chat.options()}
        if self.pack and (chat.max_length or 0) > self.pack:  # or else a chat would be truncated, and counted, twice
            options["max_length"] = self.pack
        encode = _entry(
            "ChatEncode", **options, text_column=_CHAT_TEXT if self.decontaminate else None, on_error=self._on_error
        )
        return [_named(read, given, has_others), *cleaning, encode, *self._decontaminating(None, _CHAT_TEXT)]

    def _check_chat_flags_apply(self, chat: ChatFlags, inputs: Sequence[Input]) -> None:
        unused = [name for name in chat.options() if name != "too_long" or not self.pack]
        if unused and all(given.gives_ids for given in inputs):
            raise ConfigError(
                f"{flag_of(unused[0])} cannot change {inputs[0].paths[0]}, which holds ids already. "
                "Run the command on the chats that it was made from."
            )

    def _check_together(self) -> None:
        if self.pack_method and not self.pack:
            raise ConfigError("--pack-method needs --pack, such as --pack 4096.")
        frames = self.no_bos or self.no_eos or self.bos or self.eos_token or self.bos_token
        if self.chat and frames:
            raise ConfigError("With --chat the template decides BOS and EOS, so leave out the flags for them.")
        if self.chat and self.cleaning.of_text:
            raise ConfigError(f"{self.cleaning.of_text[0]} is for plain text. With --chat, use --where and --compute.")
        if self.keep and not self._keeps_columns:
            raise ConfigError("--keep needs a format that holds columns, such as --format parquet, and no --pack.")
        if self.no_eos and self.eos_token:
            raise ConfigError("Give --eos-token or --no-eos, not both.")
        if self.no_bos and (self.bos or self.bos_token):
            raise ConfigError(f"Give {'--bos' if self.bos else '--bos-token'} or --no-bos, not both.")
        if self.no_shuffle and self.shuffle is not None:
            raise ConfigError("Give --shuffle or --no-shuffle, not both.")
        if self.max_unknown is not None and (self.chat or not self.tokenizer):
            raise ConfigError("--max-unknown is for plain text, which needs --tokenizer and no --chat.")
        if self.similarity is not None and not self.near_dedup:
            raise ConfigError("--similarity needs --near-dedup.")
        if self.split_by and not self.splits:
            raise ConfigError("--split-by needs --split, such as --split val=0.001.")
        if (self.mix_tokens or self.max_repeats) and not self.weights:
            raise ConfigError("--mix-tokens and --max-repeats need --mix, such as --mix web=0.7 --mix code=0.3.")
        if not self.tokenizer and (frames or self.pattern or self.special_tokens):
            raise ConfigError(
                "The flags for special tokens and --pattern need --tokenizer. A dataset's ids stay as they are."
            )

    @property
    def _on_error(self) -> str | None:
        return self.on_error if self.on_error != "fail" else None

    def _required_tokenizer(self, given: Input) -> str:
        if not self.tokenizer:
            raise ConfigError(f"--tokenizer is needed for {listed(given.paths, 3)}, which is no tokenbeam dataset.")
        return self.tokenizer

    def _reader_options(self, given: Input) -> dict[str, Any]:
        return {**given.options(), "input_splits": self.input_splits, "on_error": self._on_error}

    def _read(self, given: Input, reader: type[ReadStep], column: str, text: str) -> _Entry:
        self._required_tokenizer(given)
        options: dict[str, Any] = {"path": _one_or_list(given.paths)}
        keeps_every_member = _TARS in self.formats and ".tar" in reader.reader_type.extensions and not self.pack
        needed = self.cleaning.columns_read(text, [text, *filter(None, [self._split_by]), *self.keep])
        if reader.columns_option and needed and not keeps_every_member:
            options[reader.columns_option] = list(dict.fromkeys(column if name == text else name for name in needed))
        rename = {column: text} if column != text and text in needed else None
        return _entry(reader.__name__, **options, **self._reader_options(given), rename=rename)

    def _read_dataset(self, given: Input, text: str) -> _Entry:
        assert given.dataset
        ids, own_text = given.dataset.token_column, given.dataset.text_column
        split_by = own_text if self._split_by == text else self._split_by
        columns = None
        if not self._keeps_columns:
            needs_text = self.decontaminate or self._may_split or self._compares_text or not given.gives_ids
            own_text = own_text if needs_text else None
            others = [own_text, split_by if split_by and given.dataset.holds(split_by) else None]
            columns = list(dict.fromkeys(filter(None, [ids if given.gives_ids else None, *others])))
        elif not given.gives_ids and _TARS not in self.formats:  # as from any other input
            columns = list(dict.fromkeys(filter(None, [own_text, split_by, *self.keep])))
        elif self.keep and not any(manifest.chats for manifest in self._datasets):
            columns = list(dict.fromkeys(filter(None, [own_text, ids, split_by, *self.keep])))
        if columns:
            needed = self.cleaning.columns_read(text, columns)
            own_text = given.dataset.text_column if text in needed else own_text
            columns = list(dict.fromkeys({text: own_text or text, _IDS: ids}.get(name, name) for name in needed))
        new_names = {ids: _IDS if given.gives_ids else ids, own_text or text: text}
        rename = {old: new for old, new in new_names.items() if old != new}
        return _entry(
            "ReadDataset", path=given.paths[0], columns=columns, rename=rename or None, limit=self.reading.limit
        )

    def _decontaminating(self, given: Input | None, text: str) -> list[_Entry]:
        if not self.decontaminate:
            return []
        if given and given.dataset and not given.dataset.text_column:
            raise ConfigError(
                f"--decontaminate needs text, and {given.paths[0]} holds only ids for some or all of its documents. "
                f"Decontaminate when you tokenize{'' if self.chat else ', or keep the text with --format parquet'}."
            )
        path, column = _one_or_list(self.decontaminate), text if text != "text" else None
        return [_entry("Decontaminate", path=path, column=column, on_error=self._on_error)]

    @functools.cached_property
    def _encoder_type(self) -> Any:
        assert self.tokenizer
        return encoder_for(self.tokenizer, self.pattern)

    @functools.cached_property
    def _datasets(self) -> list[Manifest]:
        """The inputs that are finished datasets."""
        paths = [*self.inputs, *(source.partition("=")[2] for source in self.sources)]
        found = (dataset_at(path, lambda: bool(self.tokenizer)) for path in filter(None, paths))
        return [dataset.manifest for dataset in found if dataset]

    @property
    def _split_by(self) -> str | None:
        """The column that new documents are split by, which may be that of a dataset's rule."""
        return self.split_by or next((rule.by for manifest in self._datasets if (rule := manifest.split_rule)), None)

    @property
    def _compares_text(self) -> bool:
        """Whether the job looks for near-duplicates, and every document has its text."""
        return self.near_dedup and all(text_column_of(manifest) and not manifest.mask for manifest in self._datasets)

    @property
    def _may_split(self) -> bool:
        return bool(self.splits) or (
            len(self.inputs) + len(self.sources) > 1 and any(manifest.split_rule for manifest in self._datasets)
        )

    @functools.cached_property
    def _markers(self) -> dict[str, Any]:
        """Gives the encoder's `bos` and `eos`. Without flags, they follow an input dataset, or else the model."""
        plain = self._encoder_type(self.tokenizer, **_without_unset({"pattern": self.pattern}))
        known = [manifest.framing for manifest in self._datasets if manifest.framing]
        earlier = next((framing for framing in known if is_same_tokenizer(framing, plain.part().tokenizer_info)), None)
        eos = self.eos_token or not (self.no_eos or (earlier and earlier.eos is None))
        bos = False if self.no_bos else self.bos_token or self.bos or None
        if bos is None and not eos and not earlier:
            bos = plain.adds_bos() or None
        return {"bos": bos, "eos": eos}

    def _encode(self, column: str) -> _Entry:
        return _entry(
            self._encoder_type.__name__,
            tokenizer=self.tokenizer,
            column=column,
            **self._markers,
            special_tokens=self.special_tokens,
            max_unknown=self.max_unknown,
            pattern=self.pattern,
            on_error=self._on_error,
        )

    def _wanted_ids(self) -> TokenizerInfo | None:
        if not self.tokenizer:
            return None
        if self.chat:
            return ChatEncode(self.tokenizer, pattern=self.pattern, **self.chat.options()).part().tokenizer_info
        encoder = self._encoder_type(**self._encode("text")["config"]).part()
        earlier = next(filter(None, (manifest.framing for manifest in self._datasets)), None)
        return (framed_like(encoder, earlier) if earlier else encoder).tokenizer_info

    def _length_filter(self) -> list[_Entry]:
        if self.min_tokens is None and self.max_tokens is None:
            return []
        return [_entry("FilterLength", column=_IDS, min=self.min_tokens, max=self.max_tokens)]

    @property
    def _formats(self) -> Any:
        return _one_or_list(self.formats or ["trl" if self.chat else "megatron"])

    @property
    def _keeps_columns(self) -> bool:
        return WriteDataset(self.output, self._formats, pack=self._pack).part().keeps_columns

    @property
    def _pack(self) -> dict[str, Any] | None:
        return None if self.pack is None else _without_unset({"length": self.pack, "method": self.pack_method})

    def _dedup(self, column: str | None, reads_ids: bool) -> dict[str, Any] | None:
        settings: dict[str, Any] = {"by": column}
        if self.near_dedup:
            settings["similarity"] = NearDedup.similarity if self.similarity is None else self.similarity
            settings["tokenizer"] = self.tokenizer if reads_ids and column in (None, _IDS) else None
        return _without_unset(settings) if self.dedup or self.near_dedup else None

    def _write(
        self, compared_column: str | None, overwrite: bool, reads_ids: bool, columns: list[str] | None = None
    ) -> _Entry:
        has_chats = self.chat or any(manifest.chats for manifest in self._datasets)
        fractions = _numbers("--split", self.splits, "name=fraction, such as val=0.001")
        weights = _numbers("--mix", self.weights, "source=weight, such as web=0.7")
        mix = {"weights": weights, "tokens": self.mix_tokens, "max_repeats": self.max_repeats}
        return _entry(
            "WriteDataset",
            path=self.output,
            format=self._formats,
            columns=list(dict.fromkeys([_IDS, "loss_mask", *self.keep])) if self.keep and has_chats else columns,
            shard_tokens=self.shard_tokens,
            even_shards=False if self.uneven_shards else None,
            dedup=self._dedup(compared_column, reads_ids),
            split=_without_unset({"by": self.split_by, "fractions": fractions}) if fractions else None,
            mix=_without_unset(mix) if weights else None,
            shuffle={"seed": self.shuffle} if self.shuffle is not None else False if self.no_shuffle else None,
            pack=self._pack and _without_unset(self._pack | {"too_long": self.too_long if reads_ids else None}),
            max_reject_rate=self.max_reject_rate,
            overwrite=overwrite or None,
        )


def _named(read: _Entry, given: Input, has_others: bool) -> _Entry:
    if has_others or given.source or (given.dataset and given.dataset.sources):
        read["config"] |= _without_unset({"source": given.name})
    return read


def _text_column(given: Input, reader: type[ReadStep]) -> str | None:
    return given.dataset.text_column if given.dataset else given.column or reader.text_column


def _joined(routes: list[list[_Entry]], last: list[_Entry]) -> dict[str, Any]:
    """The steps that all routes end with are written once, after the Flatten."""
    if len(routes) == 1:
        return {"type": "chain", "transforms": routes[0] + last}
    while all(len(route) > 1 and route[-1] == routes[0][-1] for route in routes):
        last, routes = [routes[0][-1], *last], [route[:-1] for route in routes]
    chains = [{"type": "chain", "name": f"Source{n}", "transforms": route} for n, route in enumerate(routes, 1)]
    meeting = {"type": FLATTEN, "name": "Sources", "input": [chain["name"] for chain in chains]}
    return {
        "transforms": [*chains, meeting, {"type": "chain", "name": "Corpus", "input": "Sources", "transforms": last}]
    }
