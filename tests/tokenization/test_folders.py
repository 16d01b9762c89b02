"""A folder's other files have a say in its ids."""

import base64
import importlib
import json
import shutil

import pytest
import sentencepiece
import tiktoken

from tests.support.corpora import prose, write
from tests.support.pipelines import run
from tests.support.split_patterns import KIMI
from tests.support.vocabularies import (
    added,
    all_pairs,
    assert_same,
    hub_folder,
    loaded,
    mistral_as_json,
    mistral_file,
    pairs_in,
    random_texts,
    reference,
    write_tokenizer,
)
from transforms import ConfigError, Encode
from transforms.tokenization import companions, load_tokenizer, references
from transforms.tokenization.file_choice import Needs, find_files
from transforms.tokenization.tokenizer import load_as_used
from transforms.tokenization.vocabulary import spell

MISTRAL = mistral_file("tokenizer.model.v1")
ROBERTA_MAP = {"bos_token": "<s>", "eos_token": "</s>", "mask_token": {"content": "<mask>", "lstrip": True}}
TEXTS = [*random_texts(500), "a zorblax", "zorblax  b<|im_end|> c", prose()[:20_000]]


def folder_of(folder, copies=(), **json_files):
    folder.mkdir(exist_ok=True)
    for name, source in dict(copies).items():
        shutil.copyfile(source, folder / name)
    for name, content in json_files.items():
        write(folder / f"{name}.json", json.dumps(content))
    return folder


def decoder(tokens):
    return {
        str(number): {key: value for key, value in token.items() if key != "id"} for number, token in tokens.items()
    }


def mistral_folder(folder, tokens=(), **config):
    config = {"tokenizer_class": "LlamaTokenizer", "added_tokens_decoder": decoder(dict(tokens)), **config}
    return folder_of(folder, {"tokenizer.model": MISTRAL}, tokenizer_config=config)


def pair_folder(folder, gpt2, **json_files):
    return folder_of(folder, {name: gpt2 / name for name in ("vocab.json", "merges.txt")}, **json_files)


def assert_as_transformers(folder, texts=TEXTS):
    _, auto = references.auto_tokenizer(str(folder))
    assert_same(texts, loaded(folder).encode_batch(texts), auto(texts))


@pytest.mark.parametrize("legacy", [False, True])
def test_a_word_and_an_eos_that_the_config_adds_to_a_model(tmp_path, legacy, monkeypatch):
    # sentencepiece's own description of a .model needs a newer protobuf than Beam allows.
    description = importlib.import_module("transformers.utils.sentencepiece_model_pb2_new")
    monkeypatch.setattr(sentencepiece, "sentencepiece_model_pb2", description, raising=False)
    tokens = {32000: added("zorblax"), 32001: added("<|im_end|>", special=True)}
    folder = mistral_folder(tmp_path, tokens, eos_token="<|im_end|>", legacy=legacy)
    assert loaded(folder).encode("a zorblax", eos=True) == [264, 28705, 32000, 32001]
    assert_as_transformers(folder, [" ".join(filter(None, text.replace("▁", "").split(" "))) for text in TEXTS])
    # On runs of spaces the conversion of transformers 5 is wrong, since it merges in the order of the ids.
    texts = [f"a{' ' * size}value" for size in range(40)]
    expected = sentencepiece.SentencePieceProcessor(model_file=str(MISTRAL)).encode(texts)
    assert_same(texts, loaded(folder).encode_batch(texts), expected)
    # A named .model gives sentencepiece's ids, whatever is beside it.
    assert load_tokenizer(folder / "tokenizer.model").encode("a zorblax", eos=True) == [264, 686, 271, 1231, 897, 2]


