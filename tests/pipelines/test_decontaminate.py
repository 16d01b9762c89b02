import concurrent.futures
import gzip
import io
import pickle
import random
import re
import unicodedata

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.build_folding_table import folded
from tests.support.corpora import jsonl, parquet, read, tar, write
from tests.support.pipelines import run
from transforms import ConfigError, DataError, Decontaminate, ReadJsonl
from transforms.data.rejects import Filter
from transforms.operations.decontaminating import operation as decontaminating
from transforms.operations.decontaminating import packing
from transforms.operations.decontaminating.folding import word_folder

QUESTION = "A ferry leaves the harbour at nine and crosses four miles of open water. When does it land?"
FIRST_WORDS = "a ferry leaves the harbour at nine and crosses four miles of open"


@pytest.fixture
def evals(tmp_path):
    return write(tmp_path / "evals.jsonl", jsonl([{"id": "q1", "question": QUESTION, "answer": 10}]))


def matches(step, texts):
    outcome = step.part().compute({"text": pa.array(texts, pa.string())}, pa.table({}))
    found = outcome.listed.get("contaminated", {})
    assert [row for rows in outcome.dropped.values() for row in rows] == list(found)
    return found


def places(step, texts):
    found = matches(step, texts).values()
    return [(match["file"].rpartition("/")[2], match["unit"], match["position"], match["column"]) for match in found]


def words_of(texts):
    offsets, data = word_folder().fold(pa.array(texts), 1 << 30)
    return pa.Array.from_buffers(pa.large_string(), len(texts), [None, offsets, data]).to_pylist()


def refused(message):
    return pytest.raises(ConfigError, match=re.escape(message))


def test_thirteen_words_in_a_row_drop_a_document_and_twelve_do_not(evals):
    words = QUESTION.split()
    texts = [" ".join(words[:12]), f"See: {QUESTION}", None, "", " ".join(words[-13:]), " ".join(words[:13]) + "er"]
    texts.append(" ".join([*words[:9], "about", *words[9:]]))
    found = matches(Decontaminate(evals), texts)
    assert list(found) == [1, 4]
    assert found[1] == {"file": str(evals), "unit": "line", "position": 1, "column": "question", "words": FIRST_WORDS}


@pytest.mark.parametrize(
    ("item", "document", "words"),
    [
        ("One, two; three!", "ONE\r\n\t two---(three)", "one two three"),
        ("one two three", "one\u00a0two\u3000\u200bthree", "one two three"),
        ('"Don\'t go on"', "“Don’t go on…”", "dont go on"),
        ("dont go on", "don't go on", "dont go on"),
        ("well-known fact", "well known_fact", "well known fact"),
        ("café việt Å", "CAFE\u0301 viê\u0323t A\u030a", "cafe viet a"),
        ("Straße οδός ılık", "STRASSE ΟΔΌΣ ILIK", "strasse οδοσ ilik"),
        ("fine office 42", "ﬁne of\u00adfi\u200dce ４２", "fine office 42"),
        ("Acme™ x + 😀 y", "acme x=y", "acme x y"),
        ("东京塔很高", "在东 京，塔很高啊", "东 京 塔 很 高"),
        ("ガスだと思います", "ｶﾞｽだと思いますよ", "カ ス た と 思 い ま す"),
        ("GPU非常快", "gpu 非常快", "gpu 非 常 快"),
        ("ภาษาไทยง่า", "ในภาษาไทยง่าย", "ภ า ษ า ไ ท ย ง า"),
        ("한국 말 시험", unicodedata.normalize("NFD", "한국 말 시험."), "한국 말 시험"),
    ],
)
def test_case_accents_punctuation_and_spacing_do_not_count(tmp_path, item, document, words):
    for number, (one, other) in enumerate([(item, document), (document, item)]):
        step = Decontaminate(write(tmp_path / f"{number}.jsonl", jsonl([one])), ngram=3)
        assert matches(step, [other])[0]["words"] == words


def test_letters_digits_and_the_ends_of_words_count(tmp_path):
    step = Decontaminate(write(tmp_path / "e.jsonl", jsonl(["ab c 12", "कि ता ब"])), ngram=3)
    assert matches(step, ["a bc 12", "ab c 13", "xab c 12", "ab c 123", "ab c 1.2", "का ता ब"]) == {}


