"""Every Python example in the manual runs, and prints what the manual shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import transforms
from transforms.steps.catalog import step_types

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
# The README's example needs 128 archives, and runs on Prism in the cluster tests.
EXAMPLES = {f"{page.stem}-{n}": it for page in PAGES[1:] for n, it in enumerate(EXAMPLE.findall(page.read_text()))}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, ROOT / "configs/make_samples.py"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, samples, monkeypatch, capsys):
    monkeypatch.chdir(samples)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    code, shown = EXAMPLES[name]
    assert "beam.Pipeline()" not in code  # Beam's default runner would download Prism
    exec(code, {"__name__": "example"})
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(shown.splitlines()) != []


def test_every_option_of_every_transform_is_in_the_manual():
    from transforms.steps.arguments import parameters

    pages = [page.read_text() for page in ROOT.glob("docs/transforms/*.md")]
    for name in step_types():
        (page,) = (page for page in pages if name in re.findall(r"\w+", page.partition("\n")[0]))
        page += (ROOT / "docs/tokenizers.md").read_text() if "tokenizers.md" in page else ""
        assert [it for it in parameters(getattr(transforms, name)) if not re.search(rf"[`( ]{it}[`=]", page)] == [], (
            name
        )


def without_code(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors_of(target), (page, path, anchor)


def test_no_table_has_a_blank_cell():
    rows = [(page.name, line) for page in PAGES for line in without_code(page).splitlines() if line.startswith("|")]
    assert [row for row in rows if re.search(r"(?<!\\)\|\s*\|", row[1])] == []


def test_the_readme_shows_what_make_run_prints(samples, monkeypatch, cli):
    monkeypatch.chdir(samples)
    recipe = re.search(r"^run:.*\n((\t.*\n)+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    commands = [
        line.replace("configs/", f"{ROOT}/configs/") for line in re.findall(r"\$\(BIN\)/tokenbeam (.*)", recipe)
    ]
    printed = "".join(cli(*command.split()) for command in commands).replace(f"{samples}/", "")
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1].splitlines()
    assert len(shown) > 4
    assert [line for line in shown if line.removesuffix(" ...") not in printed] == []
