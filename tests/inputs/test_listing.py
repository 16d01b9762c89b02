import os

import pytest

from tests.support.corpora import write
from transforms import ConfigError
from transforms.inputs.listing import find_inputs
from transforms.inputs.shard_names import partial_runs
from transforms.inputs.work_units import plan_work_units
from transforms.storage import FileInfo

FILES = ["a/s-00.jsonl", "a/s-01.jsonl", "a/deep/X.JSONL.GZ", "a/notes.txt", "a/_SUCCESS", "a/.hidden.jsonl",
         "a/_temporary/t.jsonl", "b/[1].jsonl", "b/{x}.jsonl", "b/1.jsonl", "c[0]/d.jsonl"]  # fmt: skip


@pytest.fixture
def names(tmp_path):
    for name in FILES:
        write(tmp_path / name, "")
    return lambda *paths: [
        file.path.removeprefix(f"{tmp_path}/")
        for file in find_inputs([f"{tmp_path}/{path}" for path in paths], [".jsonl"]).files
    ]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a/notes.txt"], ["a/notes.txt"]),
        (["a/"], ["a/deep/X.JSONL.GZ", "a/s-00.jsonl", "a/s-01.jsonl"]),
        (["a/*.jsonl"], ["a/s-00.jsonl", "a/s-01.jsonl"]),
        (["**/*.GZ"], ["a/deep/X.JSONL.GZ"]),
        (["a/**/s-0[1-9].jsonl"], ["a/s-01.jsonl"]),
        (["a/s-{00..01}.jsonl"], ["a/s-00.jsonl", "a/s-01.jsonl"]),
        (["{b/1,a/s-01}.jsonl"], ["a/s-01.jsonl", "b/1.jsonl"]),
        (["a/s-01.jsonl", "a/s-*", "a/../a/s-00.jsonl"], ["a/s-00.jsonl", "a/s-01.jsonl"]),
        (["b/[1].jsonl", "b/{x}.jsonl"], ["b/[1].jsonl", "b/{x}.jsonl"]),
        (["c[0]/*.jsonl"], ["c[0]/d.jsonl"]),
    ],
)
def test_paths(names, paths, expected):
    assert names(*paths) == expected


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("a/no.jsonl", "no.jsonl does not exist"),
        ("a/s-{00..02}.jsonl", "s-02.jsonl does not exist"),
        ("a/*.tar", "matches no file"),
        ("a/{", "braces"),
    ],
)
def test_what_is_missing_is_an_error(names, path, message):
    with pytest.raises(ConfigError, match=message):
        names(path)


def test_a_broken_link_is_not_passed_over(names, tmp_path):
    (tmp_path / "a/gone.jsonl").symlink_to("nowhere")
    with pytest.raises(ConfigError, match="broken link"):
        names("a")


def test_a_caller_s_own_outputs_are_no_other_data(tmp_path):
    paths = [str(write(tmp_path / name, "data")) for name in ("a.json", "a.txt")]
    assert [file.path for file in find_inputs([str(tmp_path)], [".json"], ".txt").files] == paths[:1]


def test_a_pipe_is_called_one(names, tmp_path):
    os.mkfifo(tmp_path / "a/pipe.jsonl")
    for path in ("a", "a/pipe.jsonl"):
        with pytest.raises(ConfigError, match=r"pipe\.jsonl is a pipe.*save it to a file first"):
            names(path)


@pytest.mark.parametrize(
    ("first", "second"), [("a.jsonl", "a.jsonl.gz"), ("a.jsonl.gz", "a.jsonl.zst"), ("a.tar", "a.tgz")]
)
def test_a_file_beside_its_compressed_form(tmp_path, first, second):
    paths = [str(write(tmp_path / name, "data")) for name in (first, second)]
    for given in ([str(tmp_path)], [f"{tmp_path}/*"], paths):
        with pytest.raises(ConfigError, match=f"{first} and .*{second} have one name.*read twice"):
            find_inputs(given, [".jsonl", ".tar"])


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_two_links_to_one_file(names, tmp_path, link):
    link(write(tmp_path / "elsewhere", "data"), tmp_path / "b/2.jsonl")
    assert "b/2.jsonl" in names("b")
    link(tmp_path / "elsewhere", tmp_path / "b/3.jsonl")
    with pytest.raises(ConfigError, match=r"2\.jsonl and .*3\.jsonl are links to one file"):
        names("b")


@pytest.mark.parametrize(
    "name", ["t-0000{}-of-00004.jsonl", "t.jsonl-0000{}-of-00004", "t.0000{}-of-00004.jsonl.gz", "t_{}_of_4.jsonl"]
)
def test_a_gap_among_shards(names, tmp_path, name):
    shards = [f"s/{name.format(number)}" for number in range(4)]
    for number in (0, 1, 3):
        write(tmp_path / shards[number], "")
    for path in ("s", "s/t*", "s*"):
        with pytest.raises(ConfigError, match=f'in the middle are missing: ".*/{shards[2]}"'):
            names(path)
    assert names(shards[0], shards[3]) == [shards[0], shards[3]]
    write(tmp_path / shards[2], "")
    assert names("s/t*[03][-_]of*") == [shards[0], shards[3]]
    (tmp_path / shards[3]).unlink()
    assert names("s") == shards[:3]


@pytest.mark.parametrize("stale", ["t-00000-of-00002.jsonl", f"t-00000-of-00001-{'b' * 16}.jsonl"])
def test_shards_of_two_writes(names, tmp_path, stale):
    for name in (f"t-00000-of-00001-{'a' * 16}.jsonl", stale):
        write(tmp_path / "s" / name, "")
    with pytest.raises(ConfigError, match="shards of the same data, written twice"):
        names("s")


def test_numbers_that_count_no_shards(names, tmp_path):
    for name in ("top-10-of-2020", "top-10-of-2021", "top-1-of-2021", "top-10-of-100", "top-20-of-100"):
        write(tmp_path / f"top/{name}.jsonl", "")
    assert len(names("top")) == 5
    for total, numbers in ((12, (2, 4)), (128, (1, 3)), (128, (98, 100))):
        for number in numbers:
            write(tmp_path / f"s{numbers[0]}/part-{number}-of-{total}.jsonl", "")
        with pytest.raises(ConfigError, match="some in the middle are missing"):
            names(f"s{numbers[0]}")


def test_a_part_of_a_series_is_said():
    whole = [f"d/a-{n}-of-3.jsonl" for n in (1, 2, 3)] + [f"d/b-{n}-of-2.jsonl" for n in (0, 1)] + ["d/7-of-3", "c"]
    assert partial_runs(whole) == []
    part = [f"d/c4.{n:05}-of-01024.json.gz" for n in range(8)]
    assert partial_runs([*whole, *part, *part]) == [
        "Only 8 of 1,024 shards are read, from d/c4.00000-of-01024.json.gz to c4.00007-of-01024.json.gz."
    ]
    assert partial_runs(part[:1]) == ["Only 1 of 1,024 shards is read, d/c4.00000-of-01024.json.gz."]


def test_small_files_share_a_split_and_large_ones_divide():
    files = [FileInfo(f"{n}.jsonl", 10, 0) for n in range(2500)] + [FileInfo("big.jsonl", 80 << 20, 0)]
    work_units = plan_work_units(files, lambda path: True)
    assert [len(work_unit.ranges) for work_unit in work_units] == [1000, 1000, 500] + [1] * 10
    assert sum(work_unit.size for work_unit in work_units) == sum(file.size for file in files)
