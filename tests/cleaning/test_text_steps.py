"""FilterLanguage, Classify and Redact."""

import gzip
import importlib.metadata
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.cleaning.conftest import applied, reasons, values
from tests.faults.conftest import SMALL_TOKENIZER, texts_in
from tests.support.corpora import jsonl, tar, write
from tests.support.crawls import CHINESE, GERMAN, article, classifier
from tests.support.in_process import write_directly
from transforms import Classify, ConfigError, Encode, FilterLanguage, ReadJsonl, Redact, WriteDataset

TRADITIONAL = "清晨河水上漲，渡船整天停在港口裡。村裡的人站在橋上看著水面，誰也沒有說話。"
HEBREW = "הנהר עלה בבוקר והמעבורת נשארה בנמל כל היום."


def test_each_text_goes_by_its_main_language():
    texts = [
        article(),
        f"{article()}\0\x85\ufffe<",
        GERMAN * 5 + article(0, 1),
        CHINESE,
        TRADITIONAL,
        HEBREW,
        "12 34",
        None,
    ]
    batch = applied(FilterLanguage("EN, he"), texts)
    assert values(batch) == [texts[0], texts[1], HEBREW]
    assert reasons(batch) == {
        "the language is de": 1,
        "the language is zh": 2,
        "the language is unknown": 1,
        "no text": 1,
    }


def test_a_long_text_is_judged_by_all_of_it_and_not_by_its_start():
    texts = [GERMAN * 60 + article(0, 200), article(0, 60) + CHINESE * 200]
    assert values(applied(FilterLanguage("en"), texts)) == texts[:1]


@pytest.mark.parametrize("given", ["english", "eng", "en-US", "eng_Latn"])
def test_an_unknown_code_is_refused(given):
    with pytest.raises(ConfigError, match=r"Did you mean .*en \(English\)"):
        FilterLanguage([given])


def test_a_missing_extra_is_named_at_launch(tokenize, monkeypatch):
    def version(name, installed=importlib.metadata.version):
        return installed("missing" if name in ("pycld2", "fastwarc", "fasttext-predict") else name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    source = write(Path("a.jsonl"), jsonl(["a"]))
    for arguments in (
        [source, "--language", "en"],
        [write(Path("a.warc"), "x")],
        [source, "--classifier", source, "--format=jsonl"],
    ):
        assert 'pip install "tokenbeam[web]"' in tokenize(*arguments, status=2)


def test_workers_get_the_launcher_s_versions():
    from beam_pipelines.runners.source_tree import setup_file

    shipped = Path(setup_file(())).with_name("pyproject.toml").read_text().partition("[project.optional")[0]
    for name in ("duckdb", "fasttext-predict", "fastwarc", "pycld2", "resiliparse"):
        assert f'"{name}=={importlib.metadata.version(name)}"' in shipped


@pytest.fixture
def model():
    return write(Path("model.bin"), classifier())


def test_the_likeliest_label_and_the_score_of_that_or_of_one_that_is_named(model):
    texts = ["a\nriver", "casino", None]
    batch = applied(Classify(model), texts)
    assert values(batch, "label") == ["good", "bad", None]
    sure = pytest.approx(0.982, abs=0.001)  # the softmax of 4 and 0
    assert values(batch, "score") == [sure, sure, None]
    batch = applied(Classify(model, "__label__good", prefix="edu_"), texts)
    assert values(batch, "edu_score") == [sure, pytest.approx(0.018, abs=0.001), None]


def test_a_wrong_model_or_label_is_refused(model):
    with pytest.raises(ConfigError, match=r'no label "god"\. Did you mean "good"'):
        Classify(model, "god").part()
    for content, message in [(classifier()[:-4], "cut short"), (classifier()[:95], "cut short"), (b"", "no fastText")]:
        with pytest.raises(ConfigError, match=message):
            Classify(write(Path("other.bin"), content)).part()
    with pytest.raises(ConfigError, match="does not exist"):
        Classify("absent.bin").part()


def test_the_classifier_s_flags(tokenize, cli, model):
    source = write(Path("a.jsonl"), jsonl(["river", "casino", "casino river river"]))
    flags = [source, "--classifier", model, "--where"]
    assert "--score-of" in tokenize(*flags, "score > 0.5", status=2)
    assert "without __label__" in tokenize(*flags, "label != '__label__bad'", status=2)
    assert 'Nothing uses the new column "label"' in tokenize(*flags[:-1], status=2)
    tokenize(*flags, "score > 0.5", "--score-of", "good")
    tokenize(*flags, "label = 'good' AND score > 0.9", "--format", "parquet", out="sure")
    assert texts_in("out") == ["river", "casino river river"]
    assert pq.read_table("sure/data-00000.parquet", columns=["text", "label"]).to_pylist() == [
        {"text": "river", "label": "good"}
    ]
    assert "match their source" in cli("verify", "out", "--resample", 2)
    write(model, classifier().replace(b"river", b"water"))
    assert "Classify.model" in tokenize(*flags, "score > 0.5", "--score-of", "good", status=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ann.lee+news@mail.ferry.co.uk.", "Write to E."),
        ("<ANN@FERRY.ORG>, 'o'neil@ferry.org' mailto:b_2@x-y.de?subject=a", "<E>, 'E' mailto:E?subject=a"),
        ("josé@bücher.de, иван@почта.рф", "E, E"),
        ("ann%40ferry.org ann&#64;ferry.org ann\\@ferry.org ann＠ferry.org", "E E E E"),
        ("wait...ann@ferry.org.Please call\\nann@ferry.org\\n93.184.216.34", "wait...E.Please call\\nE\\nI"),
        ("Failed login from 18.12.5.7, ip_93.184.216.34 tcp/93.184.216.34", "Failed login from I, ip_I tcp/I"),
        ("请联系ann@ferry.org获取", "请联系E获取"),
        ("Failed login from 93.184.216.34:22, and [151.101.1.69].", "Failed login from I:22, and [I]."),
        ("http://93.184.216.34/a 93.184.216.34-93.184.216.40 ip=93.184.216.34", "http://I/a I-I ip=I"),
        ("Ask 8.8.8.8. My IP is 1.2.3.4", "Ask I. My IP is I"),
        ("地址93.184.216.34。", "地址I。"),
        ("at 2a00:1450:4001:81b::200e: and [2606:4700::1111]:443", "at S: and [S]:443"),
    ],
)
def test_addresses_are_replaced_and_counted(text, expected):
    batch = applied(Redact(), [text, None])
    (found, _), notes = values(batch), batch.notes
    assert found.replace("email@example.com", "E").replace("192.0.2.1", "I").replace("2001:db8::1", "S") == expected
    counts = [found.count("email@example.com"), found.count("192.0.2.1") + found.count("2001:db8::1")]
    assert [notes.get(f"redacted_{kind}_addresses", 0) for kind in ("email", "ip")] == counts


