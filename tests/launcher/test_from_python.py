"""A job from Python does all that the command does, whether it is a config or is built by hand."""

import collections
import concurrent.futures
import functools
import json
import logging
import operator
import re
import sqlite3
import threading
import time

import pytest

import beam_pipelines
from beam_pipelines.__main__ import run as run_command
from beam_pipelines.config.blueprint import Blueprint
from beam_pipelines.config.document import config_of
from tests.dataset.test_writing_less import created, paths_with
from tests.faults.conftest import SMALL_TOKENIZER, texts_in, tokenize
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import collect, data_files, manifest_of, pipeline, run
from transforms import ByteBPEEncode, ConfigError, DataError, MapBatches, ReadJsonl, Rejects, WriteDataset, storage
from transforms.job.code_hash import code_hash
from transforms.steps import workers
from transforms.writer import locking

__all__ = ["created", "tokenize"]
pytestmark = pytest.mark.usefixtures("small_work_units")

ENCODE = {"type": "ByteBPEEncode", "config": {"tokenizer": SMALL_TOKENIZER, "eos": True}}


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "a.jsonl", jsonl(sentences(100)) + b"broken\n")


def chain(source, output, *between, on_error="reject"):
    read = {"type": "ReadJsonl", "config": {"path": source, "on_error": on_error}}
    writer = {"type": "WriteDataset", "config": {"path": output, "shuffle": {"seed": 1}}}
    return {"pipeline": {"type": "chain", "transforms": [read, *between, ENCODE, writer]}}


def steps(source, output, seed=1):
    encode = ByteBPEEncode(SMALL_TOKENIZER, eos=True)
    return ReadJsonl(source, on_error="reject"), encode, WriteDataset(output, shuffle={"seed": seed})


@pytest.mark.beam
def test_a_dict_a_file_and_the_command_are_one_job(corpus, tmp_path, cli):
    manifest = beam_pipelines.run(chain(corpus, tmp_path / "out"), workers=2)
    assert (manifest, manifest["counts"]["rejected"]) == (manifest_of(tmp_path / "out"), 1)
    config = write(tmp_path / "a.yaml", json.dumps(chain(corpus, "{{ output }}"), default=str))
    assert beam_pipelines.run(config, variables={"output": tmp_path / "out"}) == manifest
    assert "Nothing to do" in cli("run", config, f"--var=output={tmp_path / 'out'}")
    with pipeline() as built:
        by_hand = collect(functools.reduce(operator.or_, steps(corpus, tmp_path / "out"), built))
    assert by_hand == [manifest]
    assert beam_pipelines.run(chain(corpus, tmp_path / "out"), overwrite=True)["launch"] != manifest["launch"]


def test_a_dict_may_use_beam_s_transforms(tmp_path):
    rows = {"type": "ToRows", "config": {"schema": {"text": "string"}}}
    keep = {"type": "Filter", "config": {"language": "python", "keep": "text != 'b'"}}
    beam_pipelines.run(chain(write(tmp_path / "a.jsonl", jsonl("ab")), tmp_path / "out", rows, keep))
    assert texts_in(tmp_path / "out") == ["a"]


@pytest.mark.beam
def test_errors_are_raised_and_the_process_is_left_as_it_was(corpus, tmp_path, capfd):
    def state():
        return threading.excepthook, [(handler, *handler.filters) for handler in logging.getLogger().handlers]

    before = state()
    with pytest.raises(DataError, match=r'a.jsonl, line 101: .*on_error="reject"'):
        beam_pipelines.run(chain(corpus, tmp_path / "out", on_error="fail"), workers=2)
    assert state() == before
    assert "Traceback" not in capfd.readouterr().err
    with pytest.raises(ConfigError, match='has no key "pipelin"'):
        beam_pipelines.run({"pipelin": {}})
    assert beam_pipelines.run(chain(corpus, tmp_path / "out"))["counts"]["written"] == 100


@pytest.fixture(params=["config", "by hand"])
def start(request):
    if request.param == "config":
        return lambda source, output: beam_pipelines.run(chain(source, output))
    return lambda source, output: run(*steps(source, output))


