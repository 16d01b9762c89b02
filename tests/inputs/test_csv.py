"""CSV and TSV."""

import csv
import gzip
import io
import random

import pyarrow as pa
import pytest

from tests.support.corpora import read, sentences, write
from transforms import ConfigError, DataError, ReadCsv
from transforms.inputs import csv as csv_reading
from transforms.inputs import csv_header
from transforms.inputs.work_units import WorkUnit
from transforms.storage import stat

CLEAN = 'id,Model Answer,text\n007,a,"two\r\nlines, ""one"" cell"\n008,,plain\n'
ROWS = [
    {"id": "007", "Model Answer": "a", "text": 'two\r\nlines, "one" cell'},
    {"id": "008", "Model Answer": "", "text": "plain"},
]


@pytest.fixture
def reading(tmp_path):
    return lambda content, name="a.csv", **options: read(ReadCsv(write(tmp_path / name, content), **options))


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


@pytest.mark.parametrize("columns", [None, list(ROWS[0])])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + saved(),
        "\ufeff" + saved(quoting=csv.QUOTE_ALL),
        saved(lineterminator="\r"),
        saved(lineterminator="\r\r\n"),
        *(saved(delimiter=delimiter) for delimiter in ";\t|"),
        "sep=:\r\n" + saved(delimiter=":"),
        "\n,,\n" + CLEAN + "  \n\n,,\n",
        CLEAN.replace("id,Model Answer,text", " id,Model Answer ,text "),
        saved(lineterminator=",,\r\n"),
        saved(ROWS[:1]) + "\ufeff" + saved(ROWS[1:], quoting=csv.QUOTE_ALL),
        gzip.compress(CLEAN.encode(), mtime=0),
        'id, "Model Answer", text\n007, a,  "two\r\nlines, ""one"" cell"\n008, , plain\n',
    ],
    ids=range(16),
)
def test_same_as_the_clean_file(reading, content, columns):
    assert reading(content, columns=columns).rows == ROWS


def test_a_row_s_position_is_the_line_on_which_it_starts(reading):
    assert reading('sep=,\n\na,b\n1,"x\n\ny"\n\r\n2,z').positions == [4, 8]


def test_unicode_text_from_excel(reading):
    content = saved(delimiter="\t").encode("utf-16")
    with pytest.raises(DataError, match=r'looks like UTF-16.*encoding="utf-16"'):
        reading(content)
    assert reading(content, encoding="utf-16").rows == ROWS


@pytest.mark.parametrize("columns", [None, ["text"]])
@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("title", ["Export of answers\n", "Export\n\n", "Export,,\n,,\n", "# Export\n# by me\n"])
def test_a_title_above_the_header_is_skipped(reading, title, delimiter, columns):
    result = reading(title.replace(",", delimiter) + saved(delimiter=delimiter), columns=columns)
    assert result.rows == [{name: row[name] for name in columns or row} for row in ROWS]
    assert result.positions[0] == title.count("\n") + 2


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Export, 2024\n" + CLEAN, None),
        ("kind,body\ntext,a\n", ["text"]),
        (",kind,body\n0,text,a\n1,text,b\n", ["text"]),
        (",kind,body\nm1,text,a\nm2,text,b\n", ["text"]),
        (",kind\nm1,text\nm2,image\n", ["text"]),
        ("kind,body\nm1,text,a\nm2,text,b\n", ["text"]),
        ("body\nHello,you\nBye,now\nSo,long\n", None),
    ],
    ids=range(7),
)
def test_what_may_be_a_title_or_the_header_is_refused(reading, content, columns):
    with pytest.raises(DataError, match=r"line 1, .* may not be its header: .*If that is a title, remove") as refusal:
        reading(content, columns=columns)
    assert ("choose one of its columns" in str(refusal.value)) == bool(columns)


def test_a_name_in_another_case(reading):
    assert reading("ID,Text\n1,a\nID,Text\n2,b\n", columns=["text"]).column("text") == ["a", "b"]
    assert reading("Export, 2024\nid,x,TEXT\n1,2,a\n", columns=["text"]).rows == [{"text": "a"}]
    assert reading("Text,text\na,b\n", columns=["text"]).rows == [{"text": "b"}]
    with pytest.raises(DataError, match='No row has the column "text"'):
        reading("Text,TEXT\na,b\n", columns=["text"])