@pytest.mark.parametrize(
    "text",
    [
        "version 23.40.1.77, Version=44.0.30.319, v23.40.1.77, release: 91.0.44.124, numpy==23.40.1.77",
        'AssemblyVersion("4.2.33.1") § 23.2.4.1, Table 21.3.1.2 git@example.org:a/b.git',
        "Python 3.11.2.1 and 2.4.1.0 and 120.0.0.0",
        "Chrome/91.0.44.124 libfoo-64.2.1.5 93.184.216.34.5 1.93.184.216.34",
        "4.1.2.3 Scope, and see Section 23.40.1.77",
        "The server is 192.168.1.20, 10.0.0.1, 127.0.0.1, 224.0.0.251 or 255.255.255.0, not 300.1.2.3",
        "fe80::1 ::1 x[2000::2] 2024:10:11 2024:10:11:12:13 2001:db8::1",
        "@ann react@18.2.0 logo@2x.png a@b user@localhost email@example.com",
        *(unit * 100_000 for unit in ("a", "@", "a@", "1.", "2a00:", "a@b.")),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_address_stays(text):
    batch = applied(Redact(), [text])
    assert (values(batch) == [text], batch.notes) == (True, {})


def test_only_the_kinds_that_are_named():
    assert values(applied(Redact("ip"), ["a@ferry.org 93.184.216.34"])) == ["a@ferry.org 192.0.2.1"]
    with pytest.raises(ConfigError, match='Did you mean "email"'):
        Redact(["e-mail"])


def test_ids_never_keep_an_address_that_the_text_has_lost(tokenize, cli):
    source = write(Path("a.jsonl"), jsonl(["to ann@ferry.org"]))
    with pytest.raises(ConfigError, match='Redact changes the column "text" after its ids were made'):
        write_directly(ReadJsonl(source), Encode(SMALL_TOKENIZER, eos=True), Redact(), WriteDataset("late"))
    tokenize(source, "--format", "parquet", out="with_text")
    tokenize(source, out="only_ids")
    assert "--tokenizer" in cli("tokenize", "with_text", "--redact", "email", "--output", "out", status=2)
    assert "Redact needs text" in tokenize("only_ids", "--redact", "email", status=2)
    tokenize("with_text", "--redact", "email")
    assert texts_in("out") == ["to email@example.com"]


@pytest.mark.parametrize("name", ["1.txt", "1.txt.gz"])
def test_no_member_of_a_tar_keeps_an_address(tokenize, name):
    text = b"to ann@ferry.org"
    members = (name, gzip.compress(text) if name.endswith("gz") else text), ("1.json", '{"c": "ann@ferry.org"}')
    flags = [write(Path("a.tar"), tar(*members)), "--redact", "email", "--format", "webdataset"]
    assert 'the column "json" would keep its addresses' in tokenize(*flags, "--column", "json/c", status=1)
    tokenize(*flags, "--column", name[2:])
    with tarfile.open("out/data-00000.tar") as written:
        content = written.extractfile(name).read()
    assert (gzip.decompress(content) if name.endswith("gz") else content) == b"to email@example.com"


def test_a_classifier_does_not_hide_the_input_s_own_score(tokenize, model):
    rows = [{"text": "river", "score": 1}, {"text": "river too", "score": 5}, {"text": "casino", "score": 5}]
    flags = [write(Path("a.jsonl"), jsonl(rows)), "--classifier", model, "--score-of", "good"]
    assert "--classifier-prefix" in tokenize(*flags, "--where", "score > 0.5", status=2)
    tokenize(*flags, "--classifier-prefix", "my_", "--where", "score > 3 AND my_score > 0.5")
    assert texts_in("out") == ["river too"]