def test_every_character_folds_as_its_other_cases_and_forms_do():
    # The table has Unicode 14, so this leaves out what a newer Python knows besides.
    every = [
        letter for letter in map(chr, range(0x20000)) if unicodedata.ucd_3_2_0.category(letter) not in ("Cn", "Cs")
    ]
    texts = [f"x{letter}y" for letter in every]
    expected = words_of(texts)
    for change in (
        str.upper,
        str.lower,
        str.casefold,
        *(lambda text, f=f: unicodedata.normalize(f, text) for f in ("NFC", "NFD")),
    ):
        pairs = zip(every, expected, words_of([change(text) for text in texts]), strict=True)
        # Unicode 16 gave these two an upper case.
        assert [letter for letter, one, other in pairs if one != other and letter not in "ƛɤ"] == []


def test_long_ascii_text_folds_as_the_table_says():
    rng, table = random.Random(0), {code: folded(chr(code)) for code in range(128)}
    pieces = [*map(chr, table), "Word", "Z" * 33, "9" * 70, " " * 70]
    texts = ["".join(rng.choices(rng.sample(pieces, 12), k=rng.randrange(600))) for _ in range(500)]
    assert words_of(texts) == ["".join(f"{word} " for word in text.translate(table).split()) for text in texts]


@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_a_plain_model(tmp_path, seed):
    rng, n = random.Random(seed), [1, 2, 3, 4, 5, 8, 13, 40][seed]
    fragments = [*"abAB7éÉß中あ한😀'’\u0301\u00ad\ufdfa\0", "x" * 15, "x" * 16 + "y", "k" * 700, *" ,\n\u00a0" * 3]
    table = {ord(letter): folded(letter) for letter in "".join(fragments)}

    def text(most):
        return "".join(rng.choices(fragments, k=rng.randrange(most)))

    def ngram_at_start(words):
        thirds = numbers = 0
        for count, word in enumerate(words[: 4 * n], 1):
            numbers = numbers + 1 if word[0] == "7" else 0
            if numbers == count > min(4, n - 1):
                break
            thirds += 0 if numbers > min(4, n - 1) else {"中": 2, "あ": 1}.get(word, 3)
            if thirds >= 3 * n:
                return unicodedata.normalize("NFC", " ".join(words[:count]))
        return None

    def ngrams(text):
        words = text.translate(table).split()
        return filter(None, (ngram_at_start(words[at : at + 4 * n]) for at in range(len(words))))

    records = [{"q": "q", "notes": text(8 * n), "tags": [text(8 * n), text(4)]} for _ in range(20)]
    items = [
        (line, name, item)
        for line, r in enumerate(records, 1)
        for name, texts in [("notes", [r["notes"]]), ("tags", r["tags"])]
        for item in texts
    ]
    first = {ngram: (line, name) for line, name, item in reversed(items) for ngram in ngrams(item)}
    documents = [
        text(rng.choice([3, 40, 900])) + rng.choice(items)[2][rng.randrange(8 * n) :] + text(9) for _ in range(150)
    ]
    hits = [next((ngram for ngram in ngrams(document) if ngram in first), None) for document in documents]

    step = Decontaminate(write(tmp_path / "e.jsonl", jsonl(records)), ngram=n)
    found = {
        row: (match["position"], match["column"], match["words"]) for row, match in matches(step, documents).items()
    }
    assert found == {row: (*first[hit], hit) for row, hit in enumerate(hits) if hit}
    assert 0 < len(found) < len(documents)


def test_a_match_is_found_wherever_a_long_text_is_cut_into_slices(tmp_path):
    item = "один два 三 四 пять шесть"
    step = Decontaminate(write(tmp_path / "e.jsonl", jsonl(["w " * 2040 + item])), ngram=5)
    assert len(matches(step, ["z" * size + " " + item for size in range(4040, 4110)])) == 70


def test_equal_hashes_are_no_match(tmp_path):
    """A polynomial hash modulo 2**64 cannot tell a long Thue-Morse sequence from its complement."""
    one, other = (" ".join(words[n.bit_count() % 2] for n in range(1024)) for words in ("ab", "ba"))
    assert list(matches(Decontaminate(write(tmp_path / "e.jsonl", jsonl([one])), ngram=1024), [other, one])) == [1]


def test_no_ngram_runs_from_one_string_into_the_next(tmp_path):
    record = {"q": "a b c", "a": "d e", "more": {"in keys too": ["f g", {"deep": "h i \ud800 j"}, 7, None]}, "n": 1}
    step = Decontaminate(write(tmp_path / "e.jsonl", jsonl([record, {"n": "k l m"}])), ngram=3)
    assert matches(step, ["b c d e f g h", "in keys too"]) == {}
    assert places(step, ["h i j", "k l m"]) == [("e.jsonl", "line", 1, "more"), ("e.jsonl", "line", 2, "n")]
    assert step.part().job_notes == {"evaluation_items": 2, "short_evaluation_items": 0, "unused_evaluation_files": 0}