def test_other_lines_above_the_header(reading):
    with pytest.raises(DataError, match='"```csv", may not be its header: the rows from line 2 on have 3 cells'):
        reading(f"```csv\n{CLEAN}```\n")
    with pytest.raises(
        DataError, match="may not be its header: it leaves columns without a name, and line 2 fills them"
    ):
        reading("Details,,Values\n" + CLEAN)


def test_spaces_are_text_unless_the_header_has_them_too(reading):
    assert reading("a,b\n1, x\n").rows == reading('a,"b, c",b\n1, , x\n', columns=["a", "b"]).rows
    assert reading("a,b\n1, x\n").rows == [{"a": "1", "b": " x"}]


def test_one_column(reading):
    assert reading('text\na;b\n\n""\n \n"text"\n\ufeffc\n').column("text") == ["a;b", "", " ", "text", "\ufeffc"]
    assert reading("text\n\ufeffc\n").column("text") == ["\ufeffc"]
    assert reading("text\na;b\nc;d\n", columns=["text"]).column("text") == ["a;b", "c;d"]
    assert reading("x;y\na;b\n", delimiter=",").rows == [{"x;y": "a;b"}]
    with pytest.raises(DataError, match="line 3: the row repeats the header"):
        reading("text\na\ntext\nb\n")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"3", "the row has 1 cell, and the header has 2"),
        (b"3,a,b", 'the row has 3 cells, and the header has 2. A cell that holds "," must be in quotes'),
        (b'3,"Hello" she said', "a quoted cell is not closed, or has a quote in it that is not doubled"),
        (b'3,"a "b" c\nd,e\nf"', "a quoted cell is not closed"),
        (b'3,"open\n4,taken in\n5,"quoted"', "a quoted cell is not closed"),
        (b"3,a\rb", "a cell that is not quoted holds a CR"),
        (b"\xe9,a", "the text is not UTF-8"),
        (b'3,"%s"' % (b"x\n" * 60), "the record is longer than max_record_bytes"),
    ],
    ids=range(8),
)
def test_a_bad_row_has_its_line_and_content(reading, row, reason):
    content = b'id,text\n1,"a\nb"\n\n' + row + b"\r\n2,c\n"
    result = reading(content, columns=["text"], on_error="reject", max_record_bytes=100)
    assert (result.column("text"), result.positions) == (["a\nb", "c"], [2, 6 + row.count(b"\n")])
    (reject,) = result.rejects
    assert (reject["position"], reject["step"]) == (5, "ReadCsv")
    assert reject["content"] == row.decode() if row.isascii() else "base64" in reject["content"]
    with pytest.raises(DataError, match=f"a.csv, line 5: {reason}"):
        reading(content, max_record_bytes=100)


@pytest.mark.parametrize(("limit", "kind"), [(10**6, "an unclosed quote"), (100, "too long")])
def test_an_unclosed_quote_does_not_swallow_the_file_in_silence(reading, small_work_units, limit, kind):
    content = 'id,text\n1,a\n2,"b\n' + "3,c\n" * 1000
    result = reading(content, on_error="reject", max_record_bytes=limit)
    assert result.column("text") == ["a"]
    assert [(reject["position"], reject["kind"]) for reject in result.rejects] == [(3, kind), (None, "damaged file")]
    with pytest.raises(DataError, match="line 3: a quote opens a cell, and the file ends before it closes"):
        reading(content[:16])


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('2,"b' + "\0" * 512 + '\nno,row"\n', "after 16 bytes it has a long run of zero bytes"),
        ("text,id\nb,2\n", "line 3 is a second header, with the columns in another order"),
    ],
    ids=range(2),
)
def test_damage_keeps_the_rows_before_it(reading, rest, cause):
    result = reading("id,text\n1,a\n" + rest, on_error="reject")
    assert (result.column("text"), [reject["position"] for reject in result.rejects]) == (["a"], [None])
    with pytest.raises(DataError, match=f"damaged or unreadable: {cause}"):
        reading("id,text\n1,a\n" + rest)


