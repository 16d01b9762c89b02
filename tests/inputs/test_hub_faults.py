"""hf:// paths, when the Hub answers late, wrongly or not at all."""

import dataclasses
import email.utils
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults.conftest import SMALL_TOKENIZER
from tests.inputs.test_hub import (
    LARGE,
    ROOT,
    TEXTS,
    always,
    hub,
    large,
    names,
    no_token_of_the_developer,
    pinned,
    row_groups,
)
from tests.support.corpora import jsonl, read
from tests.support.hub import Answer, error
from transforms import ReadJsonl, ReadParquet, storage
from transforms.errors import ConfigError
from transforms.storage.hub import client
from transforms.tokenization import load_tokenizer

__all__ = ["hub", "large", "no_token_of_the_developer"]


def test_a_link_to_another_server_is_not_followed(hub):
    hub.push("org/corpus", {"a.jsonl": "{}", "b.jsonl": "{}"})
    hub.page_size = 1
    hub.faults["tree"].append(
        lambda answer: Answer(200, {"Link": answer.headers["Link"].replace(hub.url, hub.cdn_url)}, answer.body)
    )
    assert names(ROOT) == ["a.jsonl", "b.jsonl"]


@pytest.mark.parametrize("kind", ["revision", "auth-check", "tree", "resolve", "cdn"])
def test_every_request_is_repeated(hub, monkeypatch, waits, kind):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    hub.push("org/corpus", {"a/1.jsonl": jsonl(TEXTS), "a/2.jsonl": jsonl(["b"])}, access="gated")
    hub.page_size = 1
    hub.faults[kind] += [lambda _: Answer(429)] * 12 + [lambda _: Answer(500), lambda _: Answer(503)]
    assert read(ReadJsonl(pinned(f"{ROOT}/a")), 1500).column("text") == [*TEXTS, "b"]
    assert len(waits) == 14 and waits[0] <= 1 and 5 <= waits[-1] <= 10


@pytest.mark.parametrize(
    ("status", "headers", "least", "most"),
    [
        (429, {"Retry-After": "40"}, 40, 41),
        (503, {"Retry-After": "40"}, 40, 41),
        (429, {"Retry-After": "Thu, 01 Jan 2026 00:01:00 GMT"}, 60, 61),
        (429, {"Retry-After": "soon"}, 0.1, 1),
        (
            429,
            {"RateLimit": '"resolvers";r=0;t=250', "RateLimit-Policy": '"fixed window";"resolvers";q=9;w=300'},
            250,
            251,
        ),
        (502, {"RateLimit": '"resolvers";r=8;t=250'}, 0.1, 1),
    ],
)
def test_it_waits_as_long_as_it_is_told(hub, large, waits, monkeypatch, status, headers, least, most):
    monkeypatch.setattr(client, "time", lambda: email.utils.parsedate_to_datetime("1 Jan 2026 00:00 GMT").timestamp())
    hub.faults["resolve"].append(lambda _: Answer(status, headers))
    assert storage.read_range(large, 10, 5) == LARGE[10:15]
    assert least <= sum(waits) <= most


@pytest.mark.parametrize(
    "fault",
    [
        lambda answer: dataclasses.replace(answer, sent=7),
        lambda answer: dataclasses.replace(answer, sent=7, states_length=False),
        lambda answer: Answer(206, {"Content-Range": f"bytes 0-99/{len(LARGE)}"}, LARGE[:100]),
        lambda answer: Answer(200, body=LARGE, sent=50),
    ],
    ids=["broken", "broken without a length", "another range", "whole and broken"],
)
def test_a_wrong_answer_is_never_taken_for_the_file(hub, large, fault):
    hub.faults["cdn"].append(fault)
    assert storage.read_range(large, 10, 100) == LARGE[10:110]
    hub.faults["cdn"] += [fault] * 100
    with pytest.raises(ConnectionError, match=r"large\.bin failed: The Hub at .* gave no usable answer"):
        storage.read_range(large, 10, 100)


def test_a_listing_is_whole_or_fails(hub):
    hub.push("org/corpus", {"a.jsonl": "{}", "b.jsonl": "{}"})
    hub.page_size = 1
    hub.faults["tree"] += [lambda answer: answer, lambda _: error(404, "EntryNotFound", "Gone")]
    with pytest.raises(FileNotFoundError, match="org/corpus@"):
        names(ROOT)
    hub.faults["tree"] += [
        lambda answer: answer,
        lambda answer: dataclasses.replace(answer, sent=9, states_length=False),
    ]
    assert names(ROOT) == ["a.jsonl", "b.jsonl"]


@pytest.mark.parametrize(
    ("answer", "message", "most_seconds"),
    [
        (Answer(429), r"answered 429 .* try again later\. The limit is higher with a token", 1800),
        (Answer(429, {"Retry-After": "86400"}), "try again in 86,400 s", 0),
        (Answer(503), r"localhost answered 503 \(Service Unavailable\)\.$", 130),
        (Answer(404), r"answered 404 \(Not Found\)\.$", 0),
    ],
)
def test_the_wait_is_bounded_and_a_failure_is_no_reject(hub, waits, answer, message, most_seconds):
    hub.push("org/corpus", {"a.parquet": row_groups()})
    hub.faults["cdn"] += always(answer)
    with pytest.raises(ConnectionError, match=message):
        read(ReadParquet(pinned(ROOT), on_error="reject"))
    assert most_seconds / 2 <= sum(waits) <= most_seconds