def test_a_folder_may_mix_formats(tmp_path):
    nested = pa.array([None, {"texts": ["no", "in a struct"]}])
    mapped = pa.array([[("key of map", "in a map")], None], pa.map_(pa.string(), pa.string()))
    write(tmp_path / "a.jsonl.gz", gzip.compress(b"\n" + jsonl(["in a line"])))
    write(tmp_path / "b/c.parquet", parquet(s=nested, m=mapped, raw=[b"\xff not text here", b"in plain bytes"]))
    write(tmp_path / "d e f.tar", tar(("x y z.txt", "in a member"), ("x y z.json", '{"q": ["in its json"]}')))
    write(tmp_path / "g.txt", "\nin a file\n")
    write(tmp_path / "LICENSE.txt", "terms of use")
    write(tmp_path / "labels.jsonl", jsonl([{"label": 1}]))
    step = Decontaminate(tmp_path, ngram=3)
    texts = ["in a line", "in a struct", "in a map", "in plain bytes", "in a member", "in its json", "in a file"]
    assert places(step, texts) == [
        ("a.jsonl.gz", "line", 2, "text"),
        ("c.parquet", "row", 2, "s"),
        ("c.parquet", "row", 1, "m"),
        ("c.parquet", "row", 2, "raw"),
        ("d e f.tar", "sample", "x y z", "txt"),
        ("d e f.tar", "sample", "x y z", "json"),
        ("g.txt", "line", 2, "text"),
    ]
    assert matches(step, ["key of map", "not text here", "x y z", "d e f", "terms of use"]) == {}
    assert step.part().job_notes["unused_evaluation_files"] == 1
    assert step.part().warnings[-1] == f'No evaluation item is in "{tmp_path}/labels.jsonl".'


def test_every_kind_of_arrow_string_counts(tmp_path):
    columns = {
        "large": pa.array(["a a a"], pa.large_string()),
        "coded": pa.array(["b b b"]).dictionary_encode(),
        "lists": pa.array([[["c c c"]]], pa.large_list(pa.list_(pa.large_string()))),
        "json": pa.array(['{"q": "d d d"}'], pa.json_()),
    }
    pq.write_table(pa.table(columns), content := io.BytesIO())
    step = Decontaminate(write(tmp_path / "e.parquet", content.getvalue()), ngram=3)
    assert [place[-1] for place in places(step, ["a a a", "b b b", "c c c", "d d d"])] == list(columns)


def test_columns_choose_the_fields_and_need_not_be_in_every_file(tmp_path):
    one = write(tmp_path / "1.jsonl", jsonl([{"q": "a b c", "meta": {"hint": "d e f", "url": "g h i"}, "n": 1}]))
    two = write(tmp_path / "2.parquet", parquet(goal=["j k l"], other=["m n o"]))
    step = Decontaminate([one, two], ["q", "meta/hint", "goal"], 3)
    found = places(step, ["a b c", "d e f", "g h i", "j k l", "m n o"])
    assert [place[-1] for place in found] == ["q", "meta/hint", "goal"]
    with refused(
        'in the column "gaol". Did you mean "goal"? The columns that exist: "q", "meta", "n", "goal", "other"'
    ):
        Decontaminate([one, two], "gaol", 3).part()
    with refused('No evaluation record has a string in the column "n".'):
        Decontaminate(one, ["q", "n"], 3).part()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.jsonl", jsonl(["too short", "also short"]), "None of the 2 evaluation items in"),
        ("e.jsonl", b"", "None of the 0 evaluation items in"),
        (
            "e.jsonl",
            jsonl([QUESTION]) + b'{"text": oops}\n',
            "e.jsonl, line 2: broken JSON at byte 10. Decontaminate needs",
        ),
        ("e.jsonl.gz", gzip.compress(jsonl([QUESTION]))[:-20], "Decontaminate needs every evaluation record."),
        ("e.json", b'{\n "question": "cut', "e.json, line 2: broken JSON at column 14"),
        ("e.csv", b"One two,a\nthree,b,c\n", "e.csv, line 2: the row has 3 cells"),
        ("e.parquet", b"PAR1 and no more", "Decontaminate needs every evaluation record."),
        ("e.dat", jsonl([QUESTION]), "e.dat does not tell its format"),
    ],
    ids=["short", "empty", "broken", "cut", "json", "csv", "parquet", "name"],
)
def test_bad_evaluation_files_are_refused_even_if_bad_documents_are_not(tmp_path, name, content, message):
    with refused(message) as caught:
        Decontaminate(write(tmp_path / name, content), on_error="reject").part()
    assert "on_error" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ngram": 0}, "ngram must be from 1 to 10,000, not 0."),
        ({"ngram": "13"}, "ngram must be int"),
        ({"columns": []}, "Name at least one column"),
        ({"path": []}, "path names no evaluation file."),
        ({"path": "no/such/folder"}, "no/such/folder does not exist"),
    ],
)
def test_bad_options(evals, options, message):
    with refused(message):
        Decontaminate(**{"path": evals} | options).part()


