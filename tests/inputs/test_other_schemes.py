"""A scheme that only Beam knows. The file system here is made up, and lists and renames as Beam's HDFS one does."""

import os

import pytest
from apache_beam.io.filesystem import BeamIOError, FileMetadata
from apache_beam.io.localfilesystem import LocalFileSystem

from tests.faults.conftest import SMALL_TOKENIZER
from tests.support.corpora import jsonl, sentences, write
from tests.support.pipelines import data_files


def local(url):
    return url.removeprefix("folders:/")


class FolderFileSystem(LocalFileSystem):
    @classmethod
    def scheme(cls):
        return "folders"

    def exists(self, path):
        return os.path.exists(local(path))

    def metadata(self, path):
        status = os.stat(local(path))
        return FileMetadata(path, 0 if os.path.isdir(local(path)) else status.st_size, status.st_mtime)

    def _list(self, path):
        if not os.path.isdir(local(path)) or path.endswith("/denied"):
            raise BeamIOError("List operation failed")
        return [self.metadata(f"{path}/{name}") for name in os.listdir(local(path))]

    def mkdirs(self, path):
        os.makedirs(local(path))

    def _path_open(self, path, *arguments, **named):
        return super()._path_open(local(path), *arguments, **named)

    def create(self, path, **named):
        return open(local(path), "wb")

    def rename(self, sources, targets):
        assert not self.exists(targets[0])
        os.rename(local(sources[0]), local(targets[0]))

    def delete(self, paths):
        super().delete([local(path) for path in paths])


@pytest.fixture
def tokenize(cli, tmp_path):
    for number, name in enumerate(["a", "below/b", "below/further/c"]):
        write(tmp_path / f"in/{name}.jsonl", jsonl(sentences(10, number)))
    write(tmp_path / "in/empty.jsonl", "")
    return lambda root, output, *flags, **how: cli(
        "tokenize", f"{root}/in", "--tokenizer", SMALL_TOKENIZER, "--output", f"{root}/{output}", *flags, **how
    )


def test_nested_inputs_and_the_output(tokenize, tmp_path):
    tokenize(tmp_path, "local")
    for flags in ([], ["--overwrite"]):
        assert "read 30 = written 30" in tokenize(f"folders:/{tmp_path}", "out", *flags)
        assert data_files(tmp_path / "out") == data_files(tmp_path / "local")


def test_a_folder_that_cannot_be_listed_is_not_passed_over(tokenize, tmp_path):
    write(tmp_path / "in/denied/d.jsonl", jsonl(["d"]))
    assert "/in/denied" in tokenize(f"folders:/{tmp_path}", "out", status=1)