@pytest.mark.parametrize(("body", "message"), [(b"<html>Sign in</html>", "is not JSON"), (b"{}", "named no commit")])
def test_an_endpoint_that_is_no_hub(hub, waits, body, message):
    hub.faults["revision"] += always(Answer(200, body=body))
    with pytest.raises(ConfigError, match=message):
        pinned(ROOT)
    assert sum(waits) <= 130


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_ranges_at_the_end_of_a_file(hub, large, serves_ranges):
    hub.serves_ranges = serves_ranges
    assert [storage.read_range(large, len(LARGE) - back, 9) for back in (2, 0)] == [LARGE[-2:], b""]
    assert storage.read_bytes(large) == LARGE


def test_a_large_file_needs_a_server_with_ranges(hub, large, monkeypatch):
    hub.serves_ranges = False
    monkeypatch.setattr(client, "_MAX_BYTES_WITHOUT_RANGES", len(LARGE) - 1)
    with pytest.raises(ConnectionError, match="ignores requests for part of a file"):
        storage.read_range(large, 0, 1)


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve", "cdn"])
def test_every_request_outlasts_a_minute_s_outage(hub, waits, kind):
    hub.push("org/corpus", {"a/1.jsonl": jsonl(TEXTS)})
    hub.faults[kind] += [lambda answer: Answer(503) if sum(waits) < 60 else answer] * 100
    assert read(ReadJsonl(pinned(f"{ROOT}/a"))).column("text") == TEXTS
    assert sum(waits) >= 60


def test_a_file_is_resolved_once_while_its_link_lasts(hub):
    pq.write_table(pa.table({"text": TEXTS * 10}), content := io.BytesIO(), row_group_size=20)
    path = f"{ROOT}@{hub.push('org/corpus', {'a.parquet': content.getvalue()})}/a.parquet"
    assert read(ReadParquet(path), 1500).column("text") == TEXTS * 10
    assert (hub.count("resolve"), hub.count("cdn") > 20) == (1, True)
    hub.faults["cdn"].append(lambda _: Answer(403, body=b"Request has expired"))
    assert read(ReadParquet(path), 1500).column("text") == TEXTS * 10
    assert hub.count("resolve") == 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_redirect_takes_the_token_to_no_other_port_or_host(hub, large, monkeypatch, tmp_path, host):
    monkeypatch.setenv("HF_TOKEN", hub.TOKEN)
    monkeypatch.setattr(client.constants, "HF_HUB_CACHE", str(tmp_path))
    elsewhere = f"{hub.cdn_url.replace('localhost', host)}/{hub.store_on_cdn(LARGE)}"
    hub.faults["resolve"].append(lambda _: Answer(307, {"Location": elsewhere}))
    assert (storage.stat(large).size, storage.read_bytes(large)) == (len(LARGE), LARGE)

    hub.push("org/model", {"tokenizer.json": LARGE})
    hub.faults["resolve"] += always(Answer(307, {"Location": elsewhere}))
    with pytest.raises(ConfigError, match="org/model"):
        load_tokenizer("org/model")
    with client.keeping_token_to_hub():  # as huggingface_hub 1.30 to 2.0 follow that redirect
        client.get_session().head(elsewhere, headers={"Authorization": f"Bearer {hub.TOKEN}"})
    assert {request.authorization for request in hub.requests if request.kind == "cdn"} == {None}


def test_a_tokenizer_outlasts_a_minute_s_outage(hub, waits, monkeypatch, tmp_path):
    monkeypatch.setattr(client.constants, "HF_HUB_CACHE", str(tmp_path))
    hub.push("org/model", {"tokenizer.json": Path(SMALL_TOKENIZER).read_bytes()})
    hub.faults["revision"] += [lambda answer: Answer(503) if sum(waits) < 60 else answer] * 100
    assert load_tokenizer("org/model").vocab_size == load_tokenizer(SMALL_TOKENIZER).vocab_size
    assert sum(waits) >= 60


@pytest.fixture
def converted(hub):
    folders = ["big/partial-train", "big/test", "small/train"]
    hub.push("org/corpus", {f"{folder}/0000.parquet": b"rows" for folder in folders}, "refs/convert/parquet")


@pytest.mark.parametrize(
    "name", ["", "big", "big/train", "*/*/*.parquet", "**/*.parquet", "big/**", "{small,big}", "b*/*train/0000.parquet"]
)
@pytest.mark.parametrize("revision", ["~parquet", "refs%2Fconvert%2Fparquet"])
def test_a_part_of_a_split_is_not_taken_for_all_of_it(converted, revision, name):
    with pytest.raises(ConfigError, match=f"only the start of a split.*name {ROOT}@{revision}/big/partial-train"):
        ReadParquet(f"{ROOT}@{revision}/{name}").part()


@pytest.mark.parametrize(
    "name", ["big/partial-train", "big/partial-train/0000.parquet", "*/partial-*", "big/test", "small", "*/test/*"]
)
def test_a_part_that_is_named_is_read_and_so_is_a_whole_split(converted, name):
    assert len(ReadParquet(f"{ROOT}@~parquet/{name}").part().files) == 1


def test_the_command_refuses_a_part_too(converted, cli, tmp_path):
    flags = ["--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out"]
    assert "only the start of a split" in cli("tokenize", f"{ROOT}@~parquet", *flags, status=2)
