"""Where and Compute, and their flags."""

import json
import re
import socket
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cleaning.conftest import applied, reasons, values
from tests.faults.conftest import texts_in
from tests.support.corpora import jsonl, parquet, tar, write
from tests.support.pipelines import fails, filtered_of, manifest_of, rejects_of, run
from transforms import Compute, ConfigError, Where
from transforms.operations.sql import expression

ROWS = [
    {"n": 0, "score": 4.5, "url": "https://a.org/?p=1", "meta": {"lang": "en"}, "tags": ["x", "y"], "odd name": 1},
    {"n": 1, "score": 1, "url": "https://b.org/tag/1", "meta": {"lang": "de"}, "tags": [], "odd name": 2},
    {"n": 2, "score": None, "url": "ü", "meta": {"year": 2020}, "tags": [{"k": 1}, "y"], "odd name": 3},
]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("score > 3", [0]),
        ("coalesce(score, 9) > 3 -- a remark", [0, 2]),
        ("url NOT LIKE '%/tag/%'", [0, 2]),
        ("url = 'ü' OR \"odd name\" = 1;", [0, 2]),
        ("meta.lang = 'en'", [0]),
        ("meta.lang LIKE 'd%' OR meta.year > 2000", [1, 2]),
        ("meta->>'lang' = 'de'", [1]),
        ("len(tags) = 2", [0, 2]),
        ("'y' IN tags AND tags[1] = 'x'", [0]),
        ("len([tag FOR tag IN tags IF tag = 'y' AND n = 0]) > 0", [0]),
        ("len(list_filter(tags, lambda tag, i: i > 1)) > 0", [0, 2]),
        ("true", [0, 1, 2]),
    ],
)
def test_it_keeps_the_rows_for_which_it_is_true(condition, kept):
    assert values(applied(Where(condition), ROWS), "n") == kept


def test_false_and_null_are_counted_apart():
    assert reasons(applied(Where("score >\n 3"), ROWS)) == {"score > 3 is false": 1, "score > 3 is null": 1}


@pytest.mark.parametrize("kind", ["float16", "float64"])
def test_nan_is_no_high_score(kind):
    scores = pa.array(np.array([0.5, "nan", 1], kind))
    dropped = Where("score > 0.75").part().compute({"score": scores}, pa.table({"score": scores})).dropped
    assert {reason: list(rows) for reason, rows in dropped.items()} == {
        "score > 0.75 is false": [0],
        "score > 0.75 is null": [1],
    }


def test_a_row_s_verdict_does_not_depend_on_the_types_of_its_neighbours():
    rows = [{"n": n, "score": score} for n, score in enumerate([10, "n/a", 2.5, None, "7", 3.5])]
    batch = applied(Where("score > 3", on_error="reject"), rows)
    assert (values(batch, "n"), [reject.content["n"] for reject in batch.rejects]) == ([0, 5], [1, 4])
    assert values(applied(Where("TRY_CAST(score AS DOUBLE) > 3"), rows), "n") == [0, 4, 5]


