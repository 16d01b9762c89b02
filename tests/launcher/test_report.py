"""`tokenbeam report`: the page is parsed, and its figures are compared with the manifest and the documents."""

import dataclasses
import itertools
import os
import shutil
import statistics
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from beam_pipelines.__main__ import run
from beam_pipelines.commands.report import report
from beam_pipelines.display import lengths
from beam_pipelines.display.report import figures, samples
from tests.chat import job as chats
from tests.chat.conftest import SMOL
from tests.corpus import model
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, parquet, sentences, write
from tests.support.in_process import write_directly
from tests.support.pipelines import data_files, manifest_of
from tests.support.vocabularies import loaded
from transforms import (
    ByteBPEEncode,
    ConfigError,
    DataError,
    ReadJsonl,
    ReadParquet,
    SafeCastKV,
    WriteDataset,
    open_dataset,
)
from transforms.outputs import FORMAT_NAMES

FIRST_RELEASE = SMALL_TOKENIZER.parent
OUR_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "header", "section", "h1", "h2", "h3", "p", "div", "span"),
    *("b", "bdi", "code", "ul", "li", "dl", "dt", "dd", "table", "thead", "tfoot", "tr", "th", "td", "svg", "rect"),
    *("figure", "figcaption", "mark"),
}
OUR_ATTRIBUTES = {
    *("lang", "charset", "http-equiv", "name", "content", "id", "class", "scope", "data-label", "aria-hidden"),
    *("width", "height"),
}
MARKUP = "<script>alert(1)</script><img src=x onerror='a'>\"&amp;{{ 7*7 }}<!--"


@dataclasses.dataclass
class Element:
    tag: str
    attributes: dict
    children: list

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    @property
    def words(self):
        return " ".join(self.text.split())

    def all(self, tag=None, kind=None):
        for child in self.children:
            if isinstance(child, Element):
                if tag in (None, child.tag) and kind in (None, child.attributes.get("class")):
                    yield child
                yield from child.all(tag, kind)

    def by_id(self, id):
        return next((element for element in self.all() if element.attributes.get("id") == id), None)

    def facts(self, id):
        return {next(fact.all("dt")).words: next(fact.all("dd")).words for fact in self.by_id(id).all("div")}

    def table(self, id):
        """Each row's cells by their labels, under the row's heading without its notes."""
        labels, *rows = self.by_id(id).all("tr")
        found = {}
        for row in rows:
            cells = {cell.attributes["data-label"]: cell.words for cell in row.all("td")}
            assert list(cells) == [label.words for label in labels.all("th")][1:]
            heading = itertools.takewhile(
                lambda child: isinstance(child, str) or child.tag != "p", next(row.all("th")).children
            )
            found[Element("", {}, list(heading)).words] = cells
        return found

    def samples(self):
        """The file, the line and the passages of each."""
        for figure in (figure for figure in self.all("figure") if figure.attributes.get("class") != "filtered-example"):
            file, _, position = next(figure.all("p")).text.rpartition(", ")
            yield file, int(position.split()[1]), list(figure.all("div", "text"))


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {}, [])]

    def handle_starttag(self, tag, attributes):
        assert tag in OUR_TAGS and set(dict(attributes)) <= OUR_ATTRIBUTES, (tag, attributes)
        self.open[-1].children.append(element := Element(tag, dict(attributes), []))
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def page_of(folder, samples=5, tokenizer=None):
    report(str(folder), "page.html", samples, tokenizer and str(tokenizer))
    content, parser = Path("page.html").read_bytes().decode(), Parser()
    assert content.replace("\n", "").replace("\t", "").isprintable()
    parser.feed(content)
    (page,) = parser.open
    return page


def encoded(folder, texts, **options):
    source = write(folder / "in.jsonl", jsonl(texts))
    write_directly(ReadJsonl(source), ByteBPEEncode(SMALL_TOKENIZER, eos=True), WriteDataset(folder / "out", **options))
    return folder / "out"