def test_it_resumes_and_locks(start, corpus, created, tmp_path):
    start(corpus, tmp_path / "unbroken")
    every_part = len(paths_with("/parts/", created))
    created["stop at"] = "/parts/1-000004"
    with pytest.raises((RuntimeError, beam_pipelines.JobFailed), match=r"full|For the launcher"):
        start(corpus, tmp_path / "out")
    with locking(str(tmp_path / "out")), pytest.raises(ConfigError, match="Another tokenbeam is writing"):
        start(corpus, tmp_path / "out")
    with pytest.raises(ConfigError, match=r"unfinished run of another job. It differs in .*shuffle.* overwrite=True"):
        run(*steps(corpus, tmp_path / "out", seed=2))
    created.clear()
    start(corpus, tmp_path / "out")
    assert 0 < len(paths_with("/parts/", created)) < every_part
    assert data_files(tmp_path / "out") == data_files(tmp_path / "unbroken")


def test_a_resumed_pipeline_gives_its_other_branches_every_record(corpus, created, tmp_path):
    def attempt():
        read, encode, writer = steps(corpus, tmp_path / "out")
        with pipeline() as built:
            batches = built | read
            _ = batches | encode | writer
            return collect(batches | Rejects())

    created["stop at"] = "manifest.json"
    with pytest.raises(RuntimeError, match="For the launcher"):
        attempt()
    for _ in ("resumed", "finished"):
        assert [reject["position"] for reject in attempt()] == [101]
    assert len(texts_in(tmp_path / "out")) == 100


def test_each_of_two_jobs_in_a_pipeline_is_the_job_that_it_is_alone(corpus, created, tmp_path):
    def attempt():
        with pipeline() as built:
            for name in ("first", "second"):
                rows = built
                for step in steps(corpus, tmp_path / name):
                    rows |= name + step.label >> step

    created["stop at"] = "second/manifest.json"
    with pytest.raises(RuntimeError, match="For the launcher"):
        attempt()
    created.clear()
    attempt()
    assert not [path for path in paths_with("/parts/", created) if "/second/" in path]
    assert data_files(tmp_path / "first") == data_files(tmp_path / "second")


def test_json_is_all_that_goes_to_stdout(corpus, tmp_path, cli):
    flags = [corpus, "--tokenizer", SMALL_TOKENIZER, "--on-error=reject", "--output", tmp_path / "out"]
    config = write(tmp_path / "a.yaml", cli("tokenize", *flags, "--print-config"))
    fresh, finished = json.loads(cli("tokenize", *flags, "--json")), json.loads(cli("run", config, "--json"))
    shown = json.loads(cli("show", tmp_path / "out", "--json"))
    assert fresh == finished == {key: shown[key] for key in shown if key != "lengths"}
    assert fresh["counts"]["written"] == 100


@pytest.mark.beam
def test_the_graph_does_not_grow_with_the_sources(tmp_path, monkeypatch, cli):
    def config_for(count):
        paths = [write(tmp_path / f"{number}.jsonl", jsonl([str(number)])) for number in range(count)]
        readers = [{"type": "ReadJsonl", "name": f"s{path.stem}", "config": {"path": str(path)}} for path in paths]
        options = {"path": str(tmp_path / "out"), "format": "jsonl"}
        writer = {"type": "WriteDataset", "input": [reader["name"] for reader in readers], "config": options}
        return {"pipeline": {"transforms": [*readers, writer]}}

    def graph_of(count):
        blueprint, built = Blueprint(config_of(config_for(count))), pipeline()
        blueprint.apply(built, blueprint.prepare())
        return built.to_runner_api().components.transforms

    monkeypatch.setattr(workers, "MOST_BYTES_IN_GRAPH", 0)
    few, many = graph_of(2), graph_of(150)
    assert len(few) == len(many) > 20
    assert sum(step.ByteSize() for step in many.values()) < 1.02 * sum(step.ByteSize() for step in few.values())
    assert any(b"jsonl" in item.payload for step in few.values() for item in step.display_data)
    assert len(beam_pipelines.run(config_for(150))["sources"]) == 150