def test_a_model_comes_first_where_it_is_the_whole_truth(tmp_path, t5):
    folder = mistral_folder(tmp_path, {2: added("</s>", special=True)}, eos_token="</s>")
    for source, model in [(folder, MISTRAL), (t5, t5 / "spiece.model")]:
        assert loaded(source)._engine.label.file_name.endswith(".model")
        expected = sentencepiece.SentencePieceProcessor(model_file=str(model)).encode(TEXTS)
        assert_same(TEXTS, loaded(source).encode_batch(TEXTS), expected)


def test_another_eos_alone_leaves_a_model_s_ids_as_they_are(tmp_path):
    tokenizer = load_tokenizer(mistral_folder(tmp_path, {32000: added("<end>", special=True)}, eos_token="<end>"))
    assert tokenizer.encode(" a", bos=True, eos=True) == [1, 28705, 264, 32000]
    assert tokenizer.encode("a<end>", special_tokens="match") == [264, 32000]
    assert tokenizer.decode([264, 32000]) == "a<end>"


def saved_as_json(folder, **changes):
    """Puts beside a .model the tokenizer.json that says the same, apart from the changes."""
    return folder_of(folder, tokenizer=mistral_as_json() | changes)


NO_PREFIX = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}


@pytest.mark.parametrize(
    ("changes", "file", "ids"),
    [
        ({}, "tokenizer.model", [22557, 1526]),
        ({"pre_tokenizer": NO_PREFIX}, "tokenizer.json", [16230, 1526]),
        ({"normalizer": {"type": "Lowercase"}}, "tokenizer.json", [6312, 28709, 1526]),
    ],
)
def test_a_tokenizer_json_that_prepares_text_otherwise_than_the_model(tmp_path, changes, file, ids):
    folder = saved_as_json(mistral_folder(tmp_path), **changes)
    assert reference(folder / "tokenizer.json")(["Hello world"]) == [ids]
    tokenizer = load_tokenizer(folder)
    assert (tokenizer._engine.label.file_name, tokenizer.encode("Hello world")) == (file, ids)


def test_a_post_processor_with_other_markers_than_the_model(tmp_path):
    processor = {"type": "BertProcessing", "cls": ["</s>", 2], "sep": ["<unk>", 0]}
    folder = saved_as_json(mistral_folder(tmp_path), post_processor=processor)
    assert load_tokenizer(folder).encode("a", bos=True, eos=True) == [2, 264, 0]