def test_a_cut_compressed_file_keeps_only_whole_rows(reading):
    rows = [{"id": "1", "text": text} for text in sentences(300)]
    content = gzip.compress(saved(rows).encode())
    for length in (12, len(content) // 2, len(content) - 4):
        result = reading(content[:length], "a.csv.gz", on_error="reject")
        assert (result.rows, [reject["kind"] for reject in result.rejects]) == (
            rows[: len(result.rows)],
            ["damaged file"],
        )
    assert len(result.rows) >= len(rows) - 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,text\na,b\n", 'its header has 2 columns called "text"'),
        ('id,"text\n1,a\n', "its header, on line 1, has a quote, a line end or a zero byte out of place"),
        (b"caf\xe9,text\n", "its header, on line 1, is not UTF-8.*encoding="),
        (",".join(map(str, range(16_385))), "has 16,385 columns, and at most 16,384"),
        ("x" * (2 << 20), "no header ends in its first 1,048,576 bytes"),
        (bytes(4096), "it starts with a long run of zero bytes"),
    ],
    ids=range(6),
)
def test_a_bad_header(reading, content, cause):
    with pytest.raises(DataError, match=cause):
        reading(content)


def test_odd_names_and_files_without_rows(reading):
    assert reading(",text,\n0,a,\n").rows == [{"column_1": "0", "text": "a"}]
    assert reading("x,x,km/h\n1,2,3\n", columns=["km/h"]).rows == [{"km/h": "3"}]
    for content in ("", "\n", "id,text", "\ufeff"):
        assert reading(content)[:3] == ([], [], [])
    with pytest.raises(DataError, match=r'No row has the column "txt".*Did you mean "text"'):
        reading(CLEAN, columns=["txt"])


def test_tsv_whose_quotes_are_text(reading):
    texts = ['"Hello," she said', '"open', 'shut"', '"whole"', 'a 5" disk']
    content = "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts)
    assert reading(content, "a.tsv").column("text") == texts
    with pytest.raises(DataError, match=r"line 2: a quoted cell is not closed.*quoting=False"):
        reading(content, "a.tsv", quoting=True)


def test_tsv_that_can_be_read_in_two_ways(reading):
    content = 'id\ttext\n1\t"open\n2\tshut"\n'
    with pytest.raises(DataError, match=r"line 2: a quoted cell holds lines that look like rows.*quoting=False"):
        reading(content, "a.tsv")
    assert reading(content, "a.tsv", quoting=True).column("text") == ["open\n2\tshut"]
    assert reading(content, "a.tsv", quoting=False).column("text") == ['"open', 'shut"']


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('id\ttext\n1\t"a, b"\n', {}),
        ('id\ttext\r\n1\t"a, b"\r\n2\tc, d\r\n', {}),
        ('1\t"a, b"\n2\tc\n3\td\n', {"header": "id,text"}),
    ],
    ids=range(3),
)
def test_quotes_that_a_cell_of_tsv_does_not_need(reading, content, options):
    with pytest.raises(DataError, match=r"in quotes that it does not need.*quoting=False to keep them"):
        reading(content, "a.tsv", **options)
    assert reading(content, "a.tsv", quoting=False, **options).column("text")[0] == '"a, b"'
    assert reading(content, "a.tsv", quoting=True, **options).column("text")[0] == "a, b"


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ('id\ttext\r\n1\ta\r\n2\t"b, c"\r\n', "b, c"),
        ('"id"\t"text"\n1\t"a"\n', "a"),
        ('id\ttext\n1\t""\n', ""),
        ('id\ttext\n"1"\ta\n', "a"),
        ("id\ttext\n" + "1\ta\n" * 10 + '2\t"""b""\t""c"""\n3\t"d\ne"\n', "d\ne"),
    ],
    ids=["Excel", "R", "polars", "another column", "after the sample"],
)
def test_quotes_of_tsv_that_are_clear(reading, monkeypatch, content, last):
    for module in (csv_reading, csv_header):
        monkeypatch.setattr(module, "SAMPLE_BYTES", 40)
    assert reading(content, "a.tsv", columns=["text"]).column("text")[-1] == last


def test_a_cut_does_not_make_the_quotes_of_tsv_text(reading):
    result = reading('id\ttext\n1\t"a ""b"""\n2\t"cu', "a.tsv", on_error="reject")
    assert (result.column("text"), [reject["position"] for reject in result.rejects]) == (['a "b"'], [3])


def test_bare_quotes_after_the_sample_are_bad_rows(reading, monkeypatch):
    for module in (csv_reading, csv_header):
        monkeypatch.setattr(module, "SAMPLE_BYTES", 20)
    with pytest.raises(DataError, match=r"line 12: .*quoting=False"):
        reading("id\ttext\n" + "1\ta\n" * 10 + '2\t"b" c\n', "a.tsv")