@pytest.mark.parametrize(
    ("limit", "most", "unit"),
    [("MAX_TEXTS", 4, "strings"), ("MAX_WORDS", 12, "words"), ("MAX_BYTES", 24, "bytes of text")],
)
def test_the_limits_count_the_long_items_of_all_files(tmp_path, monkeypatch, limit, most, unit):
    write(tmp_path / "a.jsonl", jsonl(["a b c", "d e f", "short"]))
    write(tmp_path / "b.parquet", parquet(text=["g h i", "j k l"]))
    monkeypatch.setattr(packing, limit, most)
    assert len(matches(Decontaminate(tmp_path, ngram=3), ["j k l"])) == 1
    for lower in (most - 1, 1):
        monkeypatch.setattr(packing, limit, lower)
        with refused(f"The evaluation files hold more than {lower} {unit}"):
            Decontaminate(tmp_path, ngram=3).part()


def test_the_items_decide_the_identity_and_their_path_does_not(evals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = Decontaminate(evals.name).describe()
    assert first.record.config == {"path": str(evals)}
    moved = write(tmp_path / "moved.jsonl.gz", gzip.compress(evals.read_bytes()))
    assert Decontaminate(moved).describe().deciding_options == first.deciding_options
    assert places(Decontaminate(moved), [QUESTION])[0][0] == moved.name
    assert Decontaminate(evals, ngram=12).describe().deciding_options != first.deciding_options
    write(evals, evals.read_bytes().replace(b"nine", b"five"))
    assert Decontaminate(evals).describe().deciding_options != first.deciding_options
    assert matches(Decontaminate(evals), [QUESTION]) == {}


def test_workers_get_the_items_as_a_file_and_load_it_once(tmp_path, monkeypatch):
    evals = write(tmp_path / "e.jsonl", jsonl(f"{n} {QUESTION}" for n in range(2000)))
    pickled = pickle.dumps(Decontaminate(evals).part())
    assert len(pickled) < 1000
    evals.unlink()
    loads, load = [], decontaminating.LoadedItems
    monkeypatch.setattr(decontaminating, "LoadedItems", lambda packed: loads.append(1) or load(packed))

    def position_for(number):
        operation = pickle.loads(pickled)
        operation.setup([str(tmp_path / str(number))])
        return operation.compute({"text": pa.array([f"{number} {QUESTION}"])}, pa.table({})).listed["contaminated"][0][
            "position"
        ]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(position_for, range(40))) == list(range(1, 41))
    assert loads == [1]


def test_a_batch_accounts_for_dropped_and_bad_rows(evals, tmp_path):
    rows = [{"body": body} for body in ("clean", 7, QUESTION.upper(), None)]
    (batch,) = read(ReadJsonl(write(tmp_path / "in.jsonl", jsonl(rows)))).batches
    after = Decontaminate(evals, column="body", on_error="reject").part().apply(batch)
    assert after.provenance["position"].to_pylist() == [1, 4]
    assert after.filtered == {Filter("Decontaminate", "contaminated", "ReadJsonl"): 1}
    assert [it.position for it in after.rejects] == [2]
    assert [(match.position, match.matched["words"]) for match in after.listed[:1]] == [(3, FIRST_WORDS)]
    with pytest.raises(DataError, match='line 2: column "body" holds a number, not a string'):
        Decontaminate(evals, column="body").part().apply(batch)


def test_ordinary_elements(evals):
    rows = [beam.Row(text=text, n=n) for n, text in enumerate(["clean", QUESTION, None])]
    assert [(row.text, row.n) for row in run(rows, Decontaminate(evals))] == [("clean", 0), (None, 2)]
    assert run([{"text": QUESTION}, {"text": "clean", "n": 1}], Decontaminate(evals)) == [{"text": "clean", "n": 1}]


def test_the_command_names_a_bad_evaluation_record(cli, tmp_path, evals):
    bad = write(tmp_path / "bad.jsonl", jsonl([QUESTION]) + b"{broken\n")
    flags = ["--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out", "--decontaminate", bad]
    assert f"{bad}, line 2: broken JSON" in cli("tokenize", evals, "--column=question", *flags, status=2)
