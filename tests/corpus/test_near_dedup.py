"""Which documents near-deduplication drops."""

import json
import random

import pyarrow as pa
import pytest

from tests.chat.conftest import SMOL
from tests.chat.job import turns
from tests.corpus import near_model as model
from tests.corpus.near_model import audit, edited, lines_of, made_up, passages
from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, parquet, tar, write
from tests.support.in_process import write_directly
from tests.support.pipelines import data_files, fails, manifest_of, run
from transforms import ByteBPEEncode, ConfigError, MapBatches, ReadJsonl, WriteDataset, storage
from transforms.inputs import work_units
from transforms.passes import base
from transforms.passes.dedup import exchange


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture(params=[1 << 20, 6000], ids=["one batch", "many batches"])
def batches(request, monkeypatch):
    monkeypatch.setattr(work_units, "_MB", request.param)


def deduplicated(folder, rows, similarity=0.8, **settings):
    writer = WriteDataset(folder / "out", "jsonl", dedup={"similarity": similarity, **settings}, overwrite=True)
    write_directly(ReadJsonl(write(folder / "a.jsonl", jsonl(rows))), writer)
    return folder / "out"


def drops(folder):
    """The line of each document that was dropped, with that of the kept one."""
    return {line["position"]: line["matched"]["position"] for line in lines_of(folder)}


def test_real_text_with_edited_copies_against_comparing_every_pair(tmp_path, rng, batches):
    texts = passages(150)
    for _ in range(750):
        texts.append(edited(rng.choice(texts), rng, rng.randrange(6)))
    rng.shuffle(texts)
    found = audit(out := deduplicated(tmp_path, texts), texts)
    share, count = found.recall(0.9)
    assert share >= 0.99 and count > 250
    kept = [json.loads(line)["text"] for line in (out / "data-00000.jsonl").read_bytes().splitlines()]
    assert kept == [text for number, text in enumerate(texts) if number not in found.dropped]
    assert manifest_of(out)["filtered"] == [
        {"step": "dedup", "reason": "near-duplicate", "records": len(found.dropped)}
    ]


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.8, 0.95])
def test_nine_in_ten_are_dropped_at_the_threshold_and_none_just_below(tmp_path, rng, threshold):
    texts = passages(200)
    at = [model.copy_at(text, threshold, rng) for text in texts]
    share, count = audit(deduplicated(tmp_path, texts + at, threshold), texts + at, threshold).recall(threshold)
    assert share >= 0.9 and count == 200
    below = [f"{text} {made_up(rng, 2)}" for text in at]
    assert all(line - kept != 200 for line, kept in drops(deduplicated(tmp_path, texts + below, threshold)).items())