def test_a_description_that_was_changed_on_its_way_is_not_opened(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "MOST_BYTES_IN_GRAPH", 0)
    parcel = workers.Parcel(str(tmp_path))
    with open(parcel.files[0].path, "ab") as file:
        file.write(b"more")
    with pytest.raises(DataError, match="was damaged on its way"):
        parcel.open([])


MODULE = """
import functools
import re

LEAST, WORDS, PATTERN = 1, {"a", "b", "c"}, re.compile("x")

def is_long(text, factor=1):
    return len(text) * factor >= LEAST and text not in WORDS and not PATTERN.match(text)

class Keep:
    def __init__(self, column):
        self.column = column

    def __call__(self, table, strict):  # a comment
        return table.filter([is_long(text) == strict for text in table[self.column].to_pylist()])

def unused():
    return 5

keep = functools.partial(Keep("text"), strict=True)
"""


def function_from(source):
    exec(source, names := {"__name__": "my_filters"})
    return names["keep"]


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        *(
            (old, new, True)
            for old, new in [("= 1,", "= 2,"), ('"c"', '"d"'), ('"x"', '"y"'), ("factor=1", "factor=2")]
        ),
        *((old, new, True) for old, new in [(">=", ">"), ("== strict", "!= strict"), ('"text"', '"b"'), ("True", "0")]),
        *((old, new, False) for old, new in [("a comment", "another"), ("return 5", "return 6"), ("\n\n", "\n\n\n")]),
    ],
)
def test_what_counts_as_a_function_s_code(old, new, counts):
    assert old in MODULE
    assert (code_hash(function_from(MODULE.replace(old, new))) != code_hash(function_from(MODULE))) == counts


def test_an_edited_function_makes_another_job(tmp_path):
    def job(source):
        step = {"type": "MapBatches", "config": {"fn": function_from(source), "version": 1}}
        return beam_pipelines.run(chain(corpus, tmp_path / "out", step))

    corpus = write(tmp_path / "a.jsonl", jsonl(["a", "dd", "eee"]))
    assert job(MODULE) == job(MODULE)
    with pytest.raises(ConfigError, match=re.escape("It differs in MapBatches.code")):
        job(MODULE.replace("= 1,", "= 3,"))
    closures = [MapBatches(lambda table, least=least: table[least:], version=1) for least in (1, 2)]
    assert closures[0].describe().deciding_options != closures[1].describe().deciding_options


@pytest.mark.parametrize(
    "source",
    [
        "V = numpy.zeros(2000); V[1000] = @",
        "V = numpy.array([1 + @e-9])",
        "V = pyarrow.table({'x': [*range(20), @, *range(20)]})",
        "V = pyarrow.compute.field('x').isin([*range(20), @, *range(20)])",
        "V = pandas.Series([*range(90), @, *range(90)])",
        "V = numpy.random.default_rng(@)",
        "V = re.compile('@').search",
        "V = {'a': @}.get",
        "V = string.Template('@')",
        "V = [(10, 200), (0, 2001)][@ - 1]",
        "a, b = [1], [2]; V = [[a, b][@ - 1], a, b]",
        "V = types.SimpleNamespace(call=lambda: @, words=set('abcdef'))",
        "V = functools.cache(lambda: @)",
        "V = functools.singledispatch(len); V.register(str, lambda _: @)",
        "V = type('Slotted', (), {'__slots__': ['x']})(); V.x = @",
        "V = type('Table', (dict,), {'call': lambda _: @})()",
        "V = type('Lazy', (), {'x': functools.cached_property(lambda _: @)})()",
    ],
)
def test_a_value_counts_whole_and_not_by_its_address(source):
    imports = "import functools, numpy, pandas, pyarrow, pyarrow.compute, re, string, types"
    functions = [function_from(f"{imports}\n{source.replace('@', n)}\nkeep = lambda _: V") for n in "112"]
    first, same, other = map(code_hash, functions)
    assert first == same != other


def test_a_global_that_the_function_loads_does_not_count():
    keep = function_from("model = None\ndef keep():\n global model\n model = model or [1]")
    before = code_hash(keep)
    keep()
    assert code_hash(keep) == before