def test_declared_types_parse_the_text(reading):
    content = 'n,x,ok,ids,meta,s\n007, 1.5,TRUE,"[1, 2]","{""a"": 1}",\n,,,,,x\n300,1,true,[],1,\n1,"1,5",true,[a],1,\n'
    types = {"n": "int8", "x": "float32", "ok": "bool", "ids": "list<int16>", "meta": "json", "s": "string"}
    result = reading(content, columns=types, on_error="reject")
    assert result.rows == [
        {"n": 7, "x": 1.5, "ok": True, "ids": [1, 2], "meta": {"a": 1}, "s": ""},
        dict.fromkeys(types) | {"s": "x"},
    ]
    assert result.batches[0].table["n"].type == pa.int8()
    assert [(reject["position"], reject["content"]) for reject in result.rejects] == list(
        enumerate(content.split("\n"), 1)
    )[3:5]
    with pytest.raises(DataError, match='line 4: column "n": value "300" is not an int8'):
        reading(content, columns=types)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"delimiter": delimiter}, "Expected one ASCII character") for delimiter in ("", ";;", '"', "§")),
        ({"header": "a,,b"}, "Expected a name of its own"),
        ({"header": ["a", "a"]}, "Expected a name of its own"),
        ({"columns": {"day": pa.date32()}}, "A cell of CSV cannot be read as date32"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        ReadCsv("a.csv", **options)


def test_files_with_different_headers(tmp_path):
    for name, content in {"a.csv": "x,y\n1,2", "b.csv": "x,y\n\n3,4\n", "c.tsv": "y\tx\n6\t5", "d.csv": "x\n7"}.items():
        write(tmp_path / name, content)
    result = read(ReadCsv(tmp_path, columns=["x", "y"]))
    assert (result.column("x"), result.column("y"), result.positions) == (list("1357"), [*"246", None], [2, 3, 2, 2])


@pytest.mark.parametrize(
    ("width", "row", "count"), [(3000, "1" + "," * 2999, 1500), (1, "1", 600_000), (2, "1", 270_000)]
)
def test_a_batch_is_bounded_in_cells_and_records(tmp_path, width, row, count):
    path = write(tmp_path / "a.csv", ",".join(f"c{n}" for n in range(width)) + "\n" + f"{row}\n" * count)
    reader = ReadCsv(path, columns=["c0"], on_error="reject").part().reader
    sizes = [batch.files[0].read for batch in reader.read(WorkUnit.of_whole(stat(str(path))))]
    assert sum(sizes) == count
    assert max(sizes) <= min(262_144, 3_000_000 // width)


def test_what_python_accepts_is_read_as_python_reads_it(reading, monkeypatch):
    rng, compared = random.Random(2), 0
    monkeypatch.setattr(csv_reading, "batch_records", lambda _: rng.choice([1, 2, 5, 1000]))
    for _ in range(400):
        rows = [
            {name: "".join(rng.choices('é,"\n ', k=rng.randrange(4))) + "x" * (name == "a") for name in "abc"}
            for _ in range(rng.randrange(1, 4))
        ]
        header, end, body = saved(rows, lineterminator="\n").partition("\n")
        if rng.random() < 0.6:
            at = rng.randrange(len(body.rstrip()))
            body = body[:at] + rng.choice(['"', ",", "\n", ""]) + body[at + 1 :]
        body = body.replace("\n", rng.choice(["\n", "\r\n"]))
        result = reading(header + end + body, columns=list("abc"), on_error="reject")
        python, expected, line = csv.reader(io.StringIO(body, newline=""), strict=True), [], 2
        try:
            for cells in python:
                expected.append((line, cells))
                line = python.line_num + 2
        except csv.Error:
            assert result.rejects
            continue
        compared += 1
        found = [(line, list(row.values())) for line, row in zip(result.positions, result.rows, strict=True)]
        assert [row for row in found if "".join(row[1]).strip()] == [
            (line, cells) for line, cells in expected if len(cells) == 3 and "".join(cells).strip()
        ]
        assert {reject["position"] for reject in result.rejects} >= {
            line for line, cells in expected if len(cells) != 3 and "".join(cells).strip()
        }
    assert compared > 200
