"""Running transforms in Beam, and looking at what they wrote."""

import contextlib
import json
import uuid
from typing import Any

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import ByteBPEEncode, ReadJsonl, WriteDataset
from transforms.data.batch import Batch
from transforms.errors import DataError

_collected = {}


def pipeline(*arguments):
    """`DirectRunner` would try to download Prism."""
    return beam.Pipeline("FnApiRunner", PipelineOptions(list(arguments)))


def _keep(element, key):
    from tests.support.pipelines import _collected

    _collected[key].append(element)


def collect(pcoll):
    """A list that is filled when the pipeline runs."""
    key = uuid.uuid4().hex
    _collected[key] = []
    _ = pcoll | key >> beam.Map(_keep, key).with_input_types(Batch if pcoll.element_type is Batch else Any, str)
    return _collected[key]


def run(source, *steps, options=()):
    """The source is a transform, or a list of elements."""
    with pipeline(*options) as current:
        for number, step in enumerate(
            [beam.Create(source, reshuffle=False) if isinstance(source, list) else source, *steps]
        ):
            current |= f"step{number}" >> step
        return collect(current)


@contextlib.contextmanager
def fails(*fragments):
    """The pipeline raises a DataError that says all this."""
    with pytest.raises(DataError) as caught:
        yield
    for fragment in fragments:
        assert fragment in str(caught.value)


def tokenize(source, tokenizer, output, options=(), on_error="fail", **writing):
    steps = ByteBPEEncode(tokenizer, eos=True, on_error=on_error), WriteDataset(output, **writing)
    return run(ReadJsonl(source, on_error=on_error), *steps, options=options)[0]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def data_files(folder):
    """Every file's bytes but the manifest's, which names the run and the folder."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def rejects_of(folder):
    return [json.loads(line) for path in sorted(folder.glob("rejects/*")) for line in path.read_bytes().splitlines()]


def filtered_of(folder):
    return [json.loads(line) for path in sorted(folder.glob("filtered/*")) for line in path.read_bytes().splitlines()]