def test_each_config_gets_the_module_that_is_beside_it_now(corpus, tmp_path):
    def written(folder, least, **options):
        write(tmp_path / folder / "beside.py", f"def keep(table): return table.filter([{least}] * len(table))")
        step = {"type": "MapBatches", "config": {"fn": "beside:keep", "version": 1}}
        document = chain(corpus, tmp_path / folder / "out", step)
        config = write(tmp_path / folder / "a.yaml", json.dumps(document, default=str))
        return beam_pipelines.run(config, **options)["counts"]["written"]

    assert written("one", "True") == 100
    with pytest.raises(DataError, match="name 'unknown' is not defined"):
        written("two", "unknown")
    with pytest.raises(ConfigError, match=re.escape("It differs in MapBatches.code")):
        written("one", "len(table) > 0")


def test_what_changes_between_building_and_running_is_refused(corpus, tmp_path):
    def build():
        read, encode, writer = steps(corpus, tmp_path / "out")
        _ = (built := pipeline()) | read | MapBatches(lambda table: table[:most], version=1) | encode | writer
        return built

    most = 5
    build().run()
    built, most = build(), 6
    with pytest.raises(ConfigError, match="has changed since the step was applied"):
        built.run()
    most = 5
    write(corpus, jsonl("ab"))
    with pytest.raises(DataError, match="have changed since the job was launched"):
        built.run()


def test_one_pipeline_resumes_when_it_is_run_again(corpus, created, tmp_path):
    functools.reduce(operator.or_, steps(corpus, tmp_path / "out"), built := pipeline())
    created["stop at"] = "manifest.json"
    with pytest.raises(RuntimeError, match="For the launcher"):
        built.run()
    created.clear()
    for _ in ("resumed", "finished"):
        built.run()
    assert not paths_with("/parts/", created)
    assert manifest_of(tmp_path / "out")["identity"]


@pytest.mark.beam
def test_a_job_does_not_fail_for_one_on_another_thread(corpus, tmp_path):
    def job(name, function):
        step = {"type": "MapBatches", "config": {"fn": function}}
        return pool.submit(beam_pipelines.run, chain(corpus, tmp_path / name, step), workers=2)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        good, bad = job("good", lambda table: time.sleep(0.1) or table), job("bad", lambda table: 1 / 0)
    assert good.result()["counts"]["written"] == 100
    assert isinstance(bad.exception(), DataError)


@pytest.mark.beam
def test_a_function_that_cannot_be_sent_is_a_mistake_in_the_config(corpus, tmp_path):
    step = {"type": "MapBatches", "config": {"fn": functools.partial(print, sqlite3.connect(":memory:"))}}
    with pytest.raises(ConfigError, match="cannot be sent to the workers: cannot pickle"):
        beam_pipelines.run(chain(corpus, tmp_path / "out", step))


def test_json_is_not_mixed_with_what_a_worker_process_prints(corpus, tmp_path, capfd):
    write(tmp_path / "noisy.py", "import os\ndef keep(table):\n os.write(1, b'noise')\n return table")
    document = chain(corpus, tmp_path / "out", {"type": "MapBatches", "config": {"fn": "noisy:keep"}})
    assert run_command(["run", str(write(tmp_path / "a.yaml", json.dumps(document, default=str))), "--json"]) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)["counts"]["written"] == 100
    assert "noise" in printed.err


def test_a_mix_of_many_sources_is_read_once_by_the_shuffle(tmp_path, monkeypatch, cli):
    flags, read_spans, reads = [], storage.read_spans, collections.Counter()
    for number in range(40):
        path = write(tmp_path / f"{number}.jsonl", jsonl([f"{number:02}"]))
        flags += [f"--source=s{number}={path}", f"--mix=s{number}=1"]
    monkeypatch.setattr(storage, "read_spans", lambda spans: reads.update(spans) or read_spans(spans))
    cli("tokenize", *flags, "--max-repeats=3", "--tokenizer", SMALL_TOKENIZER, "--output", tmp_path / "out")
    assert {count for span, count in reads.items() if "/mix/" in span.path} == {1}