def test_a_config_that_takes_a_model_s_prefix_away(tmp_path):
    assert load_tokenizer(mistral_folder(tmp_path, add_prefix_space=False)).encode("Hello world") == [16230, 1526]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokenizer_config": {"add_prefix_space": False}}, "add_prefix_space"),
        ({"tokenizer_config": {"do_lower_case": True}}, "do_lower_case"),
        ({"tokenizer_config": {"tokenizer_class": "AlbertTokenizer"}}, "changes the text.*AlbertTokenizer"),
        ({"config": {"model_type": "xlm-roberta"}}, "numbers its tokens differently"),
    ],
)
def test_a_setting_that_cannot_be_applied_to_a_model_is_refused(tmp_path, t5, files, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*save_pretrained"):
        load_tokenizer(folder_of(tmp_path, {"spiece.model": t5 / "spiece.model"}, **files))


def test_a_special_token_of_the_folder_can_be_named_as_a_model_s_eos(tmp_path, t5):
    folder = mistral_folder(tmp_path, {32000: added("<|im_end|>", special=True)})
    assert load_tokenizer(folder).encode(" a", eos="<|im_end|>") == [28705, 264, 32000]
    assert run(["a"], Encode(t5, eos="<extra_id_0>"))[0]["input_ids"] == [3, 9, 32099]
    used = find_files(t5, None, Needs.of("text", ["<extra_id_0>"]))
    assert load_as_used(t5, None, used.sha256, [None, "<extra_id_0>"]).sha256 == used.sha256 != loaded(t5).sha256


def test_added_tokens_json_beside_a_pair(tmp_path, gpt2):
    config = {"tokenizer_class": "GPT2Tokenizer"}
    folder = pair_folder(tmp_path, gpt2, added_tokens={"zorblax": 50257}, tokenizer_config=config)
    assert loaded(folder).encode("a zorblax") == [64, 220, 50257]
    assert_as_transformers(folder)


def test_a_token_that_only_the_config_adds_to_a_tokenizer_json(tmp_path, gpt2):
    config = {"tokenizer_class": "GPT2Tokenizer", "added_tokens_decoder": decoder({50257: added("zorblax")})}
    folder = folder_of(tmp_path, {"tokenizer.json": gpt2 / "tokenizer.json"}, tokenizer_config=config)
    assert loaded(folder).encode("a zorblax") == [64, 220, 50257]
    assert_as_transformers(folder)


def test_the_class_says_how_a_pair_splits_text(tmp_path):
    tokens = pairs_in(TEXTS)
    merges = "".join(f"{spell(pair[:1])} {spell(pair[1:])}\n" for pair in tokens[256:])
    write(tmp_path / "merges.txt", "#version: 0.2\n" + merges)
    vocabulary = {spell(token): number for number, token in enumerate([*tokens, b"<|endoftext|>"])}
    folder_of(tmp_path, vocab=vocabulary, tokenizer_config={"tokenizer_class": "Qwen2Tokenizer"})
    assert load_tokenizer(tmp_path).pieces("a\n\nb") == ["a", "ĊĊ", "b"]
    assert_as_transformers(tmp_path)

    folder_of(tmp_path, tokenizer_config={"tokenizer_class": "GPT2Tokenizer"})
    assert load_tokenizer(tmp_path).pieces("a\n\nb") == ["a", "Ċ", "Ċ", "b"]
    folder_of(tmp_path, tokenizer_config={"tokenizer_class": "NextYearTokenizer"})
    with pytest.raises(ConfigError, match='the class "NextYearTokenizer", and tokenbeam does not know how'):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize(
    "config", [{"model_type": "qwen2"}, {"model_type": "new", "tokenizer_class": "Qwen2Tokenizer"}]
)
def test_the_class_may_stand_in_the_model_s_config(tmp_path, gpt2, config):
    assert load_tokenizer(pair_folder(tmp_path, gpt2, config=config)).pieces("a\n\nb") == ["a", "ĊĊ", "b"]


def test_a_model_type_that_is_not_known_is_refused(tmp_path, gpt2):
    with pytest.raises(ConfigError, match='the class "clip"'):
        load_tokenizer(pair_folder(tmp_path, gpt2, config={"model_type": "clip"}))


def test_each_model_type_is_tokenized_as_transformers_would():
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    def family(stem):
        groups = (companions.LIKE_BERT, companions.LIKE_ROBERTA, ("GPT2", "CodeGen"))
        return next((group for group in groups if stem in group), stem)

    theirs = {name: companions.stem_of(TOKENIZER_MAPPING_NAMES[name]) for name in companions._BY_MODEL_TYPE}
    assert {name: family(stem) for name, stem in companions._BY_MODEL_TYPE.items()} == {
        name: family(stem) for name, stem in theirs.items()
    }


@pytest.mark.parametrize("files", [{"config": {"model_type": "roberta"}}, {"special_tokens_map": ROBERTA_MAP}])
def test_roberta_s_pair_has_the_markers_and_the_mask_of_its_tokenizer_json(tmp_path, files):
    roberta = hub_folder("FacebookAI/roberta-base")
    ours, theirs = load_tokenizer(pair_folder(tmp_path, roberta, **files)), loaded(roberta / "tokenizer.json")
    options = {"bos": True, "eos": True, "special_tokens": "match"}
    assert ours.encode("a <mask> b", **options) == theirs.encode("a <mask> b", **options) == [0, 102, 50264, 741, 2]


def test_a_class_s_own_marker_stays_special_in_added_tokens_json(tmp_path, gpt2):
    tokenizer = load_tokenizer(pair_folder(tmp_path, gpt2, added_tokens={"<|endoftext|>": 50256}))
    assert tokenizer.encode("<|endoftext|>", eos=True) == [27, 91, 437, 1659, 5239, 91, 29, 50256]


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_bert_s_vocab_txt_has_the_ids_of_its_tokenizer_json(tmp_path, name):
    bert = hub_folder(name)
    folder_of(tmp_path, {file: bert / file for file in ("tokenizer_config.json", "config.json")})
    write(tmp_path / "vocab.txt", b"\xef\xbb\xbf" + (bert / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    texts, options = [*TEXTS, "a [MASK] b"], {"bos": True, "eos": True, "special_tokens": "match"}
    expected = loaded(bert / "tokenizer.json").encode_batch(texts, **options).to_pylist()
    for source in (tmp_path, tmp_path / "vocab.txt"):
        assert loaded(source).engine == "compiled"
        assert_same(texts, loaded(source).encode_batch(texts, **options), expected)
    assert_as_transformers(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "no config beside it that names a class.*save_pretrained"),
        ({"tokenizer_class": "BertJapaneseTokenizer"}, 'does not know the class "BertJapaneseTokenizer"'),
        ({"tokenizer_class": "BertTokenizer", "never_split": ["a.b"]}, "never_split"),
        ({"tokenizer_class": "BertTokenizer"}, r'lacks the token "\[SEP\]"'),
    ],
)
def test_a_vocab_txt_whose_ids_are_not_certain_is_refused(tmp_path, config, message):
    write(folder_of(tmp_path, tokenizer_config=config) / "vocab.txt", "[UNK]\n[CLS]\na\n")
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(tmp_path)


def test_a_disputed_id_stops_only_the_jobs_that_use_it(tmp_path, gpt2):
    config = {"added_tokens_decoder": decoder({50300: added("<end>", special=True)})}
    folder_of(tmp_path, {"tokenizer.json": gpt2 / "tokenizer.json"}, tokenizer_config=config)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.encode("a", eos=True) == [64, 50256]
    for options in ({"eos": "<end>"}, {"special_tokens": "match"}):
        with pytest.raises(ConfigError, match="said to have the id 50300, and the vocabulary gives it 50257"):
            tokenizer.encode("a", **options)
    with pytest.raises(ConfigError, match="said to have the id 50300"):
        load_tokenizer(folder_of(tmp_path, added_tokens={"zorblax": 50300}))


def test_xlm_r_has_the_ids_of_its_tokenizer_json():
    name = "FacebookAI/xlm-roberta-base"
    tokenizer = load_tokenizer(name)
    assert tokenizer.encode("Hello world", bos=True, eos=True) == [0, 35378, 8999, 2]
    assert tokenizer.sha256 == find_files(hub_folder(name) / "tokenizer.json").sha256


def test_a_model_that_its_class_renumbers_needs_a_tokenizer_json(tmp_path, t5):
    folder_of(tmp_path, {"a.model": t5 / "spiece.model"}, tokenizer_config={"tokenizer_class": "XLMRobertaTokenizer"})
    with pytest.raises(ConfigError, match=r"numbers its tokens differently.*save_pretrained"):
        load_tokenizer(tmp_path)


def test_a_word_that_cannot_be_added_to_a_model_is_refused(tmp_path, t5):
    folder_of(tmp_path, {"spiece.model": t5 / "spiece.model"}, added_tokens={"zorblax": 32000})
    with pytest.raises(ConfigError, match=r'adds the token "zorblax".*save_pretrained'):
        load_tokenizer(tmp_path)


def test_t5_s_extra_ids_match_on_request(t5):
    assert loaded(t5).encode("<extra_id_0>", special_tokens="match") == [32099]
    assert 32099 not in loaded(t5).encode("<extra_id_0>")


def test_the_post_processor_gives_bos_and_eos(tmp_path):
    """As in ModernBERT, whose vocabulary also has an end-of-text marker that it does not use."""
    markers = [added(name, special=True) for name in ("<|endoftext|>", "[CLS]", "[SEP]")]
    single = [{"SpecialToken": {"id": "[CLS]"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "[SEP]"}}]
    ids = {"[CLS]": {"ids": [257]}, "[SEP]": {"ids": [258]}}
    processor = {"type": "TemplateProcessing", "single": single, "special_tokens": ids}
    write_tokenizer(tmp_path, tokens=all_pairs()[:256], added_tokens=markers, post_processor=processor)
    assert load_tokenizer(tmp_path).encode("a", bos=True, eos=True) == [257, 97, 258]
    assert load_tokenizer("google-bert/bert-base-uncased").encode("a", bos=True, eos=True) == [101, 1037, 102]


def test_special_tokens_map_json_gives_the_eos(tmp_path, gpt2):
    pair_folder(tmp_path, gpt2, added_tokens={"<end>": 50257}, special_tokens_map={"eos_token": {"content": "<end>"}})
    assert load_tokenizer(tmp_path).encode("<end>", eos=True) == [27, 437, 29, 50257]


@pytest.mark.parametrize(
    ("config", "eos"),
    [
        ({"eos_token": "<|endoftext|>"}, 50257),
        ({"eos_token": None}, 50257),
        ({"eos_token": "<|endoftext|>", "added_tokens_decoder": decoder({50257: added("<end>", special=True)})}, 50256),
    ],
)
def test_the_map_overrules_only_a_config_that_does_not_list_its_tokens(tmp_path, gpt2, config, eos):
    files = {"added_tokens": {"<end>": 50257}, "special_tokens_map": {"eos_token": "<end>"}}
    pair_folder(tmp_path, gpt2, tokenizer_config={"tokenizer_class": "GPT2Tokenizer", **config}, **files)
    theirs = importlib.import_module("transformers").AutoTokenizer.from_pretrained(tmp_path)
    assert load_tokenizer(tmp_path).encode("", eos=True) == [theirs.eos_token_id] == [eos]


def test_a_rank_file_whose_special_tokens_are_in_the_config(tmp_path):
    ranks, special = {token: rank for rank, token in enumerate(pairs_in(TEXTS))}, {"[BOS]": 70000, "</s>": 70002}
    write(
        tmp_path / "tiktoken.model", b"".join(b"%s %d\n" % (base64.b64encode(token), n) for token, n in ranks.items())
    )
    tokens = decoder({number: added(name, special=True) for name, number in special.items()})
    folder_of(tmp_path, tokenizer_config={"added_tokens_decoder": tokens, "bos_token": "[BOS]"})
    tokenizer = load_tokenizer(tmp_path, pattern=KIMI)
    library = tiktoken.Encoding("test", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)
    expected = [[70000, *library.encode(text, allowed_special="all")] for text in TEXTS]
    assert tokenizer.engine == "compiled"
    assert_same(TEXTS, tokenizer.encode_batch(TEXTS, bos=True, special_tokens="match"), expected)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"added_tokens": {"zorblax": 5}}, 'the id 5 of the added token "zorblax" is that of "&"'),
        ({"added_tokens": {"zorblax": "many"}}, "added_tokens.json: the added token .* lacks an id or a text"),
        ({"added_tokens": ["zorblax"]}, "added_tokens.json must hold a JSON object"),
        ({"tokenizer_config": {"added_tokens_decoder": ["zorblax"]}}, "tokenizer_config.json: the added token"),
    ],
)
def test_small_files_that_are_wrong(tmp_path, gpt2, files, message):
    with pytest.raises(ConfigError, match=message):
        load_tokenizer(pair_folder(tmp_path, gpt2, **files))


def test_small_files_as_notepad_saves_them(tmp_path, gpt2):
    write(pair_folder(tmp_path, gpt2) / "added_tokens.json", '\ufeff{\r\n"zorblax": 50257\r\n}\r\n')
    assert load_tokenizer(tmp_path).encode("zorblax") == [50257]
