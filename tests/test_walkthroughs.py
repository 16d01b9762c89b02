"""The walk-throughs run, print what their pages show, and end in settings that fit what they wrote."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support import walkthroughs
from tests.support.corpora import write
from tests.support.pipelines import manifest_of
from tests.support.vocabularies import reference
from tests.support.walkthroughs import SHOWN_FOLDER, WalkthroughError, agrees, blocks_of, follow

PROGRAMS = Path(sys.executable).parent
PAGES = {page.stem: page for page in walkthroughs.PAGES}


def final_output(name, folder):
    return blocks_of(PAGES[name], "text")[-1].replace(SHOWN_FOLDER, str(folder))


def members_of(archives, ending):
    found = {}
    for path in archives:
        with tarfile.open(path) as archive:
            found |= {it.name: archive.extractfile(it).read() for it in archive if it.name.endswith(ending)}
    return found


def test_every_page_has_a_test_here():
    assert set(PAGES) == {"pretraining", "fine-tuning", "captions", "crawl"}


def test_pretraining(tmp_path):
    follow(PAGES["pretraining"], PROGRAMS, tmp_path)
    stems = dict(re.findall(r"--(\w+)-data-path (\S+)", final_output("pretraining", tmp_path)))
    assert list(stems) == ["train", "valid"]
    assert all(Path(f"{stem}.idx").exists() for stem in stems.values())
    written = sum(Path(f"{stem}.bin").stat().st_size for stem in stems.values())
    assert written == 2 * manifest_of(tmp_path / "out/mix")["counts"]["tokens"]
    assert (tmp_path / "mix-report.html").stat().st_size


def test_crawl(tmp_path):
    follow(PAGES["crawl"], PROGRAMS, tmp_path)
    rows = pq.read_table(list(map(str, tmp_path.glob("out/web/*/*.parquet")))).to_pylist()
    assert len(rows) == manifest_of(tmp_path / "out/web")["counts"]["written"] > 100
    assert not any("Home" in row["text"] or "ferry.example" in row["text"] or "/tag/" in row["url"] for row in rows)


def test_fine_tuning(tmp_path, monkeypatch):
    import datasets

    follow(PAGES["fine-tuning"], PROGRAMS, tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    _, loading, config = map(str.strip, final_output("fine-tuning", tmp_path).splitlines())
    exec(loading, script := {"datasets": datasets})
    rows = [*script["dataset"]["train"], *script["dataset"]["val"]]
    assert sum(len(row["seq_lengths"]) for row in rows) == 300 > len(rows)
    assert max(len(row["input_ids"]) for row in rows) <= 256
    assert config.startswith("config = trl.SFTConfig(")


def test_captions(tmp_path, monkeypatch, gpt2):
    follow(PAGES["captions"], PROGRAMS, tmp_path)
    images = members_of(tmp_path.glob("photos-*.tar"), ".ppm")
    del images["000017.ppm"]
    assert members_of(tmp_path.glob("out/captions/*.tar"), ".ppm") == images

    monkeypatch.chdir(tmp_path)
    (loader,) = blocks_of(PAGES["captions"], "py")
    exec(loader, script := {})
    samples = sorted((image.getpixel((0, 0)), ids.tolist(), tags) for image, ids, tags in script["dataset"])
    kept = [n for n in range(100) if n != 17]
    captions = reference(gpt2 / "tokenizer.json")([f"A blue square, shade {n}." for n in kept])
    assert samples == [
        ((n, n, 255), [*ids, 50256], {"quality": n % 4 / 4, "width": 8}) for n, ids in zip(kept, captions, strict=True)
    ]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("a\nb 12, in 9.9 s\nc\n", True),
        ("...\nb 12, in 0.1 s\n...\n", True),
        ("a\n...\nb 12, in 0.1 s\nc\n", True),
        ("a\nb 13, in 1.5 s\nc\n", False),
        ("a\nc\n", False),
        ("a\nb 12, in 1.5 s\n", False),
        ("...\nc\n...\na\n...\n", False),
        ("a\nb ...\nc\n", False),
        ("...\nb 12\n...\n", False),
    ],
)
def test_only_times_and_lines_that_are_left_out_may_differ(shown, expected):
    assert agrees(shown, "a\nb 12, in 1.5 s\nc\n") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\necho a\n```\n\n```text\nb\n```\n", "page.md:1: the page shows\n\nb\n\nbut the block printed\n\na\n"),
        ("```sh\ntrue\n```\n```sh\nfalse\ntrue\n```\n", "page.md:4: the block ended with status 1"),
        ("```sh\nfalse | cat\n```\n", "page.md:1: the block ended with status 1"),
        ("```bash\ntrue\n```\n", "page.md:1: expected a block of sh"),
        ("```sh\ntrue\n```\n```py\n```\n```text\na\n```\n", "page.md:6: expected a block of sh"),
        ("Only words.\n", "page.md has no sh block"),
    ],
)
def test_a_wrong_page_fails(tmp_path, text, message):
    with pytest.raises(WalkthroughError, match=re.escape(message)):
        follow(write(tmp_path / "page.md", text), PROGRAMS, tmp_path)


def test_an_environment_without_tokenbeam_fails(tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    with pytest.raises(WalkthroughError, match="has no tokenbeam"):
        follow(PAGES["captions"], tmp_path, tmp_path)


def test_the_script_needs_only_the_standard_library_and_reports_each_page(tmp_path):
    good = write(tmp_path / "good.md", f"```sh\npwd -P\nls\n```\n\n```text\n{SHOWN_FOLDER}\n```\n")
    bad = write(tmp_path / "bad.md", "```sh\nfalse\n```\n")
    command = [sys.executable, "-S", walkthroughs.__file__, PROGRAMS, bad, good]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, re.findall(r"^\w+\.md: \w+", done.stdout, re.M)) == (1, ["bad.md: FAILED", "good.md: ok"])
