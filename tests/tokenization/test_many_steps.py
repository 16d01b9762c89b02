"""A job may have thousands of steps with one tokenizer, whose files may change before the next job."""

import collections
import json
import os

import pytest

from tests.support.corpora import write
from tests.support.vocabularies import added, all_pairs, write_tokenizer
from transforms import ByteBPEEncode, ChatEncode, storage
from transforms.chat import rendering
from transforms.tokenization import locations, shipping

TEMPLATE = "{% for message in messages %}{{ message.role }}:{{ message.content }}</s>{% endfor %}"
STEPS = pytest.mark.parametrize("step", [ByteBPEEncode, ChatEncode])


def save(folder, pair=b"ab"):
    write_tokenizer(folder, tokens=[*all_pairs()[:256], pair], added_tokens=[added("</s>", special=True)])
    write(folder / "tokenizer_config.json", json.dumps({"eos_token": "</s>", "chat_template": TEMPLATE}))
    return folder


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    """Forgets the tokenizers of other tests, and lets the times of files that were just written count."""
    monkeypatch.setattr(locations, "_remembered", {})
    monkeypatch.setattr(locations, "_SETTLING_SECONDS", -60)


@pytest.fixture
def calls(monkeypatch):
    counts = collections.Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: counts.update([name]) or function(*arguments))

    for owner, name in [(storage, "read_bytes"), (shipping, "build_engine"), (rendering, "Template")]:
        count(owner, name)
    count(locations, "_fetch_from_hub")
    return counts


@STEPS
def test_further_steps_read_and_build_nothing(tmp_path, calls, step):
    first = step(save(tmp_path)).describe()
    assert calls["read_bytes"] == 2
    calls.clear()
    assert all(step(tmp_path).describe() == first for _ in range(50))
    assert not calls


def test_one_launch_asks_the_hub_once_and_the_next_asks_again(calls):
    for launches in (1, 2):
        with storage.one_launch():
            for _ in range(5):
                ByteBPEEncode("openai-community/gpt2").describe()
        assert calls["_fetch_from_hub"] == launches


@STEPS
def test_a_changed_file_is_noticed_though_it_has_the_same_size_and_time(tmp_path, step):
    file = save(tmp_path) / "tokenizer.json"
    before, first = file.stat(), step(tmp_path).part().tokenizer_info
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        save(tmp_path, b"cd")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert step(tmp_path).part().tokenizer_info.sha256 != first.sha256


def test_a_file_that_has_only_just_changed_is_read_again(tmp_path, monkeypatch, calls):
    monkeypatch.setattr(locations, "_SETTLING_SECONDS", 3600)
    save(tmp_path)
    for _ in range(2):
        ByteBPEEncode(tmp_path).describe()
    assert calls["read_bytes"] == 4


def test_a_new_file_is_noticed(tmp_path):
    assert ChatEncode(save(tmp_path)).part().chat_info.template == "tokenizer_config.json"
    write(tmp_path / "chat_template.jinja", TEMPLATE)
    assert ChatEncode(tmp_path).part().chat_info.template == "chat_template.jinja"


def test_the_same_files_keep_the_name_that_each_step_gives_them(tmp_path, calls):
    first = save(tmp_path, b"xy") / "tokenizer.json"
    second = write(tmp_path / "copy.json", first.read_bytes())
    found = [ByteBPEEncode(path).part().tokenizer_info for path in (first, second, first)]
    assert [(info.name, info.file) for info in found] == [(str(path), path.name) for path in (first, second, first)]
    assert calls["build_engine"] == 1
