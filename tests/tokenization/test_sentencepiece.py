import io
import random

import pytest
import sentencepiece
from hypothesis import given

from tests.support.corpora import prose, sentences, write
from tests.support.vocabularies import TEXTS, assert_same, code_point_texts, hub_folder, loaded, random_texts
from transforms import ConfigError
from transforms.tokenization import load_tokenizer


def check(path, texts, engine="compiled"):
    tokenizer, library = load_tokenizer(path), sentencepiece.SentencePieceProcessor(model_file=str(path))
    assert tokenizer.engine == engine
    assert_same(texts, tokenizer.encode_batch(texts), library.encode(texts))
    assert [tokenizer.pieces(text) for text in texts[:40]] == library.encode(texts[:40], out_type=str)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("Hello world", [8774, 296]),
        ("", []),
        ("   ", []),
        ("a\nb", [3, 9, 3, 115]),
        ("ﬁ①", [361, 536]),
        ("</s>", [3, 2, 87, 7, 3155]),
    ],
)
def test_known_ids(t5, text, ids):
    assert loaded(t5).encode(text) == ids


def test_pieces_and_unknowns(t5):
    assert loaded(t5).pieces("Hello world") == ["▁Hello", "▁world"]
    assert loaded(t5).encode("a 日本 b")[loaded(t5).pieces("a 日本 b").index("日本")] == 2
    assert loaded(t5).decode([8774, 296]) == "Hello world"


def test_markers(t5):
    assert loaded(t5).encode("Hello</s>world", eos=True, special_tokens="match") == [8774, 1, 296, 1]
    with pytest.raises(ConfigError, match="no BOS"):
        loaded(t5).encode("a", bos=True)


@given(text=TEXTS)
def test_t5_equals_the_library(t5, text):
    assert loaded(t5).encode(text) == loaded(t5)._engine._library.encode(text)


def test_t5_on_every_code_point(t5):
    check(t5 / "spiece.model", code_point_texts("a_ _\u0301"))


@pytest.mark.parametrize(
    "model", ["google-t5/t5-small/spiece.model", "FacebookAI/xlm-roberta-base/sentencepiece.bpe.model"]
)
def test_long_documents_that_cross_the_score_reset(model):
    name, _, file = model.rpartition("/")
    text = prose()
    documents = [text[start : start + 300_000] for start in range(0, 600_000, 50_021)]
    library = sentencepiece.SentencePieceProcessor(model_file=str(hub_folder(name) / file))
    assert sum(map(library.get_score, library.encode(documents[0]))) < -300_000
    assert library.encode(documents[0]) != [token for word in library.encode(documents[0].split()) for token in word]
    check(hub_folder(name) / file, [*random_texts(500), *documents, "=" * 200_000])


def train(folder, **options):
    model = io.BytesIO()
    lines = sentences(300) + prose()[:30_000].splitlines() + [text for text in random_texts(100) if "\0" not in text]
    settings = {"vocab_size": 700, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **settings)
    return write(folder / "test.model", model.getvalue())


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byte_fallback": True, "character_coverage": 0.98},
        {"user_defined_symbols": ["<mask>", "Hello", "'s", "\n", "▁the", "中中", "a a", "É"]},
        {"control_symbols": ["!", "<mask>"]},
        {"add_dummy_prefix": False},
        {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
        {"treat_whitespace_as_suffix": True},
        {"split_by_whitespace": False, "split_by_unicode_script": False, "split_by_number": False},
        {"split_digits": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"normalization_rule_name": "nfkc"},
        {"normalization_rule_name": "nmt_nfkc_cf"},
    ],
    ids=lambda options: next(iter(options), "default"),
)
def test_a_model_trained_with_each_option(tmp_path, model_type, options):
    length = 200_000 if model_type == "unigram" else 20_000  # only unigram's ids depend on the text before a word
    texts = [*random_texts(600, seed=str(options)), *sentences(50, seed=1), prose()[:length]]
    check(train(tmp_path, model_type=model_type, **options), texts)


def test_custom_normalisation_rules(tmp_path):
    rules = write(tmp_path / "rules.tsv", "61 73\t20 20 58\n21\t\n2E\t20\n5A\t2581\n")
    check(train(tmp_path, normalization_rule_tsv=str(rules)), random_texts(2000))


@pytest.mark.parametrize("model_type", ["char", "word"])
def test_other_models_run_on_the_library(tmp_path, model_type):
    check(train(tmp_path, model_type=model_type), random_texts(200), engine="library")


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_corrupt_model_is_refused_or_equals_the_library(tmp_path, model_type):
    good, rng, refused = train(tmp_path, model_type=model_type).read_bytes(), random.Random(0), 0
    texts = random_texts(20)
    for attempt in range(120):
        damaged = bytearray(good if attempt % 10 else good[: rng.randrange(len(good))])
        for _ in range(2):
            damaged[rng.randrange(min(len(damaged), rng.choice([12_000, 10**6])))] = rng.randrange(256)
        try:
            tokenizer = load_tokenizer(write(tmp_path / "test.model", bytes(damaged)))
        except ConfigError:
            refused += 1
        else:
            assert_same(texts, tokenizer.encode_batch(texts), tokenizer._engine._library.encode(texts))
    assert refused > 10