@pytest.mark.parametrize(("step", "is_shuffled"), [(1, False), (10, False), (2, True)])
def test_a_chain_keeps_documents_all_along_its_length(tmp_path, rng, batches, step, is_shuffled):
    texts, places = model.chain(1000, step, 100 + 10 * step), list(range(1000))
    if is_shuffled:
        rng.shuffle(places)
    texts = [texts[place] for place in places]
    found = audit(deduplicated(tmp_path, texts), texts)
    kept = {place // 50 for number, place in enumerate(places) if number not in found.dropped}
    assert kept == set(range(20))
    assert found.recall(0.9)[0] >= 0.99


def test_pages_of_one_template_are_kept_and_their_copies_are_not(tmp_path, rng, batches):
    template = made_up(rng, 150)
    pages = [f"{template} {made_up(rng, 25)}" for _ in range(200)]
    texts = pages + [f"{page} {made_up(rng, 3)}" for page in pages[100:]] + pages[150:]
    assert drops(deduplicated(tmp_path, texts)) == {201 + n: 101 + n for n in range(100)} | {
        301 + n: 151 + n for n in range(50)
    }


def test_near_copies_of_one_page_cost_one_copy_for_each_batch(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(work_units, "_MB", 6000)
    sent, real = [], exchange._stage_for_sorting
    monkeypatch.setattr(exchange, "_stage_for_sorting", lambda to, tables: sent.extend(tables) or real(to, tables))
    page = made_up(rng, 200)
    texts = [f"{page} {rng.randrange(20)} {number}" for number in range(500)]
    assert drops(deduplicated(tmp_path, texts)) == dict.fromkeys(range(2, 501), 1)
    assert 10 < sum(map(len, sent)) <= (tmp_path / "a.jsonl").stat().st_size // 48_000 + 1


def test_sorts_of_several_rounds_and_divided_requests_change_nothing(tmp_path, rng, monkeypatch, small_work_units):
    texts = model.crawl(rng)[:150]
    expected = data_files(deduplicated(tmp_path, texts))
    monkeypatch.setattr(base, "TASK_BYTES", 5000)
    monkeypatch.setattr(exchange, "_ASKING_AT_ONCE", 2)
    created, real_create = [], storage.create
    monkeypatch.setattr(storage, "create", lambda path, scratch: created.append(path) or real_create(path, scratch))
    (tmp_path / "out").rename(tmp_path / "before")
    assert data_files(deduplicated(tmp_path, texts)) == expected
    for sort in ("ask_for_first", "ask_for_several", "by_holder", "by_asking"):
        assert sum(f"/passes/dedup/sort-{sort}" in path for path in created) > 2


SENTENCE = "The ferry stayed in port on day 12 of the flood"


@pytest.mark.parametrize(
    ("first", "second", "similarity"),
    [
        (SENTENCE, f"  {SENTENCE.upper().replace(' ', ', ')}!", 1),
        ("Crème brûlée isn't served on Sundays", "creme brulee isnt served on sundays", 1),
        (SENTENCE, SENTENCE.replace("12", "13"), None),
        (SENTENCE, f"{SENTENCE} again", 7 / 8),
        ("今天的渡轮因为洪水停在港口里", "今天的渡轮因为洪水停在港口里面。", 10 / 11),
        ("go " * 50, "go " * 5, 1),
        ("only four words here", "only four words here", 1),
        ("only four words here", "Only four words here", None),
        ("!!!", "???", None),
        ("", "", 1),
        (None, None, None),
    ],
)
def test_the_similarity_is_of_runs_of_five_folded_words(tmp_path, first, second, similarity):
    out = deduplicated(tmp_path, [{"text": "x", "body": body} for body in (first, "other", second)], by="body")
    assert [line["matched"]["similarity"] for line in lines_of(out)] == ([similarity] if similarity else [])
    assert manifest_of(out)["notes"] == ({} if first is not None else {"rows_without_dedup_key": 2})


def test_a_held_out_document_is_kept_before_any_in_train(tokenize, tmp_path, rng, small_work_units):
    texts = passages(40)
    write(tmp_path / "in/train.jsonl", jsonl(texts))
    write(tmp_path / "in/validation.jsonl", jsonl([f"{text} more" for text in (*texts[:10], texts[0])]))
    assert "read 51 = written 40 + filtered 11" in tokenize("in", "--near-dedup", "--input-splits", "keep")
    lines = lines_of(tmp_path / "out")
    assert [(line["file"].rpartition("/")[2], line["position"]) for line in lines] == [
        *(("train.jsonl", number) for number in range(1, 11)),
        ("validation.jsonl", 11),
    ]
    assert {line["matched"]["file"] for line in lines} == {str(tmp_path / "in/validation.jsonl")}


def test_a_split_by_hash_leaves_no_near_copy_of_a_held_out_document_in_train(tokenize, tmp_path, rng, batches):
    texts = [f"{text} {number}" for number in range(4) for text in passages(50)]
    flags = [write(tmp_path / "a.jsonl", jsonl(texts)), "--format", "jsonl", "--split", "val=0.2", "--shuffle", 1]
    tokenize(*flags, out="all")
    tokenize(*flags, "--near-dedup")

    def passages_in(folder):
        rows = map(json.loads, (tmp_path / folder / "data-00000.jsonl").read_bytes().splitlines())
        return sorted(row["text"][:-2] for row in rows)

    assert passages_in("out/val") == sorted(set(passages_in("all/val")))
    assert passages_in("out/train") == sorted(set(passages(50)) - set(passages_in("all/val")))


def test_sources_of_other_kinds_and_columns(tokenize, tmp_path):
    one, other = passages(2)
    write(tmp_path / "web.jsonl", jsonl([one]))
    write(tmp_path / "code.parquet", parquet(content=[other, f"{one} more"]))
    write(tmp_path / "books.tar", tar(('b"1.txt', f"{other} more")))
    sources = [f"--source={name.partition('.')[0]}={name}" for name in ("web.jsonl", "code.parquet", "books.tar")]
    tokenize(*sources, "--column", "code=content", "--column", "books=txt", "--near-dedup")
    assert drops(tmp_path / "out") == {2: 1, 'b"1': 1}


def test_ordinary_elements(tmp_path):
    run([SENTENCE, "b", f"{SENTENCE} again"], WriteDataset("out", "jsonl", dedup={"similarity": 0.8}))
    assert manifest_of(tmp_path / "out")["counts"]["written"] == 2


@pytest.mark.parametrize("format", ["megatron", "parquet"])
@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_an_earlier_dataset_with_or_without_its_text(tokenize, tmp_path, rng, t5, format, kind):
    texts = [" ".join(rng.choices(SENTENCE.split()[:7], k=100)) for _ in range(30)]
    texts += [f"{text} port {text[-30:]}" for text in texts[::2]]
    flags = ["--tokenizer", SMALL_TOKENIZER if kind == "bytes" else t5]
    tokenize(write(tmp_path / "a.jsonl", jsonl(texts[:35])), "--format", format, *flags, out="first")
    tokenize("first", write(tmp_path / "b.jsonl", jsonl(texts[35:])), "--near-dedup", *flags)
    expected = [model.similarity(text, texts[2 * number]) for number, text in enumerate(texts[30:])]
    assert [line["matched"]["similarity"] for line in lines_of(tmp_path / "out")] == expected
    assert {line["matched"]["file"] for line in lines_of(tmp_path / "out")} == {str(tmp_path / "a.jsonl")}


def test_ids_whose_tokenizer_has_moved(tokenize, cli, tmp_path):
    tokenizer = write(tmp_path / "old/tokenizer.json", SMALL_TOKENIZER.read_bytes())
    source = write(tmp_path / "a.jsonl", jsonl([SENTENCE, f"{SENTENCE} again"]))
    tokenize(source, "--tokenizer", tokenizer, out="first")
    (tmp_path / "old").rename(tmp_path / "new")
    command = ["tokenize", "first", "--near-dedup", "--output", "out"]
    refusal = cli(*command, status=2)
    assert "so the ids must be decoded" in refusal and "--tokenizer" in refusal
    cli(*command, "--tokenizer", "new/tokenizer.json")
    assert drops(tmp_path / "out") == {2: 1}


def chats_in(path, chats, system="Be brief."):
    rows = [{"messages": [{"role": "system", "content": system}, *turns(texts)]} for texts in chats]
    return [write(path, jsonl(rows)), "--chat", "--tokenizer", SMOL]


def test_chats_are_alike_only_if_both_their_questions_and_their_answers_are(tokenize, tmp_path, rng):
    system, question, answer, other = (made_up(rng, length) for length in (400, 60, 104, 104))
    chats = [(question, answer), (f"{question} please", f"{answer} indeed"), (question, other), (other, answer)]
    chats += [("Which is less?", "-5"), ("Which is less?", "5"), ("Which is less?", "-5")]
    flags = chats_in(tmp_path / "a.jsonl", chats, system)
    tokenize(*flags, "--near-dedup")
    assert drops(tmp_path / "out") == {2: 1, 7: 5}
    assert lines_of(tmp_path / "out")[0]["matched"]["similarity"] == 100 / (101 + 9)
    tokenize(*flags, out="first")
    tokenize("first", "--near-dedup", "--tokenizer", SMOL, "--format", "trl", out="second")
    assert lines_of(tmp_path / "second") == lines_of(tmp_path / "out")


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_text_that_chats_share_does_not_make_them_alike(tokenize, tmp_path, rng, train_on):
    shared, refusal, chats = made_up(rng, 300), made_up(rng, 20), []
    for question, answer in ((made_up(rng, 8), made_up(rng, 8)) for _ in range(3)):
        chats += [(question, answer), ("Hi", "Hello", f"{shared} {question}", answer), ("Go", shared, question, answer)]
        chats += [(question, shared, "And?", answer), (f"{question} {shared}", "Yes"), (shared + question, refusal)]
    flags = chats_in(tmp_path / "a.jsonl", [*chats, chats[1]], system=made_up(rng, 400))
    tokenize(*flags, "--near-dedup", "--train-on", train_on)
    assert drops(tmp_path / "out") == {len(chats) + 1: 2}


def test_copies_are_found_among_chats_that_share_an_answer(tokenize, tmp_path, rng):
    refusal, questions = made_up(rng, 10), [made_up(rng, 40) for _ in range(50)]
    chats = [(question, refusal) for question in (*questions, *map(str.upper, questions))]
    tokenize(*chats_in(tmp_path / "a.jsonl", chats), "--near-dedup")
    assert drops(tmp_path / "out") == {51 + number: 1 + number for number in range(50)}


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_plain_text_beside_chats_is_compared_as_text(tokenize, tmp_path, train_on):
    (text,) = passages(1)
    tokenize(write(tmp_path / "a.jsonl", jsonl([text, f"{text} more"])), "--tokenizer", SMOL, out="plain")
    flags = chats_in(tmp_path / "b.jsonl", [("Go", text), ("Go on", made_up(random.Random(0), 20)), ("Hi", "Hi")])
    tokenize("plain", *flags, "--near-dedup", "--train-on", train_on)
    assert drops(tmp_path / "out") == {2: 1}


@pytest.mark.parametrize("similarity", [0, 0.49, 1.01, 80, float("nan"), "high", "0.8", True, None])
def test_a_bad_threshold_is_refused(similarity):
    with pytest.raises(ConfigError, match=r"similarity|dedup"):
        WriteDataset("out", dedup={"similarity": similarity}).describe()


def test_bad_flags_are_refused(tokenize, tmp_path):
    source = write(tmp_path / "a.jsonl", jsonl([SENTENCE]))
    assert "--similarity needs --near-dedup" in tokenize(source, "--similarity", 0.8, status=2)
    assert "a number from 0.5 to 1, such as 0.8, not 80" in tokenize(
        source, "--near-dedup", "--similarity", 80, status=2
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("column", "found"), [("score", "an int64"), ("tags", "an object or array"), ("input_ids", "ids")]
)
def test_a_column_that_is_not_text_is_refused_at_launch(tmp_path, column, found):
    source = write(tmp_path / "a.jsonl", jsonl([{"text": "a", "score": 1, "tags": ["x"]}]))
    writer = WriteDataset("out", dedup={"by": column, "similarity": 0.8})
    with pytest.raises(ConfigError, match=f'the column "{column}" holds {found}, not text'):
        write_directly(ReadJsonl(source), ByteBPEEncode(SMALL_TOKENIZER, eos=True), writer)
    assert not (tmp_path / "out").exists()


def test_a_column_that_a_function_makes_is_checked_on_its_rows(tmp_path):
    numbered = MapBatches(lambda table: table.append_column("n", pa.array(range(table.num_rows))))
    with fails('line 1: column "n" holds an int64, not a string'):
        source = ReadJsonl(write(tmp_path / "a.jsonl", jsonl(["a"])))
        run(source, numbered, WriteDataset("out", "jsonl", dedup={"by": "n", "similarity": 0.8}))
