import collections
import gzip

import pytest

from tests.support.corpora import read, write
from tests.support.crawls import CHINESE, GERMAN, article, compressed, html, record, response
from tests.support.pipelines import fails
from transforms import ReadWarc
from transforms.inputs.streams import InputStream

TEXT = "The ferry stayed in port."
PAGE = response(html(TEXT))
JAPANESE, RUSSIAN = "川の水が増えて、①番の船は港に残った。", "Река поднялась, и паром остался в порту."


@pytest.fixture
def pages(tmp_path):
    """Reads records, and gives their texts and the reasons for which others were filtered."""

    def call(*records, **options):
        found = read(ReadWarc(write(tmp_path / "a.warc", b"".join(records)), **options))
        reasons = collections.Counter(why.reason for batch in found.batches for why in batch.filtered)
        return found.column("text"), list(reasons)

    return call


@pytest.mark.parametrize(("name", "pack"), [("a.warc", b"".join), ("a.warc.gz", compressed)])
def test_a_row_for_each_page(tmp_path, name, pack):
    about = [record(b"software: made up\r\n", kind) for kind in ("warcinfo", "request", "metadata")]
    found = read(ReadWarc(write(tmp_path / name, pack([*about, response(html(TEXT), "<https://a.org/x>")]))))
    assert found.rows == [
        {"text": TEXT, "url": "https://a.org/x", "date": "2025-01-02T03:04:05Z", "id": "<urn:uuid:1>"}
    ]
    assert found.positions == [4]


def test_a_wet_file_has_its_text_ready(tmp_path):
    records = [record(text.encode(), "conversion", Content_Type="text/plain") for text in (f"<b>\n{GERMAN}", " \n")]
    records.append(record(RUSSIAN.encode("koi8-r"), "conversion", Content_Type="text/plain; charset=koi8-r"))
    found = read(ReadWarc(write(tmp_path / "in/a.warc.wet.gz", compressed(records)).parent))
    assert found.column("text") == [f"<b>\n{GERMAN}", RUSSIAN]


def test_menus_stay_only_if_asked_for(pages):
    assert pages(PAGE, main_content=False)[0][0].split() == ["Home", *TEXT.split(), "Imprint"]


@pytest.mark.parametrize(
    ("text", "encoding", "content_type", "start"),
    [
        (GERMAN.strip() + " “€”", "cp1252", "text/html; charset=ISO-8859-1", ""),
        (JAPANESE, "cp932", 'Text/HTML; Charset="Shift_JIS"', "<meta charset=koi8-r>"),
        (RUSSIAN, "koi8-r", "text/html", "<meta charset=koi8-r>"),
        (RUSSIAN, "cp1251", "text/html; charset=nonsense", "<meta charset=windows-1251>"),
        (CHINESE, "gbk", "text/html", '<meta http-equiv="Content-Type" content="text/html; charset=gb2312">'),
        (CHINESE, "utf-8", "text/html; charset=ISO-8859-1", ""),
        (CHINESE, "utf-8-sig", "application/xhtml+xml", ""),
        (RUSSIAN, "utf-16", "text/html; charset=utf-16", ""),
        (RUSSIAN, "utf-16", "text/html", ""),
        (JAPANESE.replace("①", ""), "iso2022_jp", "text/html; charset=ISO-2022-JP", ""),
    ],
    ids=range(10),
)
def test_encodings(pages, text, encoding, content_type, start):
    assert pages(response((start + html(text)).encode(encoding), content_type=content_type)) == ([text], [])


def test_a_body_that_was_compressed_or_sent_in_chunks(pages):
    body = gzip.compress(html(TEXT).encode())
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    zipped = "Content-Encoding: gzip\r\n"
    records = response(body, http=zipped), response(chunks, http=f"{zipped}Transfer-Encoding: chunked\r\n")
    assert pages(*records) == ([TEXT, TEXT], [])


def test_what_careless_crawlers_store(pages):
    loose = f"HTTP/1.1 200 OK\nContent-Type: text/html\nContent-Encoding: gzip\n\n{html(TEXT)}".encode()
    records = [record(loose, Content_Type="application/http;msgtype=response"), response(html(TEXT), content_type="")]
    assert pages(*records, response(html(TEXT), http="Transfer-Encoding: chunked\r\n")) == ([TEXT] * 3, [])


def test_a_page_that_the_crawler_cut_is_kept_and_counted(tmp_path):
    cut = response(f"<p>{CHINESE}".encode()[:-1], content_type="text/html; charset=utf-8", WARC_Truncated="length")
    found = read(ReadWarc(write(tmp_path / "a.warc", cut)))
    assert (found.column("text"), found.note("pages_truncated_by_the_crawler")) == ([CHINESE[:-1]], 1)