def with_eos(text):
    return loaded(SMALL_TOKENIZER).decode(loaded(SMALL_TOKENIZER).encode(text, eos=True))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    texts = sentences(120, longest=20)
    return encoded(tmp_path_factory.mktemp("plain"), texts, shard_tokens=1000), texts


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    documents = model.write_corpus(folder)
    write(folder / "web/c.jsonl", b'{"text": broken\n{"text": worse\n{"text": 7}\n')
    flags = ["--tokenizer", SMALL_TOKENIZER, "--on-error", "reject", "--max-reject-rate", 0.1, "--workers", 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run(["tokenize", *map(str, [*model.FLAGS, *flags]), "--output", "out"]) == 0
    return folder / "out", documents


def test_a_plain_dataset(plain):
    folder, texts = plain
    page, manifest = page_of(folder), manifest_of(folder)
    tokens, found = manifest["counts"]["tokens"], sorted(map(len, open_dataset(folder)))
    assert page.facts("totals").items() >= {"Documents": "120", "Tokens": f"{tokens:,}"}.items()
    assert page.table("outcomes") == {"Written": {"Records": "120", "Share of those read": "100.0%"}}
    assert page.facts("lengths") == {
        "Shortest": str(found[0]),
        "Median": f"{statistics.median(found):.0f}",
        "Mean": f"{tokens / 120:.1f}",
        "99th percentile": str(found[118]),
        "Longest": str(found[-1]),
    }
    histogram = page.table("histogram")
    assert sum(int(row["Documents"]) for row in histogram.values()) == 120
    assert histogram["32 to 63"]["Documents"] == str(sum(32 <= length < 64 for length in found))
    density, size = page.table("density")["All sources"], manifest["inputs"][0]["bytes"]
    assert (density["Stored bytes"], density["Tokens for each stored byte"]) == (f"{size:,}", f"{tokens / size:#.3g}")
    exact = (tokens - 120) / len("".join(texts).encode())
    assert float(density["Tokens for each byte of text"]) == pytest.approx(exact, rel=0.01)
    assert page.facts("tokenizer")["SHA-256"] == manifest["tokenizer"]["sha256"]
    assert "is not packed" in page.words
    shown = {line: text.text for _, line, (text,) in page.samples()}
    assert len(shown) == 5 and shown == {line: with_eos(texts[line - 1]) for line in shown}
    (policy,) = (meta.attributes["content"] for meta in page.all("meta") if "http-equiv" in meta.attributes)
    assert policy.startswith("default-src 'none'; style-src 'sha256-") and "url(" not in page.text


def test_a_mix_with_duplicates_and_rejects(mixed):
    folder, documents = mixed
    page, manifest = page_of(folder, samples=6), manifest_of(folder)
    counts, outcomes = manifest["counts"], {name: int(row["Records"]) for name, row in page.table("outcomes").items()}
    assert outcomes == {
        "Written": counts["written"] - counts["repeated"],
        **{f"Filtered in {why['step']}: {why['reason']}": why["records"] for why in manifest["filtered"]},
        "Rejected": 3,
    }
    assert sum(outcomes.values()) == counts["read"] and counts["repeated"]
    assert [row["Records"] for row in page.table("rejects").values()] == ["2", "1"]
    assert '{"text": broken' in page.by_id("rejects").text
    assert page.table("splits")["val"]["Documents"] == str(len(open_dataset(folder, "val")))
    expected = model.before_the_mix(documents)
    for source in manifest["sources"]:
        name = source["name"]
        files = [file for file in manifest["inputs"] if file["source"] == name]
        assert page.table("sources")[name] == {
            "Files": str(len(files)),
            "Documents": f"{source['written']:,}",
            "Tokens": f"{source['tokens']:,}",
            "Epochs": f"{source['epochs']:.2f}",
            "Share of train's tokens": f"{source['share']:.1%}",
        }
        assert all(int(cell) == source[label.lower()] for label, cell in page.table("outcomes-by-source")[name].items())
        density, size = page.table("density")[name], sum(file["bytes"] for file in files)
        unmixed = sum(len(document.ids) for document in expected.train + expected.val if document.source == name)
        assert density["Tokens for each stored byte"] == f"{source['tokens'] / size:#.3g}"
        assert density["The same, before the mix"] == f"{unmixed / size:#.3g}"
    by_place = {document.place: document for document in documents}
    shown = {by_place[file, line]: text.text for file, line, (text,) in page.samples()}
    assert sorted(document.source for document in shown) == sorted(2 * list(model.WEIGHTS))
    assert shown == {document: with_eos(document.text) for document in shown}


def test_long_lists_are_cut_and_it_says_so(mixed, monkeypatch):
    monkeypatch.setattr(lengths, "_MOST_SHARDS", 2)
    monkeypatch.setattr(figures, "_MOST_RECORDS_READ", 2)
    monkeypatch.setattr(figures, "_SHOWN_REASONS", 1)
    monkeypatch.setattr(figures, "_SHOWN_SOURCES", 2)
    page, manifest = page_of(mixed[0]), manifest_of(mixed[0])
    shards = [index for index in manifest["indexes"] if index["split"] == "train"]
    documents = sum(index["rows"] for index in shards[:: len(shards) // 2 + 1])
    assert f"a sample: the {documents} documents in 2 of the {len(shards)} shards" in page.by_id("lengths-scope").words
    assert "These counts are of the first 2 of 3." in page.words
    assert list(page.table("sources")) == ["web", "2 smaller sources"]
    assert sum(int(row["Documents"]) for row in page.table("sources").values()) == manifest["counts"]["written"]
    assert sum(int(row["Records"]) for row in page.table("outcomes").values()) == manifest["counts"]["read"]


def test_no_samples_quotes_no_record(mixed):
    page = page_of(mixed[0], samples=0)
    assert not list(page.all("div", "text")) and not list(page.all("figure"))
    assert len(page.table("rejects")) == 2


def test_sources_that_share_files_have_no_stored_bytes(mixed, cli):
    cli("tokenize", mixed[0], "--output", "again", "--workers", 1)
    page, inputs = page_of("again"), manifest_of(Path("again"))["inputs"]
    size = sum({file["path"]: file["bytes"] for file in inputs}.values())
    assert {name: row["Stored bytes"] for name, row in page.table("density").items()} == {
        **dict.fromkeys(model.WEIGHTS, "–"),
        "All sources": f"{size:,}",
    }
    assert {file for file, _, _ in page.samples()} <= {document.file for document in mixed[1]}


def test_packed_chats(tmp_path, cli):
    chats.write_sources(tmp_path)
    cli(*chats.command("out", "--workers", 1))
    page, manifest, dataset = page_of("out"), manifest_of(tmp_path / "out"), open_dataset("out")
    assert page.facts("packing") == {
        "Method": "best fit",
        "Row length": "256",
        "Rows": f"{manifest['pack_rows']:,}",
        "Empty places": f"{manifest['pack_rows'] * 256 - manifest['counts']['tokens']:,}",
        "Waste": f"{manifest['pack_waste']:.3%}",
    }
    assert page.facts("totals")["Trained tokens"] == f"{manifest['mask']['trained_tokens']:,}"
    rows = {tuple(dataset.source(row).values()): row for row in range(len(dataset))}
    shown = list(page.samples())
    assert len(shown) == 5
    for file, position, (text,) in shown:
        row = rows[file, position]
        runs = itertools.groupby(zip(dataset[row], dataset.loss_mask(row), strict=True), lambda pair: pair[1])
        assert [(span.attributes["class"], span.text) for span in text.children] == [
            ("trained" if on else "untrained", loaded(SMOL).decode(id for id, _ in run)) for on, run in runs
        ]


@pytest.mark.parametrize("format", ["olmo", "mds", "trl", "megatron_bridge", "parquet", "webdataset", "jsonl"])
def test_a_mask_breaks_no_character(tmp_path, format):
    ids = loaded(SMALL_TOKENIZER).encode("x😀y")
    assert len(ids) == 6
    source = write(tmp_path / "in.parquet", parquet(input_ids=[ids], loss_mask=[[0, 0, 0, 1, 1, 0]]))
    write_directly(ReadParquet(source), WriteDataset(tmp_path / "out", format=format))
    ((_, _, (text,)),) = page_of("out", tokenizer=SMALL_TOKENIZER).samples()
    runs = [(span.attributes["class"], span.text) for span in text.children]
    assert runs == [("untrained", "x"), ("trained", "😀"), ("untrained", "y")]


@pytest.mark.parametrize("format", FORMAT_NAMES)
def test_a_long_document_keeps_its_ends(tmp_path, format):
    texts = ["short", f"<{'😀' * 400}>!", "brief"]
    page = page_of(encoded(tmp_path, texts, format=format, pack={"length": 128, "method": "best_fit"}))
    shown = {line: [passage.text for passage in passages] for _, line, passages in page.samples()}
    assert shown == {1: [with_eos("short")], 2: ["<" + "😀" * 74, with_eos("😀" * 49 + ">!")], 3: [with_eos("brief")]}
    assert "1,104 tokens left out" in page.words


@pytest.mark.parametrize(("format", "can_skip"), [("megatron", True), ("parquet", False)])
def test_only_the_start_of_a_shard_is_drawn_from_unless_it_can_be_skipped(tmp_path, monkeypatch, format, can_skip):
    monkeypatch.setattr(samples, "_TOKENS_WITHIN_REACH", 100)
    page = page_of(encoded(tmp_path, [f"{n:09}" for n in range(100)], format=format))
    assert [line for _, line, _ in page.samples()] == ([11, 31, 51, 71, 91] if can_skip else [2, 4, 6, 8, 10])


@pytest.mark.parametrize("format", ["parquet", "webdataset", "jsonl"])
def test_ids_that_were_left_out(tmp_path, format):
    page = page_of(encoded(tmp_path, ["one", "two"], format=format, columns=["text"]))
    assert "left the ids out" in page.words and not list(page.samples())


def test_ids_without_a_tokenizer(tmp_path):
    source = write(tmp_path / "in.jsonl", jsonl([{"input_ids": [5, 60000, 7]}]))
    write_directly(ReadJsonl(source), WriteDataset(tmp_path / "out"))
    page = page_of("out")
    assert "names no tokenizer" in page.words
    assert [text.words for _, _, (text,) in page.samples()] == ["5 60000 7"]
    assert list(page.table("density")["All sources"]) == ["Stored bytes", "Tokens for each stored byte"]
    with pytest.raises(ConfigError, match="cannot be decoded: 60000 is not an id"):
        page_of("out", tokenizer=SMALL_TOKENIZER)


def test_nulled_cells_and_no_ids(tmp_path):
    source = write(tmp_path / "in.parquet", parquet(label=["1", "<b>", "3"]))
    cast = SafeCastKV({"label": "int8"}, on_error="set_null")
    write_directly(ReadParquet(source), cast, WriteDataset(tmp_path / "out", format="parquet"))
    page = page_of("out")
    assert "has no token ids" in page.words and page.by_id("histogram") is None
    assert list(page.table("sources").values()) == [{"Files": "1", "Documents": "3", "Share of documents": "100.0%"}]
    assert list(page.table("nulled").values()) == [{"Records": "1"}]
    assert '{"label": "<b>"}' in page.by_id("nulled").text
    assert page.facts("notes") == {"cells set null": "1"}


@pytest.mark.parametrize("job", ["plain", "arranged", "archive"])
def test_a_dataset_of_the_first_release(job):
    manifest = manifest_of(FIRST_RELEASE / job)
    assert "These are ids" in page_of(FIRST_RELEASE / job).words
    page = page_of(FIRST_RELEASE / job, samples=2, tokenizer=SMALL_TOKENIZER)
    assert page.table("sources")["all inputs"]["Tokens"] == str(manifest["counts"]["tokens"])
    assert sum(int(row["Records"]) for row in page.table("outcomes").values()) == manifest["counts"]["read"]
    assert [next(figure.all("div")).text.endswith(with_eos("")) for figure in page.all("figure")] == [True, True]
    if job == "arranged":
        rows = sum(-(-index["tokens"] // 32) for index in manifest["indexes"])
        wanted = {"Method": "end to end", "Rows": str(rows), "Waste": f"{1 - 843 / (rows * 32):.3%}"}
        assert page.facts("packing").items() >= wanted.items()


def test_text_from_the_data_stays_text(tmp_path):
    name = "<a href=x>\n\u202e.jsonl"
    text = f"\n  {MARKUP}</div>\t\r\x00\x1b[2J\u202e https://example.com/ \n"
    source = write(tmp_path / name, jsonl([text]) + MARKUP.encode() + b"\n")
    reader = ReadJsonl(source, on_error="reject", source=MARKUP)
    writer = WriteDataset(tmp_path / "out", max_reject_rate=1)
    write_directly(reader, ByteBPEEncode(SMALL_TOKENIZER, eos=True), writer)
    renamed = (tmp_path / "out").rename(os.fsdecode(b"<i>&lt;\xff"))
    page, spelled_name = page_of(renamed), rf"{tmp_path}/<a href=x>\n\u202e.jsonl"
    assert next(page.all("h1")).text == r"<i>&lt;\udcff"
    assert list(page.table("sources")) == [MARKUP]
    assert list(page.table("files")) == [spelled_name]
    assert next(page.by_id("rejects").all("div", "text")).text == MARKUP
    ((file, _, (shown,)),) = page.samples()
    assert file == spelled_name
    assert shown.text == with_eos(f"\n  {MARKUP}</div>\t\\r\\x00\\x1b[2J\\u202e https://example.com/ \n")


def test_it_writes_the_same_page_again_and_needs_no_beam(plain, tmp_path, cli):
    folder, path = plain[0], tmp_path / "out-report.html"
    before = data_files(folder)
    assert cli("report", folder) == f"{path}\n"
    first = path.read_bytes()
    path.write_bytes(first[:100])
    code = "import sys; from beam_pipelines.__main__ import run; run(sys.argv[1:]); print('apache_beam' in sys.modules)"
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.check_output([sys.executable, "-c", code, "report", folder], env=environment, text=True)
    assert printed == f"{path}\nFalse\n"
    assert (path.read_bytes(), os.listdir(), data_files(folder)) == (first, [path.name], before)


@pytest.mark.parametrize("content", ["", "<!DOCTYPE html>\n<p>My own page, which is longer than a signature.</p>"])
def test_it_replaces_no_other_file(plain, tmp_path, content):
    path = write(tmp_path / "out-report.html", content)
    for output in None, str(tmp_path):
        with pytest.raises(ConfigError, match="exists and is not a report of tokenbeam"):
            report(str(plain[0]), output, 5, None)
    assert path.read_text() == content


def test_it_never_writes_into_the_dataset(plain, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(plain[0])
    with pytest.raises(ConfigError, match="is in the dataset"):
        report(str(plain[0]), "link/_index/page.html", 5, None)
    monkeypatch.chdir(plain[0])
    with pytest.raises(ConfigError, match="is in the dataset"):
        report(".", None, 5, None)


def test_a_damaged_dataset_leaves_the_earlier_report(plain, tmp_path):
    folder = shutil.copytree(plain[0], tmp_path / "copy")
    page_of(folder)
    earlier = Path("page.html").read_bytes()
    (folder / manifest_of(folder)["files"][0]["path"]).unlink()
    with pytest.raises(DataError, match="is damaged"):
        page_of(folder)
    assert Path("page.html").read_bytes() == earlier