def test_a_row_for_which_it_fails_is_a_bad_record():
    rows = [{"n": text} for text in ("5", "x", None, "1", "y")]
    with fails('the SQL "n::INT > 3" fails', "Could not convert string 'x'"):
        applied(Where("n::INT > 3"), rows)
    batch = applied(Where("n::INT > 3", on_error="reject"), rows)
    assert (values(batch, "n"), [reject.content["n"] for reject in batch.rejects]) == (["5"], ["x", "y"])
    assert sum(reasons(batch).values()) == 2


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("score >", "syntax error"),
        ("", "cannot be used"),
        ("lenght(text) > 3", "lenght does not exist"),
        ("a, b", "expected one expression"),
        ("1; SELECT 2", "expected one expression"),
        ("a FROM 'rows.csv'", "expected one expression"),
        ("a WHERE b", "expected one expression"),
        ("score 3", "cannot be used"),
        ("a b", "expected one expression"),
        ("score > avg(score)", "aggregates"),
        ("unnest(tags) = 1", "UNNEST"),
        ("row_number() OVER () < 3", "one row"),
        ("COLUMNS('a') > 1", "one row"),
        ("a > ?", "one row"),
        ("Title = title", "only in case"),
        ("text.lower() = 'a'", "write lower(text)"),
        ("(" * 3000 + "1" + ")" * 3000 + "+", "cannot be used"),
        *((sql, "differ from run to run") for sql in ("random() < 0.5", "uuid() IS NULL", "NOW() > a", "today() > a")),
        *((sql, "differ from run to run") for sql in ("a < current_date", "a > ago(INTERVAL 1 DAY)", "pg_sleep(9)")),
        ("current_setting('home_directory') = ''", "differ from run to run"),
    ],
)
def test_a_mistake_is_refused_at_once(sql, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Where(sql)


def test_it_reads_no_file_and_reaches_no_host(tmp_path):
    import duckdb

    secret = write(tmp_path / "secret.csv", "a\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.csv"
        for place in (secret, url):
            with pytest.raises(ConfigError, match="one row"):
                Compute({"a": f"(SELECT content FROM read_text('{place}'))"})
            with pytest.raises(ConfigError, match="table function"):
                Compute({"a": f"read_text('{place}')"})
        # Whatever got past those checks would meet a database that is closed.
        attempts = [f"FROM read_csv('{secret}')", f"FROM '{url}'", f"COPY (SELECT 1) TO '{tmp_path}/made.csv'"]
        for sql in [*attempts, "LOAD httpfs", "SET enable_external_access = true"]:
            with expression._session() as session, pytest.raises(duckdb.Error, match=r"(?i)disabled|locked|extension"):
                session.execute(sql).fetchall()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_compute_adds_and_replaces_in_order():
    step = Compute({"text": "title || chr(10) || text", "size": "length(text) * 0.5", "hour": "hour(t::TIMESTAMPTZ)"})
    batch = applied(step, [{"title": "A", "text": "bc", "t": "2025-01-01T10:00:00+02:00"}])
    assert [values(batch, name) for name in ("text", "size", "hour")] == [["A\nbc"], [2.0], [8]]


def test_both_take_ordinary_elements():
    rows = [beam.Row(a=n) for n in range(4)]
    assert [(row.a, row.b) for row in run(rows, Where("a % 2 = 1"), Compute({"b": "a * 10"}))] == [(1, 10), (3, 30)]


@pytest.fixture
def scored():
    rows = [{"title": f"T{n}", "body": f"b{n}", "text": f"t{n}", "score": n, "meta": {"on": n < 3}} for n in range(5)]
    return write(Path("a.jsonl"), jsonl(rows))


def test_the_flags_read_the_columns_that_they_name_and_write_only_those_kept(tokenize, scored):
    flags = ["--where", "score > 0", "--where", "meta.on", "--compute", "text=title || chr(10) || body"]
    tokenize(scored, *flags, "--keep", "title", "--format", "parquet")
    assert pq.read_schema("out/data-00000.parquet").names == ["text", "title", "input_ids"]
    assert texts_in("out") == ["T1\nb1", "T2\nb2"]
    assert [(line["position"], line["step"], line["reason"]) for line in filtered_of(Path("out"))] == [
        (1, "Where", "score > 0 is false"),
        (4, "Where", "meta.on is false"),
        (5, "Where", "meta.on is false"),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "scor > 1"], 'No sampled row has the column "scor". Did you mean "score"?'),
        (["--where", 'title = "T1"'], "'single quotes'"),
        (["--where", "title > 1"], "TRY_CAST(score AS DOUBLE)"),
        (["--column", "body", "--compute", "text=title", "--format=jsonl"], 'the text is called "body"'),
        (["--compute", "input_ids=[1]"], "cannot make input_ids"),
        (["--compute", "t=INTERVAL 1 DAY", "--format=jsonl"], "would be an interval"),
        (["--where", "score"], "gives int64, not true or false"),
        (["--compute", "txet=title"], 'Nothing uses the new column "txet"'),
        (["--compute", "title"], "--compute takes NAME=SQL"),
        (["--sample-seed", "1"], "--sample-seed needs --sample"),
    ],
)
def test_a_mistake_that_only_the_data_shows_is_refused_at_launch(tokenize, scored, flags, message):
    assert message in tokenize(scored, *flags, status=2)
    assert not Path("out").exists()