FILTERED = [
    (response(html(TEXT), status=404), "HTTP status 404"),
    (response(b"%PDF", content_type="application/pdf"), "not HTML"),
    (response(b"%PDF", WARC_Identified_Payload_Type="application/pdf"), "not HTML"),
    (record(b"a.org. 60 IN A 192.0.2.1", Content_Type="text/dns"), "not HTML"),
    (record(b"", "revisit"), "a revisit of an earlier page"),
    (response(html(TEXT), WARC_Segment_Number=1), "one of several segments"),
    (response("<script>let a</script>"), "no text"),
    (response("plain", http="Content-Encoding: gzip\r\n"), "a broken HTTP response"),
    (record(b"<html>"), "a broken HTTP response"),
    (response(html(GERMAN).encode("cp1252"), content_type="text/html; charset=utf-8"), "not in its declared encoding"),
    (record(GERMAN.encode("cp1252"), "conversion", Content_Type="text/plain"), "not in its declared encoding"),
    (response("a" * 2_000_001), "larger than max_record_bytes (2,000,000)"),
    (
        response(gzip.compress(bytes(9_000_000)), http="Content-Encoding: gzip\r\n"),
        "larger than max_record_bytes (2,000,000)",
    ),
    *(
        (response(tag * 100_000 + TEXT + "</div>" * 100_000), "the HTML has elements nested over 512 deep")
        for tag in ("<div>", "<DIV/>", "<b id=1>", "<div></span>", "<ul><li>")
    ),
    (response("<div><!--</div>-->" * 100_000), "the HTML has elements nested over 512 deep"),
    (response("<div>" * 500 + "<p>a" * 30_000), "the HTML has too many elements"),
    (response("<br>" * 300_001), "the HTML has too many elements"),
    (response("<select>" + "<option>a" * 20_000), "the HTML has too many elements"),
    (response("<a " + " ".join(f"a{n}" for n in range(100_000))), "the HTML has too many attributes"),
]


@pytest.mark.parametrize(("bad", "reason"), FILTERED, ids=[reason for _, reason in FILTERED])
def test_other_responses_are_filtered_by_reason(pages, bad, reason):
    assert pages(PAGE, bad, PAGE, max_record_bytes=2_000_000) == ([TEXT, TEXT], [reason])


def test_a_long_page_with_tags_left_open_is_no_deep_one(pages):
    sloppy = "<svg>" + "<path d='1 2'/>" * 2000 + "</svg>" + f"<p>{TEXT}<br><img src=a><li><a name=b>" * 2000
    (text,), reasons = pages(response(sloppy), main_content=False)
    assert (text.count(TEXT), reasons) == (2000, [])


@pytest.mark.parametrize("pack", [b"".join, compressed])
def test_a_file_that_is_cut_anywhere_in_a_record_is_damaged(tmp_path, pack):
    records = [response(html(article(n, 1))) for n in range(2)] + [record(b"a: b", "metadata")]
    whole, ends = pack(records), [len(pack(records[:n])) for n in range(1, 4)]
    path = tmp_path / ("a.warc.gz" if pack is compressed else "a.warc")
    for size in sorted({*range(0, len(whole), 7), *(end - n for end in ends for n in range(1, 12))} - set(ends)):
        found = read(ReadWarc(write(path, whole[:size]), on_error="reject"))
        assert [reject["kind"] for reject in found.rejects] == ["damaged file"], size
        assert found.column("text") == [article(n, 1) for n in range(len(found.rows))], size
        assert len(found.rows) >= sum(end <= size for end in ends[:2]), size
    with fails("a.warc", "damaged"):
        read(ReadWarc(path))


@pytest.mark.parametrize("content", [PAGE + bytes(600), PAGE[:-40] + PAGE, b'{"text": "a"}\n'], ids=range(3))
def test_what_is_no_record_is_damage(tmp_path, content):
    with fails("damaged", "is broken"):
        read(ReadWarc(write(tmp_path / "a.warc", content)))


def test_a_failing_network_is_no_damage(tmp_path, monkeypatch):
    def lose_connection(stream, size):
        raise ConnectionError("the connection was lost")

    monkeypatch.setattr(InputStream, "read", lose_connection)
    with pytest.raises(ConnectionError, match="was lost"):
        read(ReadWarc(write(tmp_path / "a.warc", PAGE), on_error="reject"))