def test_a_column_that_only_late_records_have_is_found(tokenize):
    tokenize(write(Path("a.jsonl"), jsonl(["a"] * 500 + [{"text": "b", "late": True}])), "--where", "late")
    assert texts_in("out") == ["b"]


def test_a_record_whose_text_cannot_be_computed_for_want_of_a_key_is_bad(tokenize):
    source = write(Path("a.jsonl"), jsonl([{"a": "1", "b": "2"}, {"a": "1"}, {"a": "1", "b": None}]))
    tokenize(source, "--compute", "text=a || b", "--on-error", "reject")
    assert [(line["position"], line["kind"]) for line in rejects_of(Path("out"))] == [(2, 'no key "b"')]
    assert [(line["position"], line["reason"]) for line in filtered_of(Path("out"))] == [(3, "no text")]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.parquet", parquet(text=["x", "y"], m=[{"s": 1}, {"s": 5}]), ["--where", "m.s > 3"]),
        ("a.csv", "text,s\nx,10\ny,50\n", ["--where", "s::INT > 30"]),
        (
            "a.tar",
            tar(("1.txt", "x"), ("1.json", "{}"), ("2.txt", "y"), ("2.json", '{"s":5}')),
            ["--where", "json.s > 3"],
        ),
        ("a.tar", tar(("1.txt", "no"), ("1.json", '{"c":"y"}')), ["--compute", "text=json.c"]),
        ("a.txt", "Y", ["--compute", "text=lower(text)"]),
    ],
    ids=["parquet", "csv", "tar", "computed in a tar", "text"],
)
def test_in_each_format(tokenize, name, content, flags):
    tokenize(write(Path(name), content), *flags)
    assert texts_in("out") == ["y"]


def test_sources_of_different_kinds_need_not_all_have_a_column(tokenize):
    write(Path("a.parquet"), parquet(text=["x", "y"], url=["/tag/", "/"]))
    sources = ["--source=b=b.jsonl", "--source=a=a.parquet", "--column=b=body"]
    write(Path("b.jsonl"), jsonl([{"body": "z"}]))
    tokenize(*sources, "--where", "coalesce(url, '') != '/tag/'")
    assert texts_in("out") == ["z", "y"]
    assert 'the text is called "text", and not "body"' in tokenize(*sources, "--where", "body IS NULL", status=2)


def test_a_tar_keeps_its_own_name_for_the_text_and_its_keys(tokenize):
    write(Path("a.tar"), tar(("1.txt", "ann@ferry.org"), ("1.json", '{"s": 5}')))
    sources = ["--source=a=a.tar", f"--source=b={write(Path('b.jsonl'), jsonl(['b']))}"]
    tokenize(*sources, "--redact", "email", "--where", "coalesce(json.s, 9) > 3", "--format", "parquet")
    assert texts_in("out") == ["email@example.com", "b"]
    assert pq.read_schema("out/data-00000.parquet").names == ["text", "sample_key", "file_path", "input_ids"]


def test_on_chats(tokenize):
    chats = [
        {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}] * n} for n in (1, 2)
    ]
    template = write(Path("t.jinja"), "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}")
    flags = ["--chat", "--template", template, "--train-on", "all"]
    tokenize(write(Path("a.jsonl"), jsonl(chats)), *flags, "--where", "len(messages) > 2 AND messages[1].role = 'user'")
    assert [line["position"] for line in filtered_of(Path("out"))] == [1]
    assert "--redact is for plain text" in tokenize("a.jsonl", *flags, "--redact", "email", status=2)


def test_on_a_dataset(tokenize, scored):
    tokenize(scored, "--keep", "score", "--format", "parquet", out="first")
    tokenize("first", "--where", "score >= 3 AND len(input_ids) > 1")
    tokenize("first", "--where", "score = 1", "--compute", "text=upper(text)", out="changed")
    assert (texts_in("out"), texts_in("changed")) == (["t3", "t4"], ["T1"])


def test_the_manifest_keeps_a_url_s_query_so_that_another_is_another_job(tokenize, cli, scored):
    tokenize(scored, "--where", "text != 'https://a.org/?p=1'")
    assert "?p=1" in json.dumps(manifest_of(Path("out"))["config"])
    assert "Where.condition" in tokenize(scored, "--where", "text != 'https://a.org/?p=2'", status=2)
    assert "match their source" in cli("verify", "out", "--resample", 5)
